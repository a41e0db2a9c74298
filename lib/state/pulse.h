/*
 * Keeping the other ranks waiting while rank 0 does something long, such as an export or an upload.
 *
 * That can take longer than a transport lets them wait, here or in training's next exchange. So
 * they stay, and rank 0 keeps telling them that it is busy.
 */
#pragma once

#include "io/call.h"
#include "state/group.h"

/* It must stay put until its end. */
struct pulse {
    struct io io; /* for rank 0's work, whose progress makes the beats */
    struct group *group;
    ckpt_options outer;
    double next_at;
};

/* Every rank calls both. On the others, the first returns once rank 0 has called the second. */
void pulse_begin(struct pulse *pulse, struct group *group, const struct io *io);
void pulse_end(struct pulse *pulse);
