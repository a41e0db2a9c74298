/* The version of the library. */
#include "libckpt.h"

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define VERSION(major, minor, patch) SPELL(major, minor, patch)

const char *ckpt_version(void)
{
    return VERSION(CKPT_VERSION_MAJOR, CKPT_VERSION_MINOR, CKPT_VERSION_PATCH);
}
