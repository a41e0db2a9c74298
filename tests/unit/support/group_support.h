/* The ranks of a group as threads of the test, each with its own handle on one run. */
#pragma once

#include "run_support.h"

/* CMocka's assertions and the global `err` belong to the main thread: a rank uses these fields. */
struct rank {
    uint32_t index;
    uint32_t count;
    ckpt_group group; /* with both channels; a test may change it before ranks_open */
    ckpt_run *run;
    ckpt_status status;
    ckpt_error err;
    char warnings[2048];
    int allgathers;        /* so far, on either channel */
    int failing_allgather; /* the one of that number fails, and cuts its channel; 0 for none */
    void *context;         /* the test's */
};

struct ranks {
    uint32_t count;
    struct rank *at;
    struct channel *channels;
    struct line *lines;
};

struct ranks *ranks_new(uint32_t count);

/* Gives each rank a run. `options` may be NULL; its size, group and log are filled in. */
void ranks_open(struct ranks *ranks, const char *path, const ckpt_run_options *options);
void rank_open(struct rank *rank, const char *path, const ckpt_run_options *options);

/*
 * Runs `job` on every rank at once, and keeps each one's status. The test fails if a rank waits in
 * an allgather for one that has returned, or if they give it different lengths.
 */
void ranks_try(struct ranks *ranks, ckpt_status (*job)(struct rank *rank));

/* The same, and asserts that all have one status and message. It gives them, with `err`. */
ckpt_status ranks_run(struct ranks *ranks, ckpt_status (*job)(struct rank *rank));

/* Frees their runs too. */
void ranks_free(struct ranks *ranks);

/* The rank whose job the calling thread runs, or NULL. */
extern _Thread_local struct rank *this_rank;
