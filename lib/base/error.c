/* Filling a ckpt_error, and the names of statuses. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"

enum { MESSAGE_SIZE = sizeof(((ckpt_error *)0)->message), DRAFT_SIZE = 10240 };

const char *ckpt_status_name(ckpt_status status)
{
    static const char *const names[] = {
        [CKPT_OK] = "ok",
        [CKPT_INVALID] = "invalid",
        [CKPT_NOT_FOUND] = "not_found",
        [CKPT_EXISTS] = "exists",
        [CKPT_DAMAGED] = "damaged",
        [CKPT_TOO_NEW] = "too_new",
        [CKPT_MISMATCH] = "mismatch",
        [CKPT_LIMIT] = "limit",
        [CKPT_NO_SPACE] = "no_space",
        [CKPT_NO_MEMORY] = "no_memory",
        [CKPT_IO] = "io",
        [CKPT_CANCELLED] = "cancelled",
        [CKPT_NOT_DURABLE] = "not_durable",
        [CKPT_WRONG_FORMAT] = "wrong_format",
    };
    return status >= 0 && (size_t)status < COUNT_OF(names) ? names[status] : "unknown";
}

static bool continues_character(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

/* A message opens with the place and ends with the cause, so a long one loses its middle. */
static void store_message(ckpt_error *err, const char *draft)
{
    size_t length = strlen(draft);
    if (length < MESSAGE_SIZE) {
        memcpy(err->message, draft, length + 1);
        return;
    }
    int head = MESSAGE_SIZE / 2 - 4;
    const char *tail = draft + length - head;
    while (head > 0 && continues_character(draft[head]))
        head--;
    while (continues_character(*tail))
        tail++;
    snprintf(err->message, MESSAGE_SIZE, "%.*s...%s", head, draft, tail);
}

/* Makes the message `before`, the formatted part, and `after`. Either may be the old message. */
PRINTF_LIKE(3, 0)
static void compose(ckpt_error *err, const char *before, const char *format, va_list arguments,
                    const char *after)
{
    char draft[DRAFT_SIZE];
    size_t used = strnlen(before, MESSAGE_SIZE);
    memcpy(draft, before, used);
    vsnprintf(draft + used, sizeof draft - used - MESSAGE_SIZE, format, arguments);
    used = strlen(draft);
    snprintf(draft + used, sizeof draft - used, "%.*s", MESSAGE_SIZE - 1, after);
    store_message(err, draft);
}

void error_fill(ckpt_error *err, ckpt_status status, int os_error, const char *format, ...)
{
    if (!err)
        return;
    va_list arguments;
    va_start(arguments, format);
    compose(err, "", format, arguments, "");
    va_end(arguments);
    err->status = status;
    err->os_error = os_error;
}

void error_fill_from_os(ckpt_error *err, int os_error, const char *format, ...)
{
    if (!err)
        return;
    /* Where strerror is not constant it is per thread, on glibc, musl and macOS alike. */
    char cause[128];
    snprintf(cause, sizeof cause, ": %s",
             os_error == ENOSPC ? "no space left on device" : strerror(os_error));
    va_list arguments;
    va_start(arguments, format);
    compose(err, "", format, arguments, cause);
    va_end(arguments);
    err->status = error_status_of(os_error);
    err->os_error = os_error;
}

void error_add(ckpt_error *err, bool in_front, const char *format, ...)
{
    if (!err)
        return;
    va_list arguments;
    va_start(arguments, format);
    compose(err, in_front ? "" : err->message, format, arguments, in_front ? err->message : "");
    va_end(arguments);
}

ckpt_status error_copy(ckpt_error *err, const ckpt_error *from)
{
    if (err && err != from)
        error_fill(err, from->status, from->os_error, "%s", from->message);
    return from->status;
}
