/* Filling a ckpt_error, and passing failures up. Every function accepts a NULL error. */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "libckpt.h"

#define PRINTF_LIKE(format_at, first) __attribute__((format(printf, format_at, first)))
#define MUST_CHECK __attribute__((warn_unused_result))

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ckpt_status tried = (call);                                                                \
        if (tried != CKPT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

/* Refuses a NULL argument of a public function that has an `err`. */
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return error_set(err, CKPT_INVALID, "%s: %s is NULL", __func__, #argument);            \
    } while (0)

/* For a failure that the function handles itself, or reads the message of. */
#define ERROR_INIT ((ckpt_error){.size = sizeof(ckpt_error)})

PRINTF_LIKE(4, 5)
void error_fill(ckpt_error *err, ckpt_status status, int os_error, const char *format, ...);

/* Records a failure and yields `status`. A macro, so that static analysis sees the result. */
#define error_set(err, status, ...) (error_fill((err), (status), 0, __VA_ARGS__), (status))

#define error_no_memory(err) error_set((err), CKPT_NO_MEMORY, "out of memory")

static inline ckpt_status error_status_of(int os_error)
{
    if (os_error == ENOENT || os_error == ENOTDIR)
        return CKPT_NOT_FOUND;
    if (os_error == EEXIST || os_error == ENOTEMPTY)
        return CKPT_EXISTS;
    if (os_error == ENOSPC || os_error == EDQUOT)
        return CKPT_NO_SPACE;
    return os_error == ENOMEM ? CKPT_NO_MEMORY : CKPT_IO;
}

PRINTF_LIKE(3, 4) void error_fill_from_os(ckpt_error *err, int os_error, const char *format, ...);

/* Records "<message>: <what errno means>" and yields the status that fits `os_error`. */
#define error_from_os(err, os_error, ...)                                                          \
    __extension__({                                                                                \
        int os_code = (os_error);                                                                  \
        error_fill_from_os((err), os_code, __VA_ARGS__);                                           \
        error_status_of(os_code);                                                                  \
    })

/* Changes the status of a recorded failure, and returns it. */
static inline ckpt_status error_reclassify(ckpt_error *error, ckpt_status status)
{
    if (error)
        error->status = status;
    return status;
}

PRINTF_LIKE(3, 4) void error_add(ckpt_error *err, bool in_front, const char *format, ...);

#define ERROR_EXTEND(err, status, in_front, ...)                                                   \
    __extension__({                                                                                \
        ckpt_status extended = error_reclassify((err), (status));                                  \
        error_add((err), (in_front), __VA_ARGS__);                                                 \
        extended;                                                                                  \
    })

/* Add to the message of a failure that is already recorded, and yield `status` as its status. */
#define error_prepend(err, status, ...) ERROR_EXTEND(err, status, true, __VA_ARGS__)
#define error_append(err, status, ...) ERROR_EXTEND(err, status, false, __VA_ARGS__)

/* Copies a recorded failure, and returns its status. */
ckpt_status error_copy(ckpt_error *err, const ckpt_error *from);
