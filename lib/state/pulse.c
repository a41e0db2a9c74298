/* Keeping the other ranks waiting while rank 0 does something long. */
#include "state/pulse.h"

#include "os/process.h"

#define SECONDS_BETWEEN_BEATS 1.0

/* Gives rank 0's `busy`. A broken channel ends the wait, and fails the next call that uses it. */
static bool beat(struct group *group, bool busy)
{
    return group_broadcast(group, CKPT_OK, &busy, sizeof busy, &ERROR_INIT) == CKPT_OK && busy;
}

static int32_t beat_on_progress(void *context, uint64_t done, uint64_t total)
{
    struct pulse *pulse = context;
    if (os_monotonic_time() >= pulse->next_at) {
        beat(pulse->group, true);
        pulse->next_at = os_monotonic_time() + SECONDS_BETWEEN_BEATS;
    }
    return pulse->outer.progress ? pulse->outer.progress(pulse->outer.context, done, total) : 0;
}

static void pass_line(void *context, int32_t level, const char *line)
{
    const struct pulse *pulse = context;
    pulse->outer.log(pulse->outer.context, level, line);
}

void pulse_begin(struct pulse *pulse, struct group *group, const struct io *io)
{
    *pulse = (struct pulse){.io = *io, .group = group, .outer = io->options};
    if (group->ranks > 1) {
        pulse->io.options.log = io->options.log ? pass_line : NULL;
        pulse->io.options.progress = beat_on_progress;
        pulse->io.options.context = pulse;
    }
    while (group->rank > 0 && beat(group, true))
        continue;
}

void pulse_end(struct pulse *pulse)
{
    if (pulse->group->rank == 0)
        beat(pulse->group, false);
}
