/* The two halves of a save in one call, which a background save runs on different threads. */
#pragma once

#include "run/run.h"

/* Checks the arguments, without I/O. */
MUST_CHECK ckpt_status save_check(const ckpt_run *run, int64_t step, const ckpt_state *state,
                                  uint32_t flags, ckpt_error *err);

/* The first exchange of any way to save. `state` may be NULL. */
MUST_CHECK ckpt_status save_enter(ckpt_run *run, enum group_call_kind kind, int64_t step,
                                  const ckpt_state *state, uint32_t flags, ckpt_status status,
                                  ckpt_error *err);

/*
 * Checks the step against the run, writes, commits and prunes, together with the other ranks of
 * `group`. It leaves the cadence alone.
 */
MUST_CHECK ckpt_status save_write(ckpt_run *run, struct group *group, int64_t step,
                                  const ckpt_state *state, uint32_t flags, struct io *io,
                                  ckpt_error *err);
