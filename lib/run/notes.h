/*
 * What a run knows about other tools' checkpoints beyond their own folders: the pins and late
 * scores that are noted under .ckpt/, and which of them Trainer calls its best.
 */
#pragma once

#include "run/run.h"
#include "run/scan.h"

/* A note is a manifest without entries. */
MUST_CHECK ckpt_status note_path(struct path *path, const ckpt_checkpoint *checkpoint,
                                 ckpt_error *err);

/* The same in the run at `root`, which `checkpoint` has been moved out of. */
MUST_CHECK ckpt_status note_path_in(struct path *path, const char *root,
                                    const ckpt_checkpoint *checkpoint, ckpt_error *err);

/* Gives the note on `checkpoint`, which may be blank. The caller clears it, also on failure. */
MUST_CHECK ckpt_status note_read(const ckpt_checkpoint *checkpoint, struct manifest *note,
                                 ckpt_error *err);

/* Gives the pin and the scores of a note to a handle that is not shared yet. */
MUST_CHECK ckpt_status note_apply(ckpt_checkpoint *checkpoint, const struct manifest *note,
                                  ckpt_error *err);

/* Removes the note on a checkpoint that has been deleted. One that stays does no harm. */
void note_forget(const ckpt_checkpoint *checkpoint);

/* CKPT_DAMAGED if a note cannot be read: it may hold a pin, or the best score. */
MUST_CHECK ckpt_status notes_check(const struct scan *scan, ckpt_error *err);

/* Completes the handles of a scan that is not shared yet. */
MUST_CHECK ckpt_status notes_annotate(struct scan *scan, ckpt_error *err);
