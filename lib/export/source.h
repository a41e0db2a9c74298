/* What has become, in a run, of the checkpoint that an export was made from. */
#pragma once

#include "format/run/marker.h"
#include "run/scan.h"

enum source_fate {
    SOURCE_UNKNOWN,  /* the run has no record of it */
    SOURCE_PRESENT,  /* and usable */
    SOURCE_LOST,     /* pruned or damaged: the export may be the only copy of a model that counts */
    SOURCE_WITHDRAWN /* rewound or overwritten: its owner has given it up */
};

/*
 * `scan` must have begun after `marker` was read, or a new checkpoint would look rewound. The
 * marker of a lost one gets the last scores that it had. An overwrite leaves no trace that tells it
 * from a run that lost its later steps and reached this one again, so both give SOURCE_LOST.
 */
MUST_CHECK ckpt_status source_trace(const ckpt_run *run, const struct scan *scan,
                                    struct marker *marker, enum source_fate *fate, ckpt_error *err);

/* Whether the run has reached the exported step anew, or has gone back below it. */
bool source_is_superseded(const struct scan *scan, int64_t step, const char *id);
