/* What a trainer does to the head: taking the token, and committing what it has uploaded. */
#pragma once

#include "remote/tiers.h"

/*
 * Takes the token, which starts a head if there is none, and stores the run's policy from `step`
 * on. It does nothing for a handle that has done so.
 */
MUST_CHECK ckpt_status commit_take_token(ckpt_run *run, int64_t step, bool deletes,
                                         const struct io *io, ckpt_error *err);

/*
 * Retires the copies that have proved damaged: `all`, or those that the folder has too, which are
 * then to be uploaded again.
 */
MUST_CHECK ckpt_status commit_retire_damaged(struct tiers *tiers, bool all, ckpt_error *err);

/* A head_edit for the token's holder: merges the local marks, and retires what has proved damaged.
 */
MUST_CHECK ckpt_status commit_tidy(struct tiers *tiers, void *unused, ckpt_error *err);

/* Commits a local checkpoint whose files are in the store, and with `prunes` applies the policy. */
MUST_CHECK ckpt_status commit_uploaded(struct remote *remote, const ckpt_checkpoint *local,
                                       bool prunes, struct io *io, ckpt_error *err);

/*
 * Uploads and commits the sealed staging `folder`, over what these ckpt_save_flag let it replace.
 * The tiers are left in `tiers`, for the caller to reconcile and clear.
 */
MUST_CHECK ckpt_status commit_staged(struct remote *remote, const char *folder, uint32_t flags,
                                     struct tiers *tiers, struct io *io, ckpt_error *err);
