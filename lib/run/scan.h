/* Finding the checkpoints of a run without a lock: the first step of every operation on it. */
#pragma once

#include "run/run.h"

/* The checkpoint folders of a run, usable or not, by rising step. Symlinks are not among them. */
struct scan {
    ckpt_checkpoint **at;
    size_t count;
    size_t capacity;
    int64_t linked_step;      /* the highest that a symlink is named for, or -1 */
    char *notes_problem;      /* why a note cannot be read, which forbids deletion; or NULL */
    ckpt_status notes_status; /* that goes with it */
    bool best_is_certain; /* Trainer's best checkpoint is there, and has beaten all the others */
    bool of_tiers;        /* it has those in a store too */
};

/* Takes no lock and writes nothing. A run whose folder does not exist yet is empty. */
MUST_CHECK ckpt_status run_scan(ckpt_run *run, struct scan *scan, ckpt_error *err);

/* The same, but it may leave out the steps below `first` at which the handle knew no damage. */
MUST_CHECK ckpt_status run_scan_from(ckpt_run *run, int64_t first, struct scan *scan,
                                     ckpt_error *err);

/* The same, but if `step` (or CKPT_LATEST) is there and usable, it may leave out the others. */
MUST_CHECK ckpt_status run_scan_for(ckpt_run *run, int64_t step, struct scan *scan,
                                    ckpt_error *err);

/*
 * A whole scan that shares with `earlier`, which no other thread may be using, the checkpoints
 * whose stamps are unchanged. It misses damage that changes no stamp, such as a shortened item.
 */
MUST_CHECK ckpt_status run_rescan(ckpt_run *run, const struct scan *earlier, struct scan *scan,
                                  ckpt_error *err);

enum { SCAN_ALL = CKPT_BEST };

/*
 * Like run_scan_for, or with SCAN_ALL like run_scan, but it takes in the run's store. Of two copies
 * it has the local one, if that is usable. The other scans see the folder alone.
 */
MUST_CHECK ckpt_status run_scan_tiers(ckpt_run *run, int64_t step, struct scan *scan,
                                      ckpt_error *err);

/* Appends a reference to `checkpoint`. */
MUST_CHECK ckpt_status scan_add(struct scan *scan, const ckpt_checkpoint *checkpoint,
                                ckpt_error *err);
void scan_sort(struct scan *scan);

/* The checkpoint at `step`, or NULL. */
const ckpt_checkpoint *scan_find(const struct scan *scan, int64_t step);
void scan_clear(struct scan *scan);
