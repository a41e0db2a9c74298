/* A scan with the verdicts of a policy, and the policy that is in force for a run. */
#pragma once

#include "policy/retention.h"
#include "retention/former.h"
#include "run/run.h"
#include "run/scan.h"

struct ckpt_plan {
    struct scan scan;
    ckpt_policy *policy;
    struct former former; /* the former rules that count as well */
    struct decisions decisions;
    ckpt_verdict *verdicts; /* one for each checkpoint of `scan`, except in a selection */
    size_t count;           /* of the verdicts */
    size_t best;            /* or RETENTION_NONE */
    ckpt_plan *rewound;     /* further verdicts, on what rewinds have moved aside; or NULL */
};

/* The checkpoints as the rules see them, borrowing from `scan`. NULL without memory. */
struct candidate *plan_candidates(const struct scan *scan);

struct candidate plan_candidate(const struct scan *scan, size_t position);

/*
 * Gives a plan that has its scan the verdicts of `decisions` on its `candidates`, in place of any
 * that it had. It takes the decisions over, also on failure, and copies `policy`.
 */
MUST_CHECK ckpt_status plan_set_verdicts(ckpt_plan *plan, const ckpt_policy *policy,
                                         const struct candidate *candidates,
                                         struct decisions *decisions, ckpt_error *err);
bool plan_deletes_anything(const ckpt_plan *plan);

/* Turns a verdict that would delete something into CKPT_ACTION_KEEP. `reason` is borrowed. */
static inline void plan_keep(ckpt_verdict *verdict, const char *reason)
{
    if (verdict->action == CKPT_ACTION_KEEP)
        return;
    verdict->action = CKPT_ACTION_KEEP;
    verdict->reason = reason;
    verdict->bytes_freed = 0;
}

/* For a prune: scans the run and applies `policy`, which is copied, and perhaps the former rules.
 */
MUST_CHECK ckpt_status plan_make(ckpt_run *run, const ckpt_policy *policy, bool with_former,
                                 ckpt_plan **plan, ckpt_error *err);

/* The same over both tiers, without former rules. */
MUST_CHECK ckpt_status plan_make_for_tiers(ckpt_run *run, const ckpt_policy *policy,
                                           ckpt_plan **plan, ckpt_error *err);

/* Renews the verdicts of such a plan, once a checkpoint of its scan has proved unusable. */
MUST_CHECK ckpt_status plan_decide_again(ckpt_plan *plan, const ckpt_run *run, ckpt_error *err);

/*
 * For a save: former rules count, and other tools' checkpoints are kept and fill no slot. It reuses
 * what the `earlier` plan (optional) has read, but rereads whatever a deletion depends on.
 */
MUST_CHECK ckpt_status plan_make_own(ckpt_run *run, const ckpt_plan *earlier, ckpt_plan **plan,
                                     ckpt_error *err);

/* These log what `plan` has to say, unless the `earlier` one (optional) has said it. */
void plan_log_warnings(const ckpt_plan *plan, const ckpt_plan *earlier, const struct io *io);
void plan_log_notice(const ckpt_plan *plan, const ckpt_plan *earlier, enum notice_kind kind,
                     const struct io *io);

/* What ckpt_run_list does, with the policy's warnings logged unless it is to be `quiet`. */
MUST_CHECK ckpt_status plan_list(ckpt_run *run, bool quiet, ckpt_plan **plan, ckpt_error *err);

/*
 * The run's own rules if it has any, or else the stored ones, with `overrides` (optional). A stored
 * policy that cannot be read fails this in either case, which forbids deletion.
 */
MUST_CHECK ckpt_status plan_policy(ckpt_run *run, const ckpt_policy *overrides,
                                   ckpt_policy **policy, ckpt_error *err);

/* What the run's folder has stored. Without any, that is a policy without rules. */
MUST_CHECK ckpt_status plan_stored_policy(const ckpt_run *run, ckpt_policy **stored,
                                          ckpt_error *err);

/* The run's own rules if it has any, or else `stored`, ranked by the run's metric. */
MUST_CHECK ckpt_status plan_choose_policy(const ckpt_run *run, const ckpt_policy *stored,
                                          ckpt_policy **chosen, ckpt_error *err);

/* For a run that was opened with a mode alone: the stored metric, if any, replaces the default. */
MUST_CHECK ckpt_status plan_use_stored_metric(ckpt_run *run, ckpt_error *err);

/*
 * Stores the policy that the run was opened with, if that changes anything; the caller holds the
 * run's lock. Rules that this drops become former ones, for the steps below `step`. A metric alone
 * never displaces stored rules. A stored policy that cannot be read is
 * left as it is, and the failure that this returns forbids deletion.
 */
MUST_CHECK ckpt_status plan_store_policy(ckpt_run *run, int64_t step, const char *scratch,
                                         const struct io *io, ckpt_error *err);
