/* Deciding what a run keeps, without I/O: candidates and rules in, verdicts with reasons out. */
#pragma once

#include "policy/former.h"
#include "policy/ranking.h"
#include "policy/shares.h"

/* What the verdicts depend on, besides the policy and the candidates. */
struct surroundings {
    const char *run;        /* as messages name it */
    uint64_t other_bytes;   /* in the run, and in none of the candidates */
    uint64_t rewound_bytes; /* the part of those that a prune could clear */
    struct shares *shares;  /* held by the candidates' positions; a budget marks them. Optional */
    const struct former_rules *former;
    size_t former_count;
};

struct decision {
    int32_t action; /* a ckpt_action */
    char *reason;
    bool displaces; /* it holds a slot, so that others may be dropped or stripped on its account */
};

/* A state of the run that lasts for many saves, and that its owner is told of when it begins. */
enum notice_kind {
    NOTICE_DIVERGED,
    NOTICE_NO_SCORES,
    NOTICE_FORMER_RULES,
    NOTICE_OVER_BUDGET,
    NOTICE_REWOUND_IN_BUDGET,
    NOTICE_KINDS
};

struct notice {
    char *message; /* NULL if the run is not in that state */
    int64_t step;  /* with another one, it is news again */
};

struct decisions {
    struct decision *at; /* one for each candidate */
    size_t count;
    struct strings warnings;
    struct notice notices[NOTICE_KINDS];
};

/* `policy` comes from policy/rules.h. */
MUST_CHECK ckpt_status retention_decide(const ckpt_policy *policy,
                                        const struct candidate *candidates, size_t count,
                                        const struct surroundings *surroundings,
                                        struct decisions *decisions, ckpt_error *err);
void decisions_clear(struct decisions *decisions);
