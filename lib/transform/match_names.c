/* Telling what a restore's rules make of two lists of names, without any tensors. */
#include "tensor/dict.h"
#include "transform/match.h"

struct receiver {
    ckpt_match_fn each;
    void *context;
};

static ckpt_status add_names(ckpt_dict *dict, const char *const *names, ckpt_error *err)
{
    if (!dict)
        return error_no_memory(err);
    for (; names && *names; names++)
        TRY(ckpt_dict_add(dict, *names, CKPT_U8, 1, (uint64_t[]){0}, NULL, err));
    return CKPT_OK;
}

static const char *stored_name(const struct match *match, size_t position)
{
    return ckpt_dict_at(match->stored, position)->name;
}

static ckpt_status report_targets(struct match *match, struct receiver to, ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(match->targets); i++) {
        const char *name = ckpt_dict_at(match->targets, i)->name;
        size_t kept = dict_index(match->kept, name);
        enum choice choice;
        TRY(match_choose(match, name, &choice, err));
        if (choice != CHOICE_KEPT)
            to.each(to.context, CKPT_OUTCOME_SKIPPED, name, NULL);
        else if (kept == DICT_ABSENT)
            to.each(to.context, CKPT_OUTCOME_MISSING, name, NULL);
        else
            to.each(to.context, CKPT_OUTCOME_LOADED, name, stored_name(match, match->origin[kept]));
    }
    return CKPT_OK;
}

static void report_others(const struct match *match, struct receiver to)
{
    for (size_t i = 0; i < match->names.count; i++) {
        const char *name = match->names.at[i];
        bool kept = ckpt_dict_find(match->kept, name) != NULL;
        if (!ckpt_dict_find(match->targets, name))
            to.each(to.context, kept ? CKPT_OUTCOME_UNEXPECTED : CKPT_OUTCOME_SKIPPED, name,
                    stored_name(match, i));
    }
}

ckpt_status ckpt_restore_rules_match(const ckpt_restore_rules *rules, const char *const *stored,
                                     const char *const *targets, ckpt_match_fn each, void *context,
                                     ckpt_error *err)
{
    struct match match = {0};
    struct receiver to = {each, context};
    ckpt_dict *stored_names = ckpt_dict_new(), *target_names = ckpt_dict_new();
    ckpt_status status = add_names(stored_names, stored, err);
    if (status == CKPT_OK)
        status = add_names(target_names, targets, err);
    if (status == CKPT_OK)
        status = match_begin_names(&match, "rename", stored_names, target_names, rules, err);
    if (status == CKPT_OK && each)
        status = report_targets(&match, to, err);
    if (status == CKPT_OK && each)
        report_others(&match, to);
    status = match_finish(&match, status, NULL);
    ckpt_dict_free(stored_names);
    ckpt_dict_free(target_names);
    return status;
}
