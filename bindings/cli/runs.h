/* From the RUN and STEP that a person typed to the library's handles. */
#pragma once

#include "command.h"

/* Fails unless `path` is a folder, or a URL with something below it, that may be a run. */
ckpt_status check_run(const char *path, ckpt_error *err);

/* Lists the run at `path` without a warning. `prefix` and `err` are optional. */
ckpt_status peek_at_run(const char *path, const char *prefix, ckpt_plan **plan, ckpt_error *err);

/* Opens the first operand, which must exist, with `policy` (optional). */
ckpt_status open_run(const struct call *call, const ckpt_policy *policy, ckpt_run **run,
                     ckpt_error *err);

/* Opens it to rank by --metric and --mode. What they leave out comes from the stored policy. */
ckpt_status open_ranked_run(const struct call *call, ckpt_run **run, ckpt_error *err);

/* `step_flag` is what the command needs before a step, for advice: "--step " or "". */
ckpt_status find_checkpoint(const struct call *call, int64_t step, const char *step_flag,
                            ckpt_checkpoint **checkpoint, ckpt_error *err);

/* How many checkpoints `path` holds; 0 if it is not a run. */
uint64_t count_checkpoints(const char *path);

/* For a folder without checkpoints: says on stderr what it has instead, if that is known. */
bool hint_at_contents(const char *path);
