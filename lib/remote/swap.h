/* Changing the head: each decision is one conditional put, planned from the head that it replaces.
 */
#pragma once

#include "remote/tiers.h"

/* It starts the name of the object on which a writer tries the store's conditions. */
#define PROBE_PREFIX RUN_PRIVATE "/probe-"

/*
 * Changes tiers->head. It is called again on each newer head, which may already have the change: a
 * put that reports a failure can have landed. Then it must change nothing.
 */
typedef ckpt_status (*head_edit)(struct tiers *tiers, void *context, ckpt_error *err);

/* Leaves the tiers, with the head as it now is, in `tiers`. The caller clears that in any case. */
MUST_CHECK ckpt_status swap_head(struct tiers *tiers, struct remote *remote, head_edit edit,
                                 void *context, ckpt_error *err);

/* CKPT_INVALID for a prefix without a head, which only a save or a push takes over. */
MUST_CHECK ckpt_status swap_require_head(const struct tiers *tiers, ckpt_error *err);

/* What names the deletion that an entry's HEAD_DELETING asks for, in remote->deleted. */
struct deletion_name {
    char text[40];
};

struct deletion_name swap_deletion_name(const struct head_entry *entry);
