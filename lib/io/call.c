/* The settings, log and progress of one call. */
#include "io/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/sized.h"
#include "os/process.h"

#define KNOWN_FLAGS                                                                                \
    (CKPT_NO_SYNC | CKPT_NO_CHECKSUM | CKPT_NO_VERIFY | CKPT_DEDUPE | CKPT_COMPRESS |              \
     CKPT_SINGLE_WRITER)
#define SECONDS_BETWEEN_REPORTS 0.05

/* By default. A fast disk needs this many requests in flight, however few the CPUs. */
#define FEWEST_THREADS 8

static ckpt_status default_threads(uint32_t *threads, ckpt_error *err)
{
    const char *text = os_variable("CKPT_THREADS");
    if (!text) {
        /* While one thread waits for the disk, another has the CPU. */
        *threads = (uint32_t)max_u64(2 * (uint64_t)os_cpu_count(), FEWEST_THREADS);
        return CKPT_OK;
    }
    unsigned long long count = strtoull(text, NULL, 10);
    if (text[strspn(text, "0123456789")] != '\0' || count == 0 || count > UINT32_MAX)
        return error_set(err, CKPT_INVALID,
                         "CKPT_THREADS is \"%s\"; set it to a whole number from 1 up, or unset it",
                         text);
    *threads = (uint32_t)count;
    return CKPT_OK;
}

static ckpt_status default_io_mode(int32_t *mode, ckpt_error *err)
{
    const char *text = os_variable("CKPT_IO");
    if (!text || strcmp(text, "auto") == 0)
        *mode = CKPT_IO_AUTO;
    else if (strcmp(text, "direct") == 0)
        *mode = CKPT_IO_DIRECT;
    else if (strcmp(text, "buffered") == 0)
        *mode = CKPT_IO_BUFFERED;
    else
        return error_set(err, CKPT_INVALID,
                         "CKPT_IO is \"%s\"; set it to auto, direct or buffered, or unset it",
                         text);
    return CKPT_OK;
}

static ckpt_status default_single_writer(uint32_t *flags, ckpt_error *err)
{
    const char *text = os_variable("CKPT_SINGLE_WRITER");
    if (text && strcmp(text, "1") == 0)
        *flags |= CKPT_SINGLE_WRITER;
    else if (text && strcmp(text, "0") != 0)
        return error_set(err, CKPT_INVALID,
                         "CKPT_SINGLE_WRITER is \"%s\"; set it to 1 or 0, or unset it", text);
    return CKPT_OK;
}

ckpt_status io_resolve(ckpt_options *resolved, const ckpt_options *given, ckpt_error *err)
{
    TRY(SIZED_READ(ckpt_options, resolved, given, err));
    TRY(sized_check_flags(resolved->flags, KNOWN_FLAGS, "ckpt_options", err));
    if (resolved->io_mode < CKPT_IO_DEFAULT || resolved->io_mode > CKPT_IO_BUFFERED)
        return error_set(err, CKPT_INVALID, "ckpt_options: io_mode %d is not a ckpt_io_mode",
                         resolved->io_mode);
    resolved->size = sizeof *resolved;
    if (resolved->threads == 0)
        TRY(default_threads(&resolved->threads, err));
    if (resolved->io_mode == CKPT_IO_DEFAULT)
        TRY(default_io_mode(&resolved->io_mode, err));
    return default_single_writer(&resolved->flags, err);
}

void io_log(const struct io *io, int32_t level, const char *format, ...)
{
    if (!io->options.log)
        return;
    char line[2 * sizeof(ckpt_error)]; /* a line often quotes an error */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    io->options.log(io->options.context, level, line);
}

void io_expect(struct io *io, uint64_t bytes)
{
    io->total = max_u64(io->total, io->done) + bytes;
}

ckpt_status io_advance(struct io *io, uint64_t bytes, ckpt_error *err)
{
    bool first = io->done == 0;
    bool last = io->done < io->total && io->done + bytes >= io->total;
    io->done += bytes;
    if (!io->options.progress)
        return CKPT_OK;
    double now = os_monotonic_time();
    if (!first && !last && now - io->reported_at < SECONDS_BETWEEN_REPORTS)
        return CKPT_OK;
    io->reported_at = now;
    if (io->options.progress(io->options.context, io->done, max_u64(io->total, io->done)) != 0)
        return error_set(err, CKPT_CANCELLED, "cancelled by the progress callback");
    return CKPT_OK;
}
