/* Retention over what a store holds, decided from the head alone. */
#pragma once

#include "remote/rules.h"
#include "remote/tiers.h"

/* Start from {0}. */
struct verdicts {
    struct candidate *candidates;
    struct head_id *ids;
    struct manifest *marks; /* of those that the store has pruned, merged from both tiers */
    size_t count;
    struct decisions decisions;
};

/*
 * With `with_local`, the usable checkpoints that only the folder has count too, but for those whose
 * ids are in `except` (optional). The caller clears `verdicts`, also on failure.
 */
MUST_CHECK ckpt_status verdicts_make(struct verdicts *verdicts, const struct tiers *tiers,
                                     const struct head_rules *rules, bool with_local,
                                     const struct strings *except, ckpt_error *err);

struct verdict_scope {
    bool with_local;
    const struct strings *except;
    const char *just_uploaded; /* an id, or NULL */
};

/* The same, for acting on them: the store's copies that displace others are still there. */
MUST_CHECK ckpt_status verdicts_make_checked(struct verdicts *verdicts, const struct tiers *tiers,
                                             const struct head_rules *rules,
                                             const struct verdict_scope *scope, const struct io *io,
                                             ckpt_error *err);
void verdicts_clear(struct verdicts *verdicts);

/* The newest copy in the store on whose account others would go, and that is not `checked`; or
 * NULL. */
const struct head_entry *verdicts_next_displacer(const struct verdicts *verdicts,
                                                 const struct head *head, bool with_local,
                                                 const struct strings *checked);

/* The ckpt_action for a checkpoint. One that was not among them is kept. */
int32_t verdicts_action(const struct verdicts *verdicts, const char *id);

/* Retires and strips in the head what verdicts without the local ones say. */
MUST_CHECK ckpt_status verdicts_apply(const struct verdicts *verdicts, struct head *head,
                                      ckpt_error *err);

/* Logs what has been done, once the head has it, and the warnings that are new to the handle. */
void verdicts_log(const struct verdicts *verdicts, struct remote *remote, const struct io *io);
