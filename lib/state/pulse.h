/*
 * Keeping the other ranks waiting while rank 0 does something long, such as an export or an upload.
 *
 * That can take longer than a transport lets them wait, here or in training's next exchange. So
 * they stay, and rank 0 keeps telling them that it is busy.
 */
#pragma once

#include "io/watch.h"
#include "state/group.h"

/* It must stay put until its end. */
struct pulse {
    struct io io; /* for rank 0's work, whose progress makes the beats */
    struct group *group;
    ckpt_options outer;
    double next_at;
    struct io *borrowed; /* from pulse_prepare to pulse_agree, as is the watch */
    struct watch watch;
};

/* Every rank calls both. On the others, the first returns once rank 0 has called the second. */
void pulse_begin(struct pulse *pulse, struct group *group, const struct io *io);
void pulse_end(struct pulse *pulse);

/*
 * In place of those two and a broadcast of rank 0's `status` and `answer` (optional). The others
 * wait in the second, and work that ends within a second takes only that one exchange. Between them
 * `io` itself makes the beats, and so does asking the thread's watches.
 */
void pulse_prepare(struct pulse *pulse, struct group *group, struct io *io);
MUST_CHECK ckpt_status pulse_agree(struct pulse *pulse, ckpt_status status, bool *answer,
                                   ckpt_error *err);
