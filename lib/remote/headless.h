/* A prefix without a head: nothing, or a run that another tool has copied there. */
#pragma once

#include "remote/remote.h"
#include "run/scan.h"

/* The entry that describes a checkpoint, but for its facts. */
struct head_entry entry_for(const ckpt_checkpoint *checkpoint);

/*
 * Gives a clear `head` the policy and the usable checkpoints that are there, but no run's id. The
 * rest go into `others`, which the caller clears.
 */
MUST_CHECK ckpt_status headless_read(struct remote *remote, struct head *head, struct scan *others,
                                     ckpt_error *err);

/* Refuses to start a head that would hide the `others`. */
MUST_CHECK ckpt_status headless_check_adoptable(const struct remote *remote,
                                                const struct scan *others, ckpt_error *err);
