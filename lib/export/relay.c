/* Passing on the log and progress of an export that another call brings about, each warning once.
 */
#include "export/relay.h"

#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "os/monitor.h"

static bool warning_is_news(struct warned *warned, const char *line)
{
    uint32_t key = crc32_update(0, line, strlen(line));
    bool news = true;
    os_monitor_enter();
    for (size_t i = 0; i < min_u64(warned->count, COUNT_OF(warned->recent)); i++)
        news &= warned->recent[i] != key;
    if (news)
        warned->recent[warned->count++ % COUNT_OF(warned->recent)] = key;
    os_monitor_leave();
    return news;
}

static void pass_line(void *context, int32_t level, const char *line)
{
    const struct relay *relay = context;
    if (level != CKPT_LOG_WARNING || warning_is_news(relay->warned, line))
        relay->outer->options.log(relay->outer->options.context, level, line);
}

static int32_t pass_progress(void *context, uint64_t done, uint64_t total)
{
    const struct io *outer = ((const struct relay *)context)->outer;
    return outer->options.progress(outer->options.context, outer->done + done, outer->done + total);
}

void relay_start(struct relay *relay, const struct io *outer, struct warned *warned)
{
    *relay = (struct relay){.io = io_start(&outer->options), .outer = outer, .warned = warned};
    ckpt_options *options = &relay->io.options;
    options->flags &= ~(uint32_t)CKPT_NO_SYNC; /* what it replaces may be a model's only copy */
    options->log = options->log ? pass_line : NULL;
    options->progress = options->progress ? pass_progress : NULL;
    options->context = relay;
}

/* Steps and the random names of work folders change from one attempt to the next. */
static uint32_t cause_of(const ckpt_error *failure)
{
    uint32_t cause = (uint32_t)failure->os_error;
    for (const char *at = failure->message; !failure->os_error && *at; at++)
        if (!strchr("0123456789abcdef", *at))
            cause = crc32_update(cause, at, 1);
    return cause;
}

bool relay_failure_is_news(const struct relay *relay, const ckpt_error *failure)
{
    uint32_t cause = failure ? cause_of(failure) : 0;
    os_monitor_enter();
    bool news = failure && cause != relay->warned->failure;
    relay->warned->failure = cause;
    os_monitor_leave();
    return news;
}
