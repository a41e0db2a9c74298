/*
 * Retention rules as values: checked, combined, and to and from JSON. A policy made here is never
 * NULL, owns its strings, has no CKPT_RULE_OFF, and is freed with ckpt_policy_free.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* How many metrics one policy can rank by. */
#define RULES_MAX_RANKINGS 32

/* The words for each ckpt_mode and ckpt_unscored, from 1 up, and then NULL. */
extern const char *const rules_modes[];
extern const char *const rules_unscored_words[];

/*
 * Makes `base` with each nonzero field of `overrides` in place of its own rule. Both may be NULL,
 * or a caller's structs. The result is checked: a metric without a direction is CKPT_INVALID,
 * and a direction without a metric is that of TRAINER_BEST_METRIC.
 */
MUST_CHECK ckpt_status rules_merge(const ckpt_policy *base, const ckpt_policy *overrides,
                                   ckpt_policy **merged, ckpt_error *err);

/* Makes `base` with another meaning of "best", and yet keeping exactly what `base` keeps. */
MUST_CHECK ckpt_status rules_rank_by(const ckpt_policy *base, const char *metric, int32_t mode,
                                     ckpt_policy **ranked, ckpt_error *err);

/* The policy's own metric, which may be NULL, as the head of the list of all its rankings. */
ckpt_ranking rules_rankings(const ckpt_policy *policy);

/* Whether it has a rule that chooses checkpoints, so that the others go. */
bool rules_select(const ckpt_policy *policy);

/* Whether it has any rule, and so could delete something. */
bool rules_can_delete(const ckpt_policy *policy);

/* Reads a size such as "200GB" for the option or variable `name`. */
MUST_CHECK ckpt_status rules_parse_budget(const char *text, const char *name, int64_t *bytes,
                                          ckpt_error *err);

/*
 * An unknown rule fails, since what it would keep is unknown. Rules that differ from their
 * checksum, if they have one, are CKPT_DAMAGED. Messages start with `path`.
 */
MUST_CHECK ckpt_status rules_parse(const char *bytes, size_t length, const char *path,
                                   ckpt_policy **policy, ckpt_error *err);

/* Equal policies give equal text. Free it with mem_free. */
MUST_CHECK ckpt_status rules_to_text(const ckpt_policy *policy, char **text, ckpt_error *err);
