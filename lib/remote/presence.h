/* Looking, without reading them, that the files of a store's copy are still there. */
#pragma once

#include "remote/tiers.h"

/*
 * For a live `entry` that something is about to be deleted for. If a file is missing or has another
 * size, it warns and adds the id to remote->damaged. `present` is also false if another process has
 * pruned or stripped it meanwhile.
 */
MUST_CHECK ckpt_status presence_check(struct remote *remote, const struct head_entry *entry,
                                      const struct io *io, bool *present, ckpt_error *err);
