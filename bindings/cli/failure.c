/* The command's own failures, recorded as the library records them. */
#include "failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void failure_record(ckpt_error *err, const char *format, ...)
{
    ckpt_error fresh = {.size = sizeof fresh};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *err = fresh;
}

ckpt_status fail_system(ckpt_error *err, const char *subject)
{
    int cause = errno;
    return fail(err, cause == ENOENT ? CKPT_NOT_FOUND : CKPT_IO, "%s: %s", subject,
                strerror(cause));
}
