/* Pickles of NumPy's arrays, and Paddle's. */
#include "imported.h"

void fuzz_start(void)
{
    seed_sample("protocol_2.pkl");
    seed_sample("protocol_5.pkl");
    seed_sample("protocol_2.pdparams");
    seed_sample("protocol_3.pdparams");
    seed_sample("protocol_4.pdparams");
}

void fuzz_one(const char *bytes, size_t size)
{
    try_imported(bytes, size);
}
