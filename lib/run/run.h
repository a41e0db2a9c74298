/* A run handle: what it was opened with, and what it has learnt since. */
#pragma once

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/identify.h"
#include "io/workdir.h"
#include "run/lock.h"
#include "state/group.h"

struct ckpt_run {
    char *path;                /* absolute */
    ckpt_options options;      /* resolved */
    ckpt_policy *policy;       /* as opened; may have no rules */
    char *prefix;              /* of plain numbered folders, or NULL */
    char *export_best;         /* absolute, or NULL */
    ckpt_group members;        /* as opened; one rank if none was given */
    ckpt_run_options settings; /* the cadence, and pointers to the five above */
    struct group group;        /* for the thread that makes a collective call */
    struct group background;   /* for that of a background save; unopened without a channel */
    struct follower *follower; /* keeps export_best, on rank 0; or NULL */

    struct tier *tier; /* in a store, also one that only the folder's record names; or NULL */
    bool is_cache;     /* it was opened by the URL of that store */

    /* What changes is atomic. A mutex could be held at a fork, and then hang the child. */
    _Atomic uint32_t requests; /* counts calls of ckpt_run_request_save */
    _Atomic uint32_t requests_met;
    _Atomic int64_t last_step;    /* saved or resumed; -1 at first */
    _Atomic int64_t resumed_step; /* -1 at first */
    _Atomic int64_t started_step; /* being saved in the background, or -1 */
    _Atomic double last_save_time;
    _Atomic bool parents_synced;   /* the folders that lead to it have been synced */
    _Atomic bool rank_0_exports;   /* it has a follower, as it tells the others in each save */
    struct damage *_Atomic damage; /* found by reading, where a scan sees nothing wrong */
    ckpt_plan *_Atomic last_plan;  /* of the last save; a thread takes it out to use it */

    /* Each of these warnings is given once. */
    _Atomic bool warned_of_fresh_start, warned_of_skip, warned_of_overwrite, warned_of_unchanged;
    _Atomic bool warned_of_former_rules;

    ckpt_job *job;                /* the latest background save, or NULL; guarded by the monitor */
    struct unlock_hook late_free; /* if a callback frees it while its save needs the lock */
};

static inline struct workplace run_workplace(const ckpt_run *run)
{
    return (struct workplace){.folder = run->path, .prefix = RUN_PRIVATE "/"};
}

/* What its user calls it. */
static inline const char *run_name(const ckpt_run *run)
{
    return run->is_cache ? run->settings.remote : run->path;
}
