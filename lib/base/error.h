/* Filling a ckpt_error, and passing failures up. Every function accepts a NULL error. */
#pragma once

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

/* Records "<message>: <what errno means>" and returns the status that fits `os_error`. */
PRINTF_LIKE(3, 4) ckpt_status error_from_os(ckpt_error *err, int os_error, const char *format, ...);

/* Add to the message of a failure that is already recorded, and return `status` as its status. */
PRINTF_LIKE(3, 4)
ckpt_status error_prepend(ckpt_error *err, ckpt_status status, const char *format, ...);
PRINTF_LIKE(3, 4)
ckpt_status error_append(ckpt_error *err, ckpt_status status, const char *format, ...);

/* Changes the status of a recorded failure, and returns it. */
ckpt_status error_reclassify(ckpt_error *err, ckpt_status status);

/* Copies a recorded failure, and returns its status. */
ckpt_status error_copy(ckpt_error *err, const ckpt_error *from);
