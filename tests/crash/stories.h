/* One process that leaves changes unsynced, and another that goes on from there. */
#pragma once

#include "oracle.h"

struct story {
    const struct scenario *scenario; /* it prepares the folder, and its act is the second */
    ckpt_status (*first)(const char *folder, ckpt_error *err);
    bool first_ends; /* it is not killed: it just never syncs */
    /* Like oracle_check. */
    const char *(*check)(const struct scenario *scenario, const char *folder, enum outcome outcome);
};

/* Those in which the two processes do different things. */
extern const struct story stories[];
extern const size_t story_count;

/* The story in which a shared scenario is done again. */
struct story story_of(const struct scenario *scenario);
