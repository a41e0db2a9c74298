/*
 * Merging a checkpoint's marks, its pin and scores, between its local manifest and the head. The
 * manifest notes what the head last had, and so tells which side has changed. `run` is the head's.
 */
#pragma once

#include "format/run/head.h"

/* Whether the manifest has such a note. */
bool marks_are_noted(const struct manifest *local, const struct head_id *run);

/* Whether it notes exactly the marks of `stored`. Given itself: that it has nothing to merge. */
bool marks_match_note(const struct manifest *local, const struct head_id *run,
                      const struct manifest *stored);

/* Whether the store has the checkpoint, as far as `record` tells, but not these marks. */
bool marks_are_unsent(const struct manifest *local, const struct head *record);

/* Gives `stored` what has changed in `local`. A score without the flag yields to a changed one. */
MUST_CHECK ckpt_status marks_merge(const struct manifest *local, const struct head_id *run,
                                   struct manifest *stored, ckpt_error *err);

/* Gives a parsed manifest the marks of `stored`, but for its own changes, and notes them. */
MUST_CHECK ckpt_status marks_take(struct manifest *local, const struct head_id *run,
                                  const struct manifest *stored, ckpt_error *err);

/* Takes out of a parsed manifest what is only true of one local copy. */
void marks_forget_copy(struct manifest *manifest);
