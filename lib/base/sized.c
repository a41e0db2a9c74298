/* Reading the public structs that start with their size. */
#include "base/sized.h"

#include <string.h>

#include "base/checked.h"

/* Beyond this, a size is taken for an uninitialised field rather than for a later version. */
enum { LARGEST_STRUCT = 4096 };

/* A size up to this is that of a pointer, given by mistake: it would hide nearly every field. */
enum { POINTER_SIZE = 8 };

ckpt_status sized_read(void *ours, size_t our_size, const void *theirs, const char *type,
                       ckpt_error *err)
{
    uint32_t size = (uint32_t)our_size;
    uint32_t their_size = 0;
    if (theirs) {
        memcpy(&their_size, theirs, sizeof their_size);
        if (their_size <= POINTER_SIZE || their_size > LARGEST_STRUCT || their_size % 4 != 0)
            return error_set(err, CKPT_INVALID, "%s.size is %u; set it to sizeof(%s)", type,
                             their_size, type);
        for (size_t i = our_size; i < their_size; i++)
            if (((const char *)theirs)[i] != 0)
                return error_set(err, CKPT_TOO_NEW, "%s has a field set that libckpt %s lacks",
                                 type, ckpt_version());
        memmove(ours, theirs, min_u64(our_size, their_size));
    }
    if (their_size < our_size)
        memset((char *)ours + their_size, 0, our_size - their_size);
    memcpy(ours, &size, sizeof size);
    return CKPT_OK;
}

ckpt_status sized_check_flags(uint32_t flags, uint32_t known, const char *what, ckpt_error *err)
{
    if (flags & ~known)
        return error_set(err, CKPT_TOO_NEW, "%s: libckpt %s does not know the flags 0x%x", what,
                         ckpt_version(), flags & ~known);
    return CKPT_OK;
}
