/* Checking a restore's rules, and applying them to the stored names. */
#include "transform/match.h"

#include "base/alloc.h"
#include "base/sized.h"
#include "read/catalog.h"
#include "tensor/dict.h"
#include "transform/nearest.h"
#include "transform/rename.h"

#define KNOWN_FLAGS (CKPT_RESTORE_PARTIAL | CKPT_RESTORE_NO_CAST | CKPT_RESTORE_SHRINK)

/* Each warning looks through every name. */
#define MAX_WARNINGS 8

static const char *const rule_words[RULE_KINDS] = {"skip", "only", "rename", "resize", "remap"};

static ckpt_status add_pattern(struct match *match, enum rule rule, const char *text,
                               const void *value, ckpt_error *err)
{
    if (!text || !*text)
        return error_set(err, CKPT_INVALID, "%s: a pattern is empty; \"*\" matches every name",
                         rule_words[rule]);
    if (!text_is_valid(text))
        return error_set(err, CKPT_INVALID, "%s: a pattern is not UTF-8", rule_words[rule]);
    return patterns_add(&match->patterns[rule], text, value, err);
}

static ckpt_status add_list(struct match *match, enum rule rule, const char *const *list,
                            ckpt_error *err)
{
    for (; list && *list; list++)
        TRY(add_pattern(match, rule, *list, NULL, err));
    return CKPT_OK;
}

/* A list that runs in a circle ends at the pattern that comes twice. */
static ckpt_status add_remaps(struct match *match, ckpt_error *err)
{
    ckpt_remap ours = {0};
    for (const ckpt_remap *remap = match->rules.remap; remap; remap = ours.next) {
        TRY(SIZED_READ(ckpt_remap, &ours, remap, err));
        TRY(sized_check_flags(ours.flags, 0, "ckpt_remap", err));
        if (ours.pattern && patterns_find(&match->patterns[RULE_REMAP], ours.pattern))
            return error_set(err, CKPT_INVALID, "remap: \"%s\" is given twice", ours.pattern);
        TRY(add_pattern(match, RULE_REMAP, ours.pattern, remap, err));
        if (ours.count && !ours.rows)
            return error_set(err, CKPT_INVALID, "remap: the rows of \"%s\" are NULL", ours.pattern);
    }
    return CKPT_OK;
}

static ckpt_status compile(struct match *match, const ckpt_restore_rules *theirs, ckpt_error *err)
{
    ckpt_restore_rules *rules = &match->rules;
    TRY(SIZED_READ(ckpt_restore_rules, rules, theirs, err));
    TRY(sized_check_flags(rules->flags, KNOWN_FLAGS, "ckpt_restore_rules", err));
    if (!match->targets && ((rules->resize && *rules->resize) || rules->remap ||
                            (rules->base_prefix && *rules->base_prefix)))
        return error_set(err, CKPT_INVALID,
                         "resize, remap and base_prefix need a model to restore into; without "
                         "one, use skip, only and rename");
    TRY(add_list(match, RULE_SKIP, rules->skip, err));
    TRY(add_list(match, RULE_ONLY, rules->only, err));
    TRY(add_list(match, RULE_RESIZE, rules->resize, err));
    TRY(add_remaps(match, err));
    return rename_compile(&match->patterns[RULE_RENAME], rules->rename, err);
}

ckpt_status match_choose(struct match *match, const char *name, enum choice *choice,
                         ckpt_error *err)
{
    struct hit skip = patterns_match(&match->patterns[RULE_SKIP], name);
    struct hit only = patterns_match(&match->patterns[RULE_ONLY], name);
    int order = hit_compare(&only, &skip);
    if (order == 0 && skip.pattern && only.pattern)
        return error_set(err, CKPT_INVALID,
                         "skip \"%s\" and only \"%s\" match \"%s\" equally well; make one more "
                         "specific",
                         skip.pattern->text, only.pattern->text, name);
    if (order == 0 && match->patterns[RULE_ONLY].count)
        *choice = CHOICE_UNLISTED;
    else
        *choice = order < 0 ? CHOICE_SKIPPED : CHOICE_KEPT;
    return CKPT_OK;
}

static ckpt_status keep_or_skip(struct match *match, size_t index, ckpt_error *err)
{
    const ckpt_dict *stored = match->stored;
    ckpt_tensor tensor = *ckpt_dict_at(stored, index);
    tensor.name = match->names.at[index];
    enum choice choice;
    TRY(match_choose(match, tensor.name, &choice, err));
    if (choice != CHOICE_KEPT)
        return ckpt_dict_find(match->targets, tensor.name)
                   ? CKPT_OK
                   : report_add(match->report, CKPT_OUTCOME_SKIPPED, &tensor, err);
    size_t earlier = dict_index(match->kept, tensor.name);
    if (earlier != DICT_ABSENT)
        return error_set(err, CKPT_MISMATCH,
                         "%s: \"%s\" and \"%s\" would both be called \"%s\"; rename one of them "
                         "to something else, which can then be skipped",
                         match->path, ckpt_dict_at(stored, match->origin[earlier])->name,
                         ckpt_dict_at(stored, index)->name, tensor.name);
    match->origin[ckpt_dict_count(match->kept)] = index;
    return dict_append(match->kept, &tensor, err);
}

ckpt_status match_begin_names(struct match *match, const char *path, const ckpt_dict *stored,
                              const ckpt_dict *targets, const ckpt_restore_rules *rules,
                              ckpt_error *err)
{
    match->path = path;
    match->stored = stored;
    match->targets = targets;
    TRY(compile(match, rules, err));
    match->report = report_new();
    match->kept = ckpt_dict_new();
    match->origin = mem_zeroed(ckpt_dict_count(stored), sizeof *match->origin);
    if (!match->report || !match->kept || !match->origin)
        return error_no_memory(err);
    TRY(rename_all(&match->patterns[RULE_RENAME], stored, &match->names, err));
    TRY(rename_by_base(match->rules.base_prefix, stored, targets, &match->names, err));
    for (size_t i = 0; i < match->names.count; i++)
        TRY(keep_or_skip(match, i, err));
    return CKPT_OK;
}

ckpt_status match_begin(struct match *match, const ckpt_reader *reader, const ckpt_dict *targets,
                        const ckpt_restore_rules *rules, ckpt_error *err)
{
    match->reader = reader;
    match->io = io_start(&reader->options);
    return match_begin_names(match, reader->path, reader->contents, targets, rules, err);
}

static void warn_unmatched(const struct match *match, enum rule rule, const char *pattern)
{
    struct nearest nearest = {.pattern = pattern};
    const ckpt_dict *seen = rule == RULE_RENAME ? match->stored : match->targets;
    for (size_t i = 0; i < ckpt_dict_count(seen); i++)
        nearest_consider(&nearest, ckpt_dict_at(seen, i)->name);
    for (size_t i = 0; rule <= RULE_ONLY && i < match->names.count; i++)
        nearest_consider(&nearest, match->names.at[i]);
    bool renamed = rule != RULE_RENAME && match->patterns[RULE_RENAME].count;
    io_log(&match->io, CKPT_LOG_WARNING, "%s: %s \"%s\" matches nothing%s%s%s%s", match->path,
           rule_words[rule], pattern, renamed ? " after the renames, which come first" : "",
           nearest.name ? "; the nearest name is \"" : "", nearest.name ? nearest.name : "",
           nearest.name ? "\"" : "");
}

ckpt_status match_report_unmatched(struct match *match, ckpt_error *err)
{
    struct strings *unmatched = &match->report->unmatched;
    for (enum rule rule = 0; rule < RULE_KINDS; rule++) {
        const struct patterns *set = &match->patterns[rule];
        for (size_t i = 0; i < set->count; i++) {
            if (set->at[i].used)
                continue;
            TRY(strings_add(unmatched, set->at[i].text, err));
            if (unmatched->count <= MAX_WARNINGS)
                warn_unmatched(match, rule, set->at[i].text);
        }
    }
    if (unmatched->count > MAX_WARNINGS)
        io_log(&match->io, CKPT_LOG_WARNING, "%s: in all, %zu patterns match nothing", match->path,
               unmatched->count);
    return CKPT_OK;
}

ckpt_status match_check_loaded(const struct match *match, ckpt_error *err)
{
    if (!match->names.count || report_count(match->report, CKPT_OUTCOME_LOADED))
        return CKPT_OK;
    error_fill(err, CKPT_MISMATCH, 0, "%s: nothing would be loaded", match->path);
    const ckpt_tensor *unexpected =
        ckpt_dict_at(ckpt_report_tensors(match->report, CKPT_OUTCOME_UNEXPECTED), 0);
    if (unexpected)
        error_append(err, CKPT_MISMATCH,
                     ", as no target has a stored name such as \"%s\"; use rename",
                     unexpected->name);
    else
        error_append(err, CKPT_MISMATCH, ", as skip and only leave out every name, such as \"%s\"",
                     match->names.at[0]);
    if (match->report->unmatched.count)
        error_append(err, CKPT_MISMATCH, " (the pattern \"%s\" matches nothing)",
                     match->report->unmatched.at[0]);
    return CKPT_MISMATCH;
}

ckpt_status match_stored(struct match *match, const ckpt_reader *reader,
                         const ckpt_restore_rules *rules, ckpt_error *err)
{
    TRY(match_begin(match, reader, NULL, rules, err));
    for (size_t i = 0; i < ckpt_dict_count(match->kept); i++)
        TRY(report_add(match->report, CKPT_OUTCOME_LOADED, ckpt_dict_at(match->kept, i), err));
    TRY(match_report_unmatched(match, err));
    return match_check_loaded(match, err);
}

ckpt_status match_finish(struct match *match, ckpt_status status, ckpt_report **report)
{
    if (report && match->report && (status == CKPT_OK || status == CKPT_MISMATCH)) {
        match->report->table = report_tabulate(match->report);
        *report = match->report;
    } else {
        ckpt_report_free(match->report);
    }
    ckpt_dict_free(match->kept);
    mem_free(match->origin);
    for (size_t i = 0; i < RULE_KINDS; i++)
        patterns_clear(&match->patterns[i]);
    strings_clear(&match->names);
    return status;
}
