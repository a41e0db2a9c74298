/* The export that is kept of a winner: whether it is due, or the one in place stays. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "format/run/marker.h"

/* How the report of damage to an export that should stay ends. */
#define WINNER_RESTORE_OR_REMOVE                                                                   \
    "; this export was no worse than the winner, so restore or remove it"

/* NaN if it has none. */
double winner_score(const ckpt_checkpoint *checkpoint, const char *metric);

/* Measures `winner` by the export of another checkpoint in `folder`, which must have a score. */
MUST_CHECK ckpt_status winner_beats_export(const ckpt_checkpoint *winner,
                                           const struct marker *marker, const char *folder,
                                           const char *metric, int32_t mode, bool *beats,
                                           ckpt_error *err);

/*
 * Gives the ckpt_export_outcome of exporting `winner` as `options` say, which have their metric,
 * mode and export options filled in. It refuses a destination that it cannot judge or could not
 * replace, and writes nothing.
 */
MUST_CHECK ckpt_status winner_check_export(const ckpt_checkpoint *winner,
                                           const ckpt_sweep_options *options, struct io *io,
                                           int32_t *outcome, ckpt_error *err);
