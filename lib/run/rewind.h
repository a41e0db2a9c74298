/*
 * Saving a step below the newest, so that a crash leaves the old history or the new one.
 *
 * The synced work folder is first renamed to the pending name "rewind-ID-checkpoint-N". That name
 * is the whole record of the intent: while it is there, it stands for step N and hides every folder
 * from N up. It goes last, by becoming checkpoint-N.
 */
#pragma once

#include "run/aside.h"

/*
 * Like replace_publish, but the checkpoints `later` move to .ckpt/rewound-ID with it, as if in one
 * step. The caller clears `later`.
 */
MUST_CHECK ckpt_status rewind_publish(const struct run_lock *lock, struct workdir *work,
                                      const struct manifest *manifest, bool replacing,
                                      struct aside *later, const struct io *io, ckpt_error *err);

/* Completes any rewind or replacement that was interrupted. */
MUST_CHECK ckpt_status rewind_finish(const struct run_lock *lock, const struct io *io,
                                     ckpt_error *err);

/* The step that a name from replace_list rewinds to, or -1 if it is no rewind's. */
int64_t rewind_step_of(const char *name);
