/* The header of a .npy file. */
#include "imported.h"

void fuzz_start(void)
{
    seed_sample("one.npy");
}

void fuzz_one(const char *bytes, size_t size)
{
    try_imported(bytes, size);
}
