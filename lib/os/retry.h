/* Reading errno: which failures mean "again", and which mean "this filesystem cannot". */
#pragma once

#include <errno.h>
#include <stdbool.h>

/* Yields the result of `call`, made again for as long as a signal interrupts it. */
#define RETRY(call)                                                                                \
    __extension__({                                                                                \
        __typeof__(call) retried;                                                                  \
        do                                                                                         \
            retried = (call);                                                                      \
        while (retried == -1 && errno == EINTR);                                                   \
        retried;                                                                                   \
    })

/* The kernel's own ENOTSUPP, which NFS and Lustre let through to programs. */
enum { KERNEL_NOT_SUPPORTED = 524 };

static inline bool is_unsupported(int os_error)
{
    /* ENOTSUP and EOPNOTSUPP are one number on Linux, and two on macOS. */
    bool on_a_file = os_error == ENOTSUP;
    return on_a_file || os_error == EINVAL || os_error == ENOSYS || os_error == EOPNOTSUPP ||
           os_error == KERNEL_NOT_SUPPORTED;
}

/* For a call that can be done without: SMB, FUSE and sandboxes refuse as if for lack of a right. */
static inline bool is_denied_or_unsupported(int os_error)
{
    return os_error == EPERM || os_error == EACCES || is_unsupported(os_error);
}
