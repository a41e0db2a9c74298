/* Zip archives, with and without compression and checksums. */
#include "imported.h"

void fuzz_start(void)
{
    seed_sample("zip.pt");
    seed_sample("deflated.pt");
    seed_sample("stored.npz");
    seed_sample("deflated.npz");
}

void fuzz_one(const char *bytes, size_t size)
{
    try_imported(bytes, size);
}
