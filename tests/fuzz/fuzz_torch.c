/* The pickles of torch.save, in the two containers in which no checksum hides a mutation. */
#include "imported.h"

void fuzz_start(void)
{
    seed_sample("old.pt");
    seed_sample("no_crc.pt");
}

void fuzz_one(const char *bytes, size_t size)
{
    try_imported(bytes, size);
}
