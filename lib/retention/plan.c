/* Plans: applying a policy to a run's checkpoints. */
#include "retention/plan.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "format/foreign/model_files.h"
#include "format/foreign/trainer_state.h"
#include "os/folder.h"
#include "policy/rules.h"
#include "retention/former.h"
#include "retention/links.h"
#include "retention/sharing.h"
#include "run/job.h"
#include "run/usage.h"

static const char *why_unusable(const ckpt_checkpoint *checkpoint)
{
    switch (checkpoint->info.condition) {
    case CKPT_OK:
        return NULL;
    case CKPT_DAMAGED:
        return checkpoint_is_foreign(checkpoint) && !checkpoint->recognised ? "incomplete"
                                                                            : "damaged";
    case CKPT_TOO_NEW:
        return "too new";
    case CKPT_MISMATCH:
        return "shares its step";
    default:
        return "unreadable";
    }
}

static bool has_role(const uint32_t *roles, uint32_t count, uint32_t role)
{
    for (uint32_t i = 0; i < count; i++)
        if (roles[i] == role)
            return true;
    return false;
}

/* Whether the model would outlast a strip. An adapter does not show that "net" is not the model. */
static bool has_model_in_weights(const ckpt_checkpoint_info *info)
{
    /* Where there are items, a config that outlived them all would be of no use. */
    if (!info->item_count)
        return has_role(info->file_roles, info->file_count, CKPT_ITEM_WEIGHTS);
    bool has_librarys = false, has_doubtful = false;
    for (uint32_t i = 0; i < info->item_count; i++) {
        if (info->item_roles[i] != CKPT_ITEM_WEIGHTS)
            has_doubtful |= !model_file_is_training(info->item_names[i], false);
        else if (model_file_is_librarys(info->item_names[i]))
            has_librarys = true;
        else
            return true;
    }
    return has_librarys && !has_doubtful;
}

/* libckpt's Trainer attaches its state as files, and may go on from a stock Trainer's folders. */
static bool resumes_under_trainer(const ckpt_checkpoint_info *info)
{
    bool has_optimizer = false, has_state = false;
    for (uint32_t i = 0; i < info->file_count; i++) {
        if (info->file_roles[i] != CKPT_ITEM_TRAINING)
            continue;
        has_optimizer |= strcmp(info->file_names[i], "optimizer.pt") == 0;
        has_state |= strcmp(info->file_names[i], TRAINER_STATE_NAME) == 0;
    }
    return has_optimizer && has_state;
}

struct candidate plan_candidate(const struct scan *scan, size_t position)
{
    const ckpt_checkpoint *checkpoint = scan->at[position];
    const ckpt_checkpoint_info *info = &checkpoint->info;
    bool foreign = checkpoint_is_foreign(checkpoint);
    const struct foreign_training *theirs = &checkpoint->training;
    bool training_item = has_role(info->item_roles, info->item_count, CKPT_ITEM_TRAINING);
    bool training_file = has_role(info->file_roles, info->file_count, CKPT_ITEM_TRAINING);
    return (struct candidate){
        .step = info->step,
        .time = info->time,
        .pinned = info->pinned,
        .has_weights = foreign ? theirs->strippable : has_model_in_weights(info),
        .has_training = foreign ? theirs->any : training_item || training_file,
        .has_training_item =
            foreign ? theirs->resumable : training_item || resumes_under_trainer(info),
        .foreign = foreign,
        .by_trainer = info->layout == CKPT_LAYOUT_TRAINER,
        .beaten = scan->best_is_certain,
        .held = scan->notes_problem != NULL,
        .unusable = why_unusable(checkpoint),
        .metric_count = info->metric_count,
        .metric_names = info->metric_names,
        .metric_values = info->metric_values,
    };
}

struct candidate *plan_candidates(const struct scan *scan)
{
    struct candidate *candidates = mem_zeroed(scan->count, sizeof *candidates);
    for (size_t i = 0; candidates && i < scan->count; i++)
        candidates[i] = plan_candidate(scan, i);
    return candidates;
}

static uint64_t strippable_bytes(const ckpt_checkpoint *checkpoint)
{
    return checkpoint_is_foreign(checkpoint)
               ? checkpoint->training.strippable_bytes
               : manifest_bytes(&checkpoint->manifest, CKPT_ITEM_TRAINING);
}

static ckpt_verdict verdict_on(const ckpt_checkpoint *checkpoint, const struct decision *decision)
{
    ckpt_verdict verdict = {sizeof verdict, decision->action, checkpoint,
                            .reason = decision->reason};
    if (decision->action == CKPT_ACTION_DROP)
        verdict.bytes_freed = checkpoint->info.bytes;
    else if (decision->action == CKPT_ACTION_STRIP)
        verdict.bytes_freed = strippable_bytes(checkpoint);
    return verdict;
}

static ckpt_status add_verdicts(ckpt_plan *plan, const struct candidate *candidates,
                                ckpt_error *err)
{
    const ckpt_policy *policy = plan->policy;
    size_t count = plan->count = plan->scan.count;
    plan->verdicts = mem_zeroed(count, sizeof *plan->verdicts);
    if (!plan->verdicts)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        plan->verdicts[i] = verdict_on(plan->scan.at[i], &plan->decisions.at[i]);
    plan->best = policy->metric ? retention_best(candidates, count, policy->metric, policy->mode)
                                : RETENTION_NONE;
    return CKPT_OK;
}

ckpt_status plan_set_verdicts(ckpt_plan *plan, const ckpt_policy *policy,
                              const struct candidate *candidates, struct decisions *decisions,
                              ckpt_error *err)
{
    mem_free(plan->verdicts);
    plan->verdicts = NULL;
    decisions_clear(&plan->decisions);
    plan->decisions = *decisions;
    *decisions = (struct decisions){0};
    if (!plan->policy)
        TRY(rules_merge(policy, NULL, &plan->policy, err));
    return add_verdicts(plan, candidates, err);
}

bool plan_deletes_anything(const ckpt_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->verdicts[i].action != CKPT_ACTION_KEEP)
            return true;
    return false;
}

/* Sets the bytes of `surroundings` as if the plan's checkpoints shared nothing. */
static ckpt_status measure_run(const ckpt_plan *plan, struct surroundings *surroundings,
                               ckpt_error *err)
{
    ckpt_usage usage = {0};
    struct shares in_run = {0}, *shares = surroundings->shares;
    ckpt_status status = usage_survey(surroundings->run, &usage, &in_run, err);
    if (status == CKPT_OK)
        status = sharing_find(plan, &in_run, shares, err);
    shares_clear(&in_run);
    TRY(status);
    surroundings->rewound_bytes = usage.rewound_bytes;
    surroundings->other_bytes = usage.bytes + shares_surplus(shares);
    for (size_t i = 0; plan->rewound && i < shares->count; i++) {
        size_t holder = shares->at[i].holder;
        if (holder >= plan->scan.count && holder != SIZE_MAX)
            share_apply(&shares->at[i], plan->rewound->verdicts[holder - plan->scan.count].action);
    }
    return CKPT_OK;
}

/* A manifest goes with its checkpoint. Files that it does not list are moved aside, and stay. */
static ckpt_status measure(const ckpt_plan *plan, struct candidate *candidates,
                           struct surroundings *surroundings, ckpt_error *err)
{
    TRY(measure_run(plan, surroundings, err));
    uint64_t *other_bytes = &surroundings->other_bytes;
    for (size_t i = 0; plan->rewound && i < plan->rewound->count; i++)
        *other_bytes -= min_u64(*other_bytes, plan->rewound->verdicts[i].bytes_freed);
    for (size_t i = 0; i < plan->scan.count; i++) {
        const ckpt_checkpoint *checkpoint = plan->scan.at[i];
        struct path path;
        struct os_info manifest = {0};
        TRY(path_join(&path, checkpoint->info.path, MANIFEST_NAME, err));
        if (!candidates[i].unusable && !candidates[i].foreign && checkpoint->info.local)
            TRY(os_lstat(path.text, &manifest, err));
        candidates[i].bytes = checkpoint->info.bytes + manifest.size;
        candidates[i].training_bytes = strippable_bytes(checkpoint);
        if (checkpoint->info.local)
            *other_bytes -= min_u64(*other_bytes, candidates[i].bytes);
    }
    return CKPT_OK;
}

/* A budget holds for each tier by itself, and the store is the one that comes to have them all. */
static void measure_for_store(const ckpt_plan *plan, struct candidate *candidates)
{
    for (size_t i = 0; i < plan->scan.count; i++) {
        candidates[i].bytes = plan->scan.at[i]->info.bytes;
        candidates[i].training_bytes = strippable_bytes(plan->scan.at[i]);
    }
}

static ckpt_status decide(ckpt_plan *plan, const ckpt_run *run, struct candidate *candidates,
                          const struct former *former, ckpt_error *err)
{
    struct shares shares = {0};
    struct surroundings surroundings = {.run = run_name(run),
                                        .shares = &shares,
                                        .former = former->at,
                                        .former_count = former->count};
    ckpt_status status = CKPT_OK;
    if (plan->scan.of_tiers && run->settings.remote)
        measure_for_store(plan, candidates);
    else if (plan->policy->max_bytes)
        status = measure(plan, candidates, &surroundings, err);
    struct decisions decisions;
    if (status == CKPT_OK)
        status = retention_decide(plan->policy, candidates, plan->scan.count, &surroundings,
                                  &decisions, err);
    shares_clear(&shares);
    TRY(status);
    TRY(plan_set_verdicts(plan, plan->policy, candidates, &decisions, err));
    return plan_deletes_anything(plan) ? links_keep_targets(&plan, 1, NULL, err) : CKPT_OK;
}

/* What a plan is made for. */
struct purpose {
    const ckpt_policy *policy;
    struct former former;
    const struct scan *earlier; /* only a save has one, which may be empty */
    bool of_tiers;
};

static ckpt_status decide_for(ckpt_plan *plan, const ckpt_run *run, const struct purpose *purpose,
                              ckpt_error *err)
{
    struct candidate *candidates = plan_candidates(&plan->scan);
    if (!candidates)
        return error_no_memory(err);
    for (size_t i = 0; purpose->earlier && i < plan->scan.count; i++)
        if (checkpoint_is_foreign(plan->scan.at[i]))
            candidates[i].unusable = "from another tool";
    ckpt_status status = decide(plan, run, candidates, &purpose->former, err);
    mem_free(candidates);
    return status;
}

ckpt_status plan_decide_again(ckpt_plan *plan, const ckpt_run *run, ckpt_error *err)
{
    return decide_for(plan, run, &(struct purpose){.former = plan->former}, err);
}

static ckpt_status make(ckpt_run *run, const struct purpose *purpose, ckpt_plan **plan,
                        ckpt_error *err)
{
    *plan = mem_zeroed(1, sizeof **plan);
    if (!*plan)
        return error_no_memory(err);
    ckpt_status status = rules_merge(purpose->policy, NULL, &(*plan)->policy, err);
    if (status == CKPT_OK)
        status = purpose->of_tiers ? run_scan_tiers(run, SCAN_ALL, &(*plan)->scan, err)
                                   : run_rescan(run, purpose->earlier, &(*plan)->scan, err);
    if (status == CKPT_OK)
        status = decide_for(*plan, run, purpose, err);
    if (status != CKPT_OK) {
        ckpt_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

void plan_log_warnings(const ckpt_plan *plan, const ckpt_plan *earlier, const struct io *io)
{
    const struct strings *warnings = &plan->decisions.warnings;
    for (size_t i = 0; i < warnings->count; i++)
        if (!earlier || !strings_contain(&earlier->decisions.warnings, warnings->at[i]))
            io_log(io, CKPT_LOG_WARNING, "%s", warnings->at[i]);
    if (plan->scan.notes_problem)
        io_log(io, CKPT_LOG_WARNING, "%s", plan->scan.notes_problem);
}

void plan_log_notice(const ckpt_plan *plan, const ckpt_plan *earlier, enum notice_kind kind,
                     const struct io *io)
{
    const struct notice *now = &plan->decisions.notices[kind];
    const struct notice *then = earlier ? &earlier->decisions.notices[kind] : NULL;
    if (now->message && !(then && then->message && then->step == now->step))
        io_log(io, CKPT_LOG_WARNING, "%s", now->message);
}

ckpt_status plan_make(ckpt_run *run, const ckpt_policy *policy, bool with_former, ckpt_plan **plan,
                      ckpt_error *err)
{
    struct purpose purpose = {.policy = policy};
    *plan = NULL;
    if (with_former)
        TRY(former_load(run, policy, &purpose.former, err));
    ckpt_status status = make(run, &purpose, plan, err);
    if (status == CKPT_OK)
        (*plan)->former = purpose.former;
    else
        former_clear(&purpose.former);
    return status;
}

ckpt_status plan_make_for_tiers(ckpt_run *run, const ckpt_policy *policy, ckpt_plan **plan,
                                ckpt_error *err)
{
    return make(run, &(struct purpose){.policy = policy, .of_tiers = true}, plan, err);
}

static bool reads_the_same(const ckpt_checkpoint *checkpoint)
{
    ckpt_checkpoint *now = NULL;
    bool same = checkpoint_read_again(checkpoint, &now, NULL) == CKPT_OK &&
                now->info.condition == CKPT_OK &&
                json_equal(now->manifest.original, checkpoint->manifest.original);
    ckpt_checkpoint_free(now);
    return same;
}

/* Whether those that lose something, and those that displace them, are as `earlier` had them. */
static bool deletions_still_hold(const ckpt_plan *plan, const struct scan *earlier)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct decision *decision = &plan->decisions.at[i];
        const ckpt_checkpoint *checkpoint = plan->scan.at[i];
        if ((decision->action != CKPT_ACTION_KEEP || decision->displaces) &&
            scan_find(earlier, checkpoint->info.step) == checkpoint && !reads_the_same(checkpoint))
            return false;
    }
    return true;
}

ckpt_status plan_make_own(ckpt_run *run, const ckpt_plan *earlier, ckpt_plan **plan,
                          ckpt_error *err)
{
    static const struct scan nothing;
    struct purpose purpose = {.policy = run->policy,
                              .earlier = earlier ? &earlier->scan : &nothing};
    *plan = NULL;
    TRY(former_load(run, run->policy, &purpose.former, err));
    ckpt_status status = make(run, &purpose, plan, err);
    if (status == CKPT_OK && plan_deletes_anything(*plan) &&
        !deletions_still_hold(*plan, purpose.earlier)) {
        ckpt_plan_free(*plan);
        purpose.earlier = &nothing;
        status = make(run, &purpose, plan, err);
    }
    former_clear(&purpose.former);
    return status;
}

ckpt_status plan_list(ckpt_run *run, bool quiet, ckpt_plan **plan, ckpt_error *err)
{
    struct io io = io_start(&run->options);
    ckpt_error problem = ERROR_INIT;
    ckpt_policy *policy;
    struct purpose purpose = {.of_tiers = true};
    ckpt_status status = plan_policy(run, NULL, &policy, &problem);
    if (status == CKPT_OK)
        status = former_load(run, policy, &purpose.former, &problem);
    if (status == CKPT_OK && run->tier)
        status = run->tier->calls->former(run, policy, &purpose.former, &problem);
    /* Invalid: the stored policy is sound, and the caller's direction contradicts it. */
    if (status == CKPT_NO_MEMORY || status == CKPT_INVALID ||
        (status != CKPT_OK && run->settings.remote)) {
        former_clear(&purpose.former);
        ckpt_policy_free(policy);
        return error_copy(err, &problem);
    }
    if (status != CKPT_OK)
        io_log(&io, CKPT_LOG_WARNING, "%s; every checkpoint is kept", problem.message);

    const ckpt_policy *ranks = policy ? policy : run->policy;
    ckpt_policy keep_all = {.size = sizeof keep_all, .mode = ranks->mode, .metric = ranks->metric};
    purpose.policy = status == CKPT_OK ? policy : &keep_all;
    status = make(run, &purpose, plan, err);
    if (status == CKPT_OK && !quiet)
        plan_log_warnings(*plan, NULL, &io);
    former_clear(&purpose.former);
    ckpt_policy_free(policy);
    return status;
}

ckpt_status ckpt_run_list(ckpt_run *run, ckpt_plan **plan, ckpt_error *err)
{
    REQUIRE(plan);
    *plan = NULL;
    REQUIRE(run);
    job_await_latest(run);
    TRY(plan_list(run, false, plan, err));
    ckpt_status status = sharing_correct_sizes(run, *plan, err);
    if (status != CKPT_OK) {
        ckpt_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

void ckpt_plan_free(ckpt_plan *plan)
{
    if (!plan)
        return;
    ckpt_plan_free(plan->rewound);
    mem_free(plan->verdicts);
    decisions_clear(&plan->decisions);
    ckpt_policy_free(plan->policy);
    former_clear(&plan->former);
    scan_clear(&plan->scan);
    mem_free(plan);
}

uint64_t ckpt_plan_count(const ckpt_plan *plan)
{
    return plan ? plan->count + (plan->rewound ? plan->rewound->count : 0) : 0;
}

const ckpt_verdict *ckpt_plan_at(const ckpt_plan *plan, uint64_t index)
{
    if (plan && plan->rewound && index >= plan->count) {
        index -= plan->count;
        plan = plan->rewound;
    }
    return plan && index < plan->count ? &plan->verdicts[index] : NULL;
}

const ckpt_policy *ckpt_plan_policy(const ckpt_plan *plan)
{
    return plan ? plan->policy : NULL;
}

const ckpt_verdict *ckpt_plan_best(const ckpt_plan *plan)
{
    return plan ? ckpt_plan_at(plan, plan->best) : NULL;
}
