/* The version of the library, and what it needs of the compiler. */
#include "libckpt.h"

/* Without NaN, a diverged checkpoint would rank as the best, and the true best be deleted. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error                                                                                             \
    "libckpt needs NaN and infinity: add -fno-fast-math after your flags, for its own source alone"
#endif

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define VERSION(major, minor, patch) SPELL(major, minor, patch)

const char *ckpt_version(void)
{
    return VERSION(CKPT_VERSION_MAJOR, CKPT_VERSION_MINOR, CKPT_VERSION_PATCH);
}
