/* The damage that a run handle has met while reading, which a scan cannot see. */
#pragma once

#include "run/run.h"

/* From now on, scans through this handle show `checkpoint` as damaged. */
MUST_CHECK ckpt_status damage_record(ckpt_run *run, const ckpt_checkpoint *checkpoint,
                                     ckpt_error *err);

bool damage_is_known(const ckpt_run *run, const ckpt_checkpoint *checkpoint);
bool damage_is_known_at(const ckpt_run *run, int64_t step);

/* For a local copy that the store's has replaced. */
void damage_forget(ckpt_run *run, const char *id);

/* Only for a run that is being freed. */
void damage_clear(ckpt_run *run);
