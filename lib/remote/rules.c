/* The policy that a head holds, with its former rules. */
#include "remote/rules.h"

#include <string.h>

#include "base/alloc.h"
#include "format/json/json.h"
#include "retention/plan.h"

static ckpt_status from_json(const json_t *json, const char *url, ckpt_policy **policy,
                             ckpt_error *err)
{
    struct path name;
    char *text;
    *policy = NULL;
    TRY(path_format(&name, err, "the policy in %s/" RUN_PRIVATE "/" HEAD_NAME, url));
    TRY(json_to_text(json, JSON_COMPACT, &text, err));
    ckpt_status status = rules_parse(text, strlen(text), name.text, policy, err);
    mem_free(text);
    return status == CKPT_INVALID ? error_reclassify(err, CKPT_DAMAGED) : status;
}

static ckpt_status to_json(const ckpt_policy *policy, json_t **json, ckpt_error *err)
{
    char *text;
    TRY(rules_to_text(policy, &text, err));
    ckpt_status status = json_parse_object(text, strlen(text), "a policy", CKPT_INVALID, json, err);
    mem_free(text);
    return status;
}

ckpt_status head_rules_policy(const struct head *head, const char *url, ckpt_policy **policy,
                              ckpt_error *err)
{
    return head->policy ? from_json(head->policy, url, policy, err)
                        : rules_merge(NULL, NULL, policy, err);
}

ckpt_status head_rules_add_former(const struct head *head, const char *url, const ckpt_policy *now,
                                  struct former *former, ckpt_error *err)
{
    for (size_t i = 0; i < json_array_size(head->former); i++) {
        const json_t *json = json_array_get(head->former, i);
        ckpt_policy *earlier;
        TRY(from_json(json_object_get(json, "rules"), url, &earlier, err));
        ckpt_status status = former_add(former, earlier, now,
                                        json_integer_value(json_object_get(json, "before")), err);
        ckpt_policy_free(earlier);
        TRY(status);
    }
    return CKPT_OK;
}

ckpt_status head_rules_read(const struct head *head, const char *url, struct head_rules *rules,
                            ckpt_error *err)
{
    TRY(head_rules_policy(head, url, &rules->policy, err));
    return head_rules_add_former(head, url, rules->policy, &rules->former, err);
}

void head_rules_clear(struct head_rules *rules)
{
    ckpt_policy_free(rules->policy);
    former_clear(&rules->former);
    rules->policy = NULL;
}

static ckpt_status append_former(struct head *head, const struct former *former, ckpt_error *err)
{
    for (size_t i = 0; i < former->count; i++) {
        json_t *rules = NULL;
        TRY(to_json(former->at[i].rules, &rules, err));
        json_t *json =
            json_pack("{s:I, s:O}", "before", (json_int_t)former->at[i].before, "rules", rules);
        json_decref(rules);
        if (!head->former)
            head->former = json_array();
        if (json_array_append_new(head->former, json) != 0)
            return error_no_memory(err);
    }
    return CKPT_OK;
}

static ckpt_status put_policy(struct head *head, const ckpt_policy *policy, ckpt_error *err)
{
    json_t *json = NULL;
    if (!rules_can_delete(policy) && !policy->metric)
        return CKPT_OK;
    TRY(to_json(policy, &json, err));
    json_decref(head->policy);
    head->policy = json;
    return CKPT_OK;
}

ckpt_status head_rules_adopt(struct head *head, ckpt_run *folder, ckpt_error *err)
{
    if (head->policy)
        return CKPT_OK;
    struct head_rules rules = {0};
    ckpt_status status = plan_stored_policy(folder, &rules.policy, err);
    if (status == CKPT_OK)
        status = former_load(folder, rules.policy, &rules.former, err);
    if (status == CKPT_OK)
        status = put_policy(head, rules.policy, err);
    if (status == CKPT_OK)
        status = append_former(head, &rules.former, err);
    head_rules_clear(&rules);
    return status;
}

ckpt_status head_rules_set(struct head *head, const char *url, const ckpt_policy *policy,
                           int64_t step, ckpt_error *err)
{
    struct head_rules earlier = {0};
    ckpt_status status = head_rules_policy(head, url, &earlier.policy, err);
    if (status == CKPT_OK)
        status = former_add(&earlier.former, earlier.policy, policy, step, err);
    if (status == CKPT_OK)
        status = append_former(head, &earlier.former, err);
    head_rules_clear(&earlier);
    return status == CKPT_OK ? put_policy(head, policy, err) : status;
}
