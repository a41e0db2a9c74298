/* How a request to a store keeps its call's progress callback running. */
#include "io/watch.h"

#include "base/checked.h"
#include "os/process.h"

#define SECONDS_BETWEEN_REPORTS 0.1

static _Thread_local struct watch *innermost;
static _Thread_local bool asking;

void watch_begin(struct watch *watch)
{
    watch->outer = innermost;
    innermost = watch;
}

static bool ask_callback(void *context)
{
    struct io *io = context;
    if (io->cancelled || !io->options.progress)
        return io->cancelled;
    double now = os_monotonic_time();
    if (io->asked_at == 0) /* a wait that is short is not worth a report */
        io->asked_at = now;
    if (now - io->asked_at < SECONDS_BETWEEN_REPORTS)
        return false;
    io->asked_at = now;
    asking = true;
    io->cancelled =
        io->options.progress(io->options.context, io->done, max_u64(io->total, io->done)) != 0;
    asking = false;
    return io->cancelled;
}

void watch_begin_io(struct watch *watch, struct io *io)
{
    *watch = (struct watch){.is_cancelled = ask_callback, .context = io};
    watch_begin(watch);
}

void watch_end(struct watch *watch)
{
    innermost = watch->outer;
}

bool watch_is_cancelled(void)
{
    /* A callback that reads by URL must not be called again from within. */
    for (const struct watch *watch = innermost; watch && !asking; watch = watch->outer)
        if (watch->is_cancelled(watch->context))
            return true;
    return false;
}

bool watch_is_asking(void)
{
    return asking;
}
