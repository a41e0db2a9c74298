/* A run handle, and the scan of its folder that every operation starts from. */
#pragma once

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "io/workdir.h"
#include "state/group.h"

/* The folder, inside a run, of all that is not a checkpoint. */
#define RUN_PRIVATE ".ckpt"

struct ckpt_run {
    char *path;                /* absolute */
    ckpt_options options;      /* resolved */
    ckpt_policy *policy;       /* as opened; may have no rules */
    char *prefix;              /* of plain numbered folders, or NULL */
    ckpt_group members;        /* as opened; one rank if none was given */
    ckpt_run_options settings; /* the cadence, and pointers to the four above */
    struct group group;        /* for the thread that makes a collective call */
    struct group background;   /* for that of a background save; unopened without a channel */

    /* What changes is atomic. A mutex could be held at a fork, and then hang the child. */
    _Atomic uint32_t requests; /* counts calls of ckpt_run_request_save */
    _Atomic uint32_t requests_met;
    _Atomic int64_t last_step;    /* saved or resumed; -1 at first */
    _Atomic int64_t resumed_step; /* -1 at first */
    _Atomic int64_t started_step; /* being saved in the background, or -1 */
    _Atomic double last_save_time;
    _Atomic bool anchored;              /* the folders that lead to it have been synced */
    struct damage_note *_Atomic damage; /* found by reading, where a scan sees nothing wrong */
    ckpt_plan *_Atomic last_plan;       /* of the last save; a thread takes it out to use it */

    ckpt_job *job;        /* the latest background save, or NULL; guarded by the monitor */
    ckpt_run *next_freed; /* in the list of a run_lock */
};

static inline struct workplace run_workplace(const ckpt_run *run)
{
    return (struct workplace){.folder = run->path, .prefix = RUN_PRIVATE "/"};
}

enum path_kind {
    PLACE_ABSENT,
    PLACE_FILE,
    PLACE_CHECKPOINT, /* a folder with a manifest */
    PLACE_RUN,        /* a folder with checkpoints, or with RUN_PRIVATE */
    PLACE_MODEL,      /* any other folder with a model in it */
    PLACE_FOLDER
};

/* Tells what is at `path`, by names alone. */
MUST_CHECK ckpt_status run_identify(const char *path, enum path_kind *place, ckpt_error *err);

/* Resets the cadence. `requests` is what run->requests was when the save began. */
void run_note_save(ckpt_run *run, int64_t step, uint32_t requests);

/* What a background save that fails puts back. */
struct cadence {
    uint32_t requests_met;
    double last_save_time;
};

/* Counts a background save as made until run_note_end, and returns the cadence as it was. */
struct cadence run_note_start(ckpt_run *run, int64_t step, uint32_t requests);
void run_note_end(ckpt_run *run, bool saved, struct cadence before);

/* Waits for the background save and passes on its log lines. A failure is kept for later. */
void run_settle(ckpt_run *run);

/* The same for a run that is being freed, which logs the failure and frees the buffer. */
void run_end_background(ckpt_run *run, const struct io *io);

/*
 * True if the background save needs a lock that the calling thread holds, so that waiting for it
 * would never end. Whoever releases that lock then calls run_free_now, with its own log.
 */
bool run_put_off_free(ckpt_run *run);
void run_free_now(ckpt_run *run, const struct io *io);

/* From now on, scans through this handle show `checkpoint` as damaged. */
MUST_CHECK ckpt_status run_note_damage(ckpt_run *run, const ckpt_checkpoint *checkpoint,
                                       ckpt_error *err);

bool run_knows_damage(const ckpt_run *run, const ckpt_checkpoint *checkpoint);
bool run_knew_damage_at(const ckpt_run *run, int64_t step);

/* Only for a run that is being freed. */
void run_forget_damage(ckpt_run *run);

/* The checkpoint folders of a run, usable or not, by rising step. Symlinks are not among them. */
struct scan {
    ckpt_checkpoint **at;
    size_t count;
    size_t capacity;
    int64_t linked_step;  /* the highest that a symlink is named for, or -1 */
    char *notes_problem;  /* why a note cannot be read, which forbids deletion; or NULL */
    bool notes_too_new;   /* that note is of a later version, and not damaged */
    bool best_is_certain; /* Trainer's best checkpoint is there, and has beaten all the others */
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

/* The checkpoint at `step`, or NULL. */
const ckpt_checkpoint *scan_find(const struct scan *scan, int64_t step);
void scan_clear(struct scan *scan);
