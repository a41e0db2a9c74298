/*
 * What follows a save that succeeded: rank 0 brings export_best up to date.
 *
 * One process copying a whole model can take longer than a transport lets the others wait, here or
 * in training's next exchange. So they stay, and rank 0 keeps telling them that it is busy.
 */
#include "save/follow.h"

#include "os/process.h"
#include "retention/prune.h"

#define SECONDS_BETWEEN_BEATS 1.0

struct pulse {
    struct group *group;
    const ckpt_options *outer;
    double next_at;
};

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
    return pulse->outer->progress ? pulse->outer->progress(pulse->outer->context, done, total) : 0;
}

static void pass_line(void *context, int32_t level, const char *line)
{
    const struct pulse *pulse = context;
    pulse->outer->log(pulse->outer->context, level, line);
}

static void export_and_prune(ckpt_run *run, int64_t step, const struct io *io)
{
    if (follower_catch_up(run->follower, RUN_SAVED, step, io))
        prune_spared(run, step, io);
}

void follow_save(ckpt_run *run, struct group *group, int64_t step, const struct io *io)
{
    if (!run->rank_0_exports)
        return;
    if (group->rank > 0) {
        while (beat(group, true))
            continue;
        return;
    }
    struct pulse pulse = {.group = group, .outer = &io->options};
    struct io beating = *io;
    beating.options.log = io->options.log ? pass_line : NULL;
    beating.options.progress = beat_on_progress;
    beating.options.context = &pulse;
    export_and_prune(run, step, group->ranks > 1 ? &beating : io);
    beat(group, false);
}
