/* The former rules that a run has on disk: one file for each change that let go of any. */
#pragma once

#include "policy/former.h"
#include "run/run.h"

struct former {
    struct former_rules *at;
    size_t count;
    size_t capacity;
};

/* Reads those that the policy `now` lacks. On failure `former` is left clear. */
MUST_CHECK ckpt_status former_load(const ckpt_run *run, const ckpt_policy *now,
                                   struct former *former, ckpt_error *err);

/* Adds the rules of `earlier` that `now` lacks, if there are any, for the steps below `before`. */
MUST_CHECK ckpt_status former_add(struct former *former, const ckpt_policy *earlier,
                                  const ckpt_policy *now, int64_t before, ckpt_error *err);
void former_clear(struct former *former);

/*
 * Durably records the rules of `earlier` that `now` lacks, if there are any, for the steps below
 * `before`. The caller holds the run's lock, and only then stores `now`.
 */
MUST_CHECK ckpt_status former_store(const ckpt_run *run, const ckpt_policy *earlier,
                                    const ckpt_policy *now, int64_t before, const char *scratch,
                                    const struct io *io, ckpt_error *err);

/* Removes them all. The caller holds the run's lock. */
MUST_CHECK ckpt_status former_forget(const ckpt_run *run, ckpt_error *err);
