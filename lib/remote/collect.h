/* Deleting from a store: only what a head has retired or stripped. */
#pragma once

#include "remote/tiers.h"

/* Deletes all that the head asks for. `any` tells that the next swap has something to note. */
MUST_CHECK ckpt_status collect_retired(const struct tiers *tiers, bool *any, struct io *io,
                                       ckpt_error *err);

/* Deletes the data of one entry. */
MUST_CHECK ckpt_status collect_entry(struct remote *remote, const struct head_entry *entry,
                                     struct io *io, ckpt_error *err);

/* Retires the uploads that were never committed, and aborts unfinished puts, after a day. */
MUST_CHECK ckpt_status collect_abandoned(const struct tiers *tiers, ckpt_error *err);
