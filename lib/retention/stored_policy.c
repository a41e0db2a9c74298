/* Policies on disk: the one that a run stores, and which policy is therefore in force. */
#include <string.h>

#include "base/alloc.h"
#include "base/path.h"
#include "io/plain.h"
#include "os/folder.h"
#include "policy/rules.h"
#include "retention/former.h"
#include "retention/plan.h"
#include "retention/policy_file.h"

#define STORED_POLICY RUN_PRIVATE "/policy.json"

ckpt_status plan_stored_policy(const ckpt_run *run, ckpt_policy **stored, ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, run->path, STORED_POLICY, err));
    ckpt_status status = policy_file_load_stored(path.text, stored, err);
    return status == CKPT_NOT_FOUND ? rules_merge(NULL, NULL, stored, err) : status;
}

/* A folder that has only resumed from its store has none. */
static bool has_policy_file(const ckpt_run *run)
{
    struct path path;
    struct os_info info;
    return path_join(&path, run->path, STORED_POLICY, NULL) != CKPT_OK ||
           os_lstat(path.text, &info, NULL) != CKPT_OK || info.kind != OS_ABSENT;
}

/* The store's is the later one, since a trainer puts it there first. */
static ckpt_status load_stored(const ckpt_run *run, ckpt_policy **stored, ckpt_error *err)
{
    *stored = NULL;
    if (run->settings.remote || (run->tier && !has_policy_file(run)))
        TRY(run->tier->calls->policy(run, stored, err));
    return *stored ? CKPT_OK : plan_stored_policy(run, stored, err);
}

ckpt_status plan_choose_policy(const ckpt_run *run, const ckpt_policy *stored, ckpt_policy **chosen,
                               ckpt_error *err)
{
    const ckpt_policy *own = run->policy;
    if (rules_can_delete(own))
        return rules_merge(own, NULL, chosen, err);
    if (!own->metric)
        return rules_merge(stored, NULL, chosen, err);
    ckpt_status status = rules_rank_by(stored, own->metric, own->mode, chosen, err);
    if (status != CKPT_OK)
        return error_prepend(err, status, "%s/" STORED_POLICY ": ", run->path);
    return CKPT_OK;
}

ckpt_status plan_policy(ckpt_run *run, const ckpt_policy *overrides, ckpt_policy **policy,
                        ckpt_error *err)
{
    ckpt_policy *stored = NULL, *chosen = NULL;
    *policy = NULL;
    ckpt_status status = load_stored(run, &stored, err);
    if (status == CKPT_OK)
        status = plan_choose_policy(run, stored, &chosen, err);
    if (status == CKPT_OK)
        status = rules_merge(chosen, overrides, policy, err);
    ckpt_policy_free(chosen);
    ckpt_policy_free(stored);
    return status;
}

ckpt_status plan_use_stored_metric(ckpt_run *run, ckpt_error *err)
{
    ckpt_policy *stored = NULL, *named = NULL;
    /* One that cannot be read is reported by whatever would delete. */
    ckpt_status status = load_stored(run, &stored, err);
    if (status != CKPT_OK)
        return status == CKPT_NO_MEMORY || run->settings.remote ? status : CKPT_OK;
    ckpt_policy change = {
        .size = sizeof change, .mode = run->policy->mode, .metric = stored->metric};
    status = rules_merge(run->policy, &change, &named, err);
    ckpt_policy_free(stored);
    TRY(status);
    ckpt_policy_free(run->policy);
    run->settings.policy = run->policy = named;
    return CKPT_OK;
}

static ckpt_status store_if_changed(const ckpt_run *run, const ckpt_policy *stored,
                                    const ckpt_policy *chosen, const char *scratch,
                                    const struct io *io, ckpt_error *err)
{
    struct path path;
    char *before = NULL, *after = NULL;
    TRY(path_join(&path, run->path, STORED_POLICY, err));
    ckpt_status status = rules_to_text(stored, &before, err);
    if (status == CKPT_OK)
        status = rules_to_text(chosen, &after, err);
    if (status == CKPT_OK && strcmp(before, after) != 0)
        status = plain_replace(path.text, scratch, after, strlen(after), io, err);
    mem_free(after);
    mem_free(before);
    return status;
}

ckpt_status plan_store_policy(ckpt_run *run, int64_t step, const char *scratch, const struct io *io,
                              ckpt_error *err)
{
    if (!rules_can_delete(run->policy) && !run->policy->metric)
        return CKPT_OK;
    ckpt_policy *stored = NULL, *chosen = NULL;
    ckpt_status status = plan_stored_policy(run, &stored, err);
    if (status == CKPT_OK)
        status = plan_choose_policy(run, stored, &chosen, err);
    if (status == CKPT_OK)
        status = former_store(run, stored, chosen, step, scratch, io, err);
    if (status == CKPT_OK)
        status = store_if_changed(run, stored, chosen, scratch, io, err);
    ckpt_policy_free(chosen);
    ckpt_policy_free(stored);
    return status;
}
