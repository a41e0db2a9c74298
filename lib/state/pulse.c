/* Keeping the other ranks waiting while rank 0 does something long. */
#include "state/pulse.h"

#include "os/process.h"

#define SECONDS_BETWEEN_BEATS 1.0

struct message {
    bool busy;
    bool answer;
};

/* Gives rank 0's `busy`. A broken channel ends the wait, and fails the next call that uses it. */
static bool beat(struct group *group, bool busy)
{
    struct message message = {.busy = busy};
    return group_broadcast(group, CKPT_OK, &message, sizeof message, &ERROR_INIT) == CKPT_OK &&
           message.busy;
}

/* As a watch, it never cancels. */
static bool beat_if_due(void *context)
{
    struct pulse *pulse = context;
    if (os_monotonic_time() >= pulse->next_at) {
        beat(pulse->group, true);
        pulse->next_at = os_monotonic_time() + SECONDS_BETWEEN_BEATS;
    }
    return false;
}

static int32_t beat_on_progress(void *context, uint64_t done, uint64_t total)
{
    struct pulse *pulse = context;
    beat_if_due(pulse);
    return pulse->outer.progress ? pulse->outer.progress(pulse->outer.context, done, total) : 0;
}

static void pass_line(void *context, int32_t level, const char *line)
{
    const struct pulse *pulse = context;
    pulse->outer.log(pulse->outer.context, level, line);
}

static void wrap_callbacks(struct pulse *pulse, struct group *group, const struct io *io)
{
    *pulse = (struct pulse){.io = *io, .group = group, .outer = io->options};
    if (group->ranks > 1) {
        pulse->io.options.log = io->options.log ? pass_line : NULL;
        pulse->io.options.progress = beat_on_progress;
        pulse->io.options.context = pulse;
    }
}

void pulse_begin(struct pulse *pulse, struct group *group, const struct io *io)
{
    wrap_callbacks(pulse, group, io);
    while (group->rank > 0 && beat(group, true))
        continue;
}

void pulse_end(struct pulse *pulse)
{
    if (pulse->group->rank == 0)
        beat(pulse->group, false);
}

void pulse_prepare(struct pulse *pulse, struct group *group, struct io *io)
{
    wrap_callbacks(pulse, group, io);
    pulse->next_at = os_monotonic_time() + SECONDS_BETWEEN_BEATS;
    pulse->borrowed = io;
    pulse->watch = (struct watch){.is_cancelled = beat_if_due, .context = pulse};
    if (group->rank == 0 && group->ranks > 1) {
        io->options = pulse->io.options;
        watch_begin(&pulse->watch);
    }
}

ckpt_status pulse_agree(struct pulse *pulse, ckpt_status status, bool *answer, ckpt_error *err)
{
    if (pulse->group->rank == 0 && pulse->group->ranks > 1) {
        watch_end(&pulse->watch);
        pulse->borrowed->options = pulse->outer;
    }
    struct message message = {.answer = answer && *answer};
    do
        TRY(group_broadcast(pulse->group, status, &message, sizeof message, err));
    while (message.busy);
    if (answer)
        *answer = message.answer;
    return CKPT_OK;
}
