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

static inline bool is_unsupported(int os_error)
{
    return os_error == EINVAL || os_error == ENOSYS || os_error == EOPNOTSUPP;
}
