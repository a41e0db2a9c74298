/* What users do to a folder, what must and may become of it, and the filesystems to do it on. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "libckpt.h"

enum fact_flag {
    PROMISED = 1, /* it has changed once the act is acknowledged */
    ASIDE = 2,    /* it may be absent, but what it was is never deleted: it moves under .ckpt/ */
    VISITED = 4,  /* a foreign file lies in it, which must outlive it */
    REWOUND = 8,  /* it lies in a folder of a rewind, which has no history of its own */
    NOT_UPLOADED = 16 /* at first the run's store lacks it */
};

/*
 * One checkpoint, export or model. Its content is put in words: "absent", "damaged", or a step and
 * a generation such as "3a", followed by any of " stripped", " pinned" and " scored".
 */
struct fact {
    const char *path; /* from the scenario's folder */
    const char *before;
    const char *after; /* NULL: it never changes */
    unsigned flags;
    const char *needs; /* the path of a fact that must have changed before this one does */
};

/* What a fact may need instead: that its run has a usable checkpoint of a higher step. */
#define A_LATER_STEP "a later step"

struct scenario {
    const char *name;
    /* Fills the empty `folder`, foreign files included. It aborts if it cannot. */
    void (*prepare)(const char *folder);
    /* CKPT_OK acknowledges it. Only a background save calls the system from another thread. */
    ckpt_status (*act)(const char *folder, ckpt_error *err);
    bool atomic;          /* a failure other than CKPT_NOT_DURABLE keeps no promise */
    bool repeatable;      /* acting again finishes the job */
    bool has_store;       /* tiers_check judges it */
    bool incremental;     /* a sample of the faults is thinner, to save time */
    struct fact facts[8]; /* ended by a NULL path */
};

extern const struct scenario scenarios[];
extern const size_t scenario_count;

/* Aborts if there is none. */
const struct scenario *scenario_named(const char *name);

struct filesystem {
    const char *name;
    bool basic; /* no O_DIRECT, fallocate, rename flags or reflinks */
    bool no_links;
    bool no_folder_sync;
    bool layered;  /* it renames no folder that was there when filesystem_options was last called */
    bool no_locks; /* the scenarios and the oracle then declare a single writer */
};

/* "full", "nfs" (basic), "overlay", "cluster" (basic, no links or folder syncs) and "lockless". */
extern const struct filesystem filesystems[];
extern const size_t filesystem_count;

/* Stands in for a reflink, which the real filesystem may lack. It goes past os_calls. */
int filesystem_clone(int to_fd, int from_fd);

/* Wraps the present entries of os_calls. Unmounting restores the whole table as it was then. */
void filesystem_mount(const struct filesystem *filesystem);
void filesystem_unmount(void);

/* The options that suit the mounted filesystem: one thread, and no log. */
ckpt_options filesystem_options(void);
