/* The ledger of a sweep: every score and the parameters of its runs, to and from bytes. */
#pragma once

#include "format/run/manifest.h"

#define LEDGER_NAME "ledger.json"

/* It is kept as the JSON that was read, so that a rewrite keeps unknown keys at every level. */
struct ledger {
    json_t *root;
    json_t *runs; /* within `root`, by name */
    bool changed; /* since it was started or parsed */
};

/* The caller of these two clears `ledger`, also on failure. */
MUST_CHECK ckpt_status ledger_start(struct ledger *ledger, ckpt_error *err);

/* Gives CKPT_DAMAGED or CKPT_TOO_NEW for what cannot be trusted. */
MUST_CHECK ckpt_status ledger_parse(const char *bytes, size_t length, const char *path,
                                    struct ledger *ledger, ckpt_error *err);
void ledger_clear(struct ledger *ledger);

/* Whether it knows another checkpoint at that step of `run`, and not this one. */
bool ledger_contradicts(const struct ledger *ledger, const char *run,
                        const struct manifest *checkpoint);

/*
 * Records the `parameters` of `run`, a JSON object or NULL. If it had others, or has `restarted`, a
 * new trial has taken over the folder: what was known of the old one is then set aside.
 */
MUST_CHECK ckpt_status ledger_record_run(struct ledger *ledger, const char *run,
                                         const char *parameters, bool restarted, ckpt_error *err);

/* Records the scores of a checkpoint, once its `run` has been recorded. */
MUST_CHECK ckpt_status ledger_record_checkpoint(struct ledger *ledger, const char *run,
                                                const struct manifest *checkpoint, ckpt_error *err);

/* The parameters of `run` as a JSON object on one line. Free `text` with mem_free. */
MUST_CHECK ckpt_status ledger_parameters(const struct ledger *ledger, const char *run, char **text,
                                         ckpt_error *err);

/* Calls `each` for every score for `metric` in `run`, without a time. */
void ledger_scores(const struct ledger *ledger, const char *run, const char *metric,
                   ckpt_score_fn each, void *context);
