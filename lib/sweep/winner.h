/* The export that a sweep keeps of its winner: whether it is due, or the one in place stays. */
#pragma once

#include "checkpoint/checkpoint.h"

/*
 * Gives the ckpt_export_outcome of exporting `winner` as `options` say, which have their metric,
 * mode and export options filled in. It refuses a destination that it cannot judge or could not
 * replace, and writes nothing.
 */
MUST_CHECK ckpt_status winner_check_export(const ckpt_checkpoint *winner,
                                           const ckpt_sweep_options *options, struct io *io,
                                           int32_t *outcome, ckpt_error *err);
