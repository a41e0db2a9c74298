/* A restore: giving every name an outcome, and only then filling the targets. */
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "read/overlaps.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "transform/assignment.h"
#include "transform/match.h"

/* What the rules say about one piece of memory, under any of its names. */
struct rule_result {
    const char *skipped_as; /* a name that is skipped, or NULL */
    bool kept;
};

/* Tied targets share the rule result and the assignment at the position that `tied_to` gives. */
struct restore {
    struct match match;
    bool has_values; /* or else the reader only lists its tensors */
    const ckpt_dict *targets;
    size_t count;
    size_t *tied_to;
    struct rule_result *rule_results;
    struct assignment *assignments;
};

/* Where the stored tensor with this new name is, or NULL if there is none or it is left out. */
static const struct location *find_stored(const struct match *match, const char *name)
{
    size_t index = dict_index(match->kept, name);
    return index == DICT_ABSENT ? NULL : &match->reader->locations[match->origin[index]];
}

static bool same_rows(const ckpt_remap *a, const ckpt_remap *b)
{
    return a->count == b->count &&
           (!a->count || memcmp(a->rows, b->rows, a->count * sizeof *a->rows) == 0);
}

static ckpt_status choose_remap(struct match *match, const char *name,
                                struct assignment *assignment, ckpt_error *err)
{
    struct hit hit = patterns_match(&match->patterns[RULE_REMAP], name);
    if (!hit.pattern)
        return CKPT_OK;
    ckpt_remap remap;
    TRY(SIZED_READ(ckpt_remap, &remap, hit.pattern->value, err));
    if (hit.equal || (assignment->remap.pattern && !same_rows(&assignment->remap, &remap)))
        return error_set(err, CKPT_INVALID,
                         "remap: \"%s\" and \"%s\" both apply to the memory of \"%s\"; keep one",
                         hit.equal ? hit.equal->text : assignment->remap.pattern, remap.pattern,
                         name);
    assignment->remap = remap;
    return CKPT_OK;
}

static ckpt_status apply_rules(struct restore *job, size_t index, ckpt_error *err)
{
    const ckpt_tensor *target = ckpt_dict_at(job->targets, index);
    struct rule_result *result = &job->rule_results[job->tied_to[index]];
    struct assignment *assignment = &job->assignments[job->tied_to[index]];
    enum choice choice;
    TRY(match_choose(&job->match, target->name, &choice, err));
    result->kept |= choice == CHOICE_KEPT;
    if (choice == CHOICE_SKIPPED)
        result->skipped_as = target->name;
    if (patterns_match(&job->match.patterns[RULE_RESIZE], target->name).pattern)
        assignment->may_resize = true;
    return choose_remap(&job->match, target->name, assignment, err);
}

static void choose_source(struct restore *job, size_t index)
{
    const ckpt_tensor *target = ckpt_dict_at(job->targets, index);
    const struct location *location = find_stored(&job->match, target->name);
    const char *skipped_as = job->rule_results[job->tied_to[index]].skipped_as;
    struct assignment *assignment = &job->assignments[job->tied_to[index]];
    if (location && skipped_as) {
        io_log(&job->match.io, CKPT_LOG_WARNING,
               "%s: \"%s\" is skipped too, as it is the same memory as \"%s\"",
               job->match.reader->path, target->name, skipped_as);
    } else if (location && !assignment->location) {
        assignment->location = location;
        assignment->target = target;
    }
}

static ckpt_status report_target(struct restore *job, size_t index, ckpt_error *err)
{
    ckpt_report *report = job->match.report;
    const ckpt_tensor *target = ckpt_dict_at(job->targets, index);
    const struct rule_result *result = &job->rule_results[job->tied_to[index]];
    const struct assignment *assignment = &job->assignments[job->tied_to[index]];
    if (result->skipped_as || !result->kept)
        return report_add(report, CKPT_OUTCOME_SKIPPED, target, err);
    if (!assignment->location)
        return report_add(report, CKPT_OUTCOME_MISSING, target, err);
    ckpt_tensor whole = tensor_whole(target);
    if (assignment->remap.pattern || !shape_equal(assignment->location->tensor, &whole))
        TRY(report_add(report, CKPT_OUTCOME_RESIZED, target, err));
    if (assignment->location->tensor->dtype != target->dtype)
        TRY(report_add(report, CKPT_OUTCOME_CAST, target, err));
    return report_add(report, CKPT_OUTCOME_LOADED, target, err);
}

/* Any other unused rule shows as a name or a shape that does not fit. An unused remap would not. */
static ckpt_status check_remaps_used(const struct match *match, ckpt_error *err)
{
    const struct patterns *remaps = &match->patterns[RULE_REMAP];
    for (size_t i = 0; i < remaps->count; i++)
        if (!remaps->at[i].used)
            return error_set(err, CKPT_MISMATCH,
                             "remap \"%s\" matches no tensor of the model, so rows would load in "
                             "their old order; correct it or leave it out",
                             remaps->at[i].text);
    return CKPT_OK;
}

static ckpt_status assign_outcomes(struct restore *job, ckpt_error *err)
{
    TRY(dict_find_tied(job->targets, job->tied_to, err));
    for (size_t i = 0; i < job->count; i++)
        TRY(apply_rules(job, i, err));
    for (size_t i = 0; i < job->count; i++)
        choose_source(job, i);
    for (size_t i = 0; i < job->count; i++)
        TRY(report_target(job, i, err));
    for (size_t i = 0; i < ckpt_dict_count(job->match.kept); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(job->match.kept, i);
        if (!ckpt_dict_find(job->targets, tensor->name))
            TRY(report_add(job->match.report, CKPT_OUTCOME_UNEXPECTED, tensor, err));
    }
    TRY(match_report_unmatched(&job->match, err));
    return check_remaps_used(&job->match, err);
}

static ckpt_status check_strict(const struct match *match, ckpt_error *err)
{
    if (match->rules.flags & CKPT_RESTORE_PARTIAL ||
        reader_check_names(
            match->reader, ckpt_report_tensors(match->report, CKPT_OUTCOME_UNEXPECTED),
            ckpt_report_tensors(match->report, CKPT_OUTCOME_MISSING), true, err) == CKPT_OK)
        return CKPT_OK;
    return error_append(err, CKPT_MISMATCH, "; use rename or skip, or turn strict off");
}

static ckpt_status check_tied(const struct match *match, const struct location *a,
                              const struct location *b, ckpt_error *err)
{
    ckpt_status status = reader_check_tied(match->reader, a, b, err);
    if (status == CKPT_MISMATCH)
        return error_append(err, status, " (choose it with only: a skip leaves out both)");
    return status;
}

static ckpt_status check_assignments(struct restore *job, ckpt_error *err)
{
    for (size_t i = 0; i < job->count; i++) {
        const struct location *own = find_stored(&job->match, ckpt_dict_at(job->targets, i)->name);
        struct assignment *assignment = &job->assignments[job->tied_to[i]];
        if (!own || !assignment->location)
            continue;
        if (own == assignment->location)
            TRY(assignment_prepare(assignment, job->match.rules.flags, err));
        else if (job->has_values)
            TRY(check_tied(&job->match, assignment->location, own, err));
    }
    return CKPT_OK;
}

static ckpt_status prepare(struct restore *job, const ckpt_reader *reader,
                           const ckpt_restore_rules *rules, ckpt_error *err)
{
    job->tied_to = mem_zeroed(job->count, sizeof *job->tied_to);
    job->rule_results = mem_zeroed(job->count, sizeof *job->rule_results);
    job->assignments = mem_zeroed(job->count, sizeof *job->assignments);
    if (!job->tied_to || !job->rule_results || !job->assignments)
        return error_no_memory(err);
    TRY(match_begin(&job->match, reader, job->targets, rules, err));
    TRY(assign_outcomes(job, err));
    TRY(check_strict(&job->match, err));
    TRY(match_check_loaded(&job->match, err));
    return check_assignments(job, err);
}

static ckpt_status finish(struct restore *job, ckpt_status status, ckpt_report **report)
{
    for (size_t i = 0; job->assignments && i < job->count; i++)
        assignment_clear(&job->assignments[i]);
    mem_free(job->assignments);
    mem_free(job->rule_results);
    mem_free(job->tied_to);
    return match_finish(&job->match, status, report);
}

static ckpt_status restore_watched(const ckpt_reader *reader, const ckpt_dict *targets,
                                   const ckpt_restore_rules *rules, ckpt_report **report,
                                   ckpt_error *err)
{
    struct overlap_item item = {.reader = reader, .targets = targets};
    ckpt_status status = overlaps_watch(&item, 1, err);
    struct restore job = {
        .has_values = true, .targets = item.targets, .count = ckpt_dict_count(targets)};
    if (status == CKPT_OK)
        status = prepare(&job, reader, rules, err);
    if (status == CKPT_OK)
        status = assignment_fill(job.assignments, job.count, &job.match.io, err);
    if (status == CKPT_OK)
        status = overlaps_check_filled(&item, 1, err);
    status = finish(&job, status, report);
    overlaps_clear(&item, 1);
    return status;
}

ckpt_status ckpt_restore_rules_check(const ckpt_restore_rules *rules, const char *source,
                                     const ckpt_dict *stored, const ckpt_dict *targets,
                                     const ckpt_options *options, ckpt_report **report,
                                     ckpt_error *err)
{
    if (report)
        *report = NULL;
    REQUIRE(source);
    REQUIRE(stored);
    REQUIRE(targets);
    struct stored_file file = {.path = source};
    ckpt_reader listing = {.path = (char *)source, .contents = (ckpt_dict *)stored};
    TRY(io_resolve(&listing.options, options, err));
    if (!(listing.locations = mem_zeroed(ckpt_dict_count(stored), sizeof *listing.locations)))
        return error_no_memory(err);
    for (size_t i = 0; i < ckpt_dict_count(stored); i++)
        listing.locations[i] = (struct location){.tensor = ckpt_dict_at(stored, i), .file = &file};
    struct restore job = {.targets = targets, .count = ckpt_dict_count(targets)};
    ckpt_status status = finish(&job, prepare(&job, &listing, rules, err), report);
    mem_free(listing.locations);
    return status;
}

ckpt_status ckpt_reader_restore(const ckpt_reader *reader, const ckpt_dict *targets,
                                const ckpt_restore_rules *rules, ckpt_report **report,
                                ckpt_error *err)
{
    if (report)
        *report = NULL;
    REQUIRE(reader);
    REQUIRE(targets);
    ckpt_reader *weights = NULL;
    TRY(ckpt_reader_open_weights(reader, targets, rules, &weights, err));
    ckpt_status status = restore_watched(weights ? weights : reader, targets, rules, report, err);
    ckpt_reader_free(weights);
    return status;
}
