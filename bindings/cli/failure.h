/* The command's own failures, recorded as the library records them. */
#pragma once

#include "libckpt.h"

#define PRINTF_LIKE(format_at, first) __attribute__((format(printf, format_at, first)))

/* Returns from the calling function if `step` fails. */
#define TRY(step)                                                                                  \
    do {                                                                                           \
        ckpt_status tried = (step);                                                                \
        if (tried != CKPT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

/* Records a message and yields `status`. A macro, so that static analysis sees the result. */
#define fail(err, status, ...) (failure_record((err), __VA_ARGS__), (status))

#define fail_no_memory(err) fail((err), CKPT_NO_MEMORY, "out of memory")

/* The arguments may point into `err`, so that a message can be wrapped in a longer one. */
PRINTF_LIKE(2, 3) void failure_record(ckpt_error *err, const char *format, ...);

/* Records the failure of a system call on `subject`, from errno. */
ckpt_status fail_system(ckpt_error *err, const char *subject);
