/* The policy that a head holds, with its former rules. */
#pragma once

#include "format/run/head.h"
#include "retention/former.h"

/* Start from {0}. */
struct head_rules {
    ckpt_policy *policy;
    struct former former;
};

/* A head without a policy gives one without rules. `url` is the run's, for messages. */
MUST_CHECK ckpt_status head_rules_policy(const struct head *head, const char *url,
                                         ckpt_policy **policy, ckpt_error *err);

/* Adds the former rules that `now` lacks. */
MUST_CHECK ckpt_status head_rules_add_former(const struct head *head, const char *url,
                                             const ckpt_policy *now, struct former *former,
                                             ckpt_error *err);

/* Both of those. The caller clears `rules`, also on failure. */
MUST_CHECK ckpt_status head_rules_read(const struct head *head, const char *url,
                                       struct head_rules *rules, ckpt_error *err);
void head_rules_clear(struct head_rules *rules);

/* Gives a head without a policy the rules that `folder`, a run without a tier, has stored. */
MUST_CHECK ckpt_status head_rules_adopt(struct head *head, ckpt_run *folder, ckpt_error *err);

/* Makes `policy` the head's. Rules that this drops become former ones, below `step`. */
MUST_CHECK ckpt_status head_rules_set(struct head *head, const char *url, const ckpt_policy *policy,
                                      int64_t step, ckpt_error *err);
