/* One look at both tiers: the folder's checkpoints, its record and the head, which must agree. */
#pragma once

#include "remote/remote.h"
#include "run/scan.h"

/* Start from {0}. */
struct tiers {
    struct remote *remote;
    struct scan local;
    struct head record; /* clear if the folder has none */
    struct head head;   /* without a run's id if the store has none */
    char *version;      /* of the head */
    struct scan others; /* see headless_read */
};

/*
 * `scanner` is the run to scan the folder through, or NULL for no scan. The caller clears `tiers`,
 * also on failure.
 */
MUST_CHECK ckpt_status tiers_read(struct tiers *tiers, struct remote *remote, ckpt_run *scanner,
                                  ckpt_error *err);

/* The same without a request: the record stands for the head. It may leave out steps below `first`.
 */
MUST_CHECK ckpt_status tiers_recall(struct tiers *tiers, struct remote *remote, ckpt_run *scanner,
                                    int64_t first, ckpt_error *err);
void tiers_clear(struct tiers *tiers);

/* It stays clear if there is none. */
MUST_CHECK ckpt_status tiers_read_record(const char *folder, struct head *record, ckpt_error *err);

struct sighting tiers_sighting(const struct tiers *tiers);

/* Has the handle remember the head, so as to notice if it vanishes or goes back. */
void tiers_remember(const struct tiers *tiers);

/* The folder's checkpoint with the step and id of `save`, or NULL. */
const ckpt_checkpoint *tiers_local_copy(const struct tiers *tiers, const struct manifest *save);

/* What a local checkpoint is to the store. */
enum copy_standing {
    COPY_OTHER,    /* another tool's, or unusable: it is left as it is */
    COPY_LIVE,     /* the store holds it */
    COPY_PENDING,  /* it is to be uploaded */
    COPY_PRUNED,   /* the store has let go of it */
    COPY_REPLACED, /* its step has been saved again */
    COPY_OUT       /* it is no longer part of the run's history */
};

enum copy_standing tiers_standing(const struct tiers *tiers, const ckpt_checkpoint *local);

/* Whether a trainer in another folder has committed since this one last looked. */
bool tiers_have_diverged(const struct tiers *tiers);

bool tiers_have_pending(const struct tiers *tiers);

/* Gives the head the local scores and pins that it lacks. */
MUST_CHECK ckpt_status tiers_merge_marks(struct tiers *tiers, ckpt_error *err);

/* For the lock's holder. `now` is NULL if that save is no longer in its place. */
MUST_CHECK ckpt_status tiers_read_again(const ckpt_checkpoint *scanned, ckpt_checkpoint **now,
                                        ckpt_error *err);
