/* Bringing a run's folder into step with a head, under the folder's lock. */
#pragma once

#include "remote/verdicts.h"

struct reconciling {
    const struct head_id *token;     /* for the record, if the folder has just taken it; or NULL */
    bool deletes;                    /* replaced copies go, and those past keep_local */
    const struct verdicts *verdicts; /* on both tiers: pruned copies that they drop go; or NULL */
};

/*
 * Moves aside what is no longer part of the run, records the head, and gives the local copies its
 * scores and pins. It does nothing for a head that is older than the record, or for none.
 */
MUST_CHECK ckpt_status reconcile(const struct tiers *tiers, struct reconciling how,
                                 const struct io *io, ckpt_error *err);
