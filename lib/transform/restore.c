/* A restore: giving every name an outcome, and only then filling the targets. */
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "transform/fit.h"
#include "transform/match.h"

/* What the rules say of one piece of memory, under any of its names. */
struct ruling {
    const char *skipped_as; /* a name that is skipped, or NULL */
    bool kept;
};

/* Tied targets share the ruling and the fit at the position that `twin` gives. */
struct restore {
    struct match match;
    const ckpt_dict *targets;
    size_t count;
    size_t *twin;
    struct ruling *rulings;
    struct fit *fits;
};

/* Where the stored tensor with this new name is, or NULL if there is none or it is left out. */
static const struct place *find_stored(const struct match *match, const char *name)
{
    size_t index = dict_index(match->kept, name);
    return index == DICT_ABSENT ? NULL : &match->reader->places[match->origin[index]];
}

static bool same_rows(const ckpt_remap *a, const ckpt_remap *b)
{
    return a->count == b->count &&
           (!a->count || memcmp(a->rows, b->rows, a->count * sizeof *a->rows) == 0);
}

static ckpt_status choose_remap(struct match *match, const char *name, struct fit *fit,
                                ckpt_error *err)
{
    struct hit hit = patterns_match(&match->patterns[RULE_REMAP], name);
    if (!hit.pattern)
        return CKPT_OK;
    ckpt_remap remap;
    TRY(SIZED_READ(ckpt_remap, &remap, hit.pattern->value, err));
    if (hit.rival || (fit->remap.pattern && !same_rows(&fit->remap, &remap)))
        return error_set(err, CKPT_INVALID,
                         "remap: \"%s\" and \"%s\" both apply to the memory of \"%s\"; keep one",
                         hit.rival ? hit.rival->text : fit->remap.pattern, remap.pattern, name);
    fit->remap = remap;
    return CKPT_OK;
}

static ckpt_status apply_rules(struct restore *job, size_t index, ckpt_error *err)
{
    const ckpt_tensor *target = ckpt_dict_at(job->targets, index);
    struct ruling *ruling = &job->rulings[job->twin[index]];
    struct fit *fit = &job->fits[job->twin[index]];
    enum choice choice;
    TRY(match_choose(&job->match, target->name, &choice, err));
    ruling->kept |= choice == CHOICE_KEPT;
    if (choice == CHOICE_SKIPPED)
        ruling->skipped_as = target->name;
    if (patterns_match(&job->match.patterns[RULE_RESIZE], target->name).pattern)
        fit->may_resize = true;
    return choose_remap(&job->match, target->name, fit, err);
}

static void choose_source(struct restore *job, size_t index)
{
    const ckpt_tensor *target = ckpt_dict_at(job->targets, index);
    const struct place *place = find_stored(&job->match, target->name);
    const char *skipped_as = job->rulings[job->twin[index]].skipped_as;
    struct fit *fit = &job->fits[job->twin[index]];
    if (place && skipped_as) {
        io_log(&job->match.io, CKPT_LOG_WARNING,
               "%s: \"%s\" is skipped too, as it is the same memory as \"%s\"",
               job->match.reader->path, target->name, skipped_as);
    } else if (place && !fit->place) {
        fit->place = place;
        fit->target = target;
    }
}

static ckpt_status note_target(struct restore *job, size_t index, ckpt_error *err)
{
    ckpt_report *report = job->match.report;
    const ckpt_tensor *target = ckpt_dict_at(job->targets, index);
    const struct ruling *ruling = &job->rulings[job->twin[index]];
    const struct fit *fit = &job->fits[job->twin[index]];
    if (ruling->skipped_as || !ruling->kept)
        return report_note(report, CKPT_OUTCOME_SKIPPED, target, err);
    if (!fit->place)
        return report_note(report, CKPT_OUTCOME_MISSING, target, err);
    ckpt_tensor whole = tensor_whole(target);
    if (fit->remap.pattern || !shape_equal(fit->place->tensor, &whole))
        TRY(report_note(report, CKPT_OUTCOME_RESIZED, target, err));
    if (fit->place->tensor->dtype != target->dtype)
        TRY(report_note(report, CKPT_OUTCOME_CAST, target, err));
    return report_note(report, CKPT_OUTCOME_LOADED, target, err);
}

/* Any other idle rule leaves a name or a shape that does not fit. This one leaves no sign. */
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

static ckpt_status judge_names(struct restore *job, ckpt_error *err)
{
    TRY(dict_find_twins(job->targets, job->twin, err));
    for (size_t i = 0; i < job->count; i++)
        TRY(apply_rules(job, i, err));
    for (size_t i = 0; i < job->count; i++)
        choose_source(job, i);
    for (size_t i = 0; i < job->count; i++)
        TRY(note_target(job, i, err));
    for (size_t i = 0; i < ckpt_dict_count(job->match.kept); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(job->match.kept, i);
        if (!ckpt_dict_find(job->targets, tensor->name))
            TRY(report_note(job->match.report, CKPT_OUTCOME_UNEXPECTED, tensor, err));
    }
    TRY(match_note_unmatched(&job->match, err));
    return check_remaps_used(&job->match, err);
}

static ckpt_status check_strays(const struct match *match, ckpt_error *err)
{
    if (match->rules.flags & CKPT_RESTORE_PARTIAL ||
        reader_check_names(
            match->reader, ckpt_report_tensors(match->report, CKPT_OUTCOME_UNEXPECTED),
            ckpt_report_tensors(match->report, CKPT_OUTCOME_MISSING), true, err) == CKPT_OK)
        return CKPT_OK;
    return error_append(err, CKPT_MISMATCH, "; use rename or skip, or turn strict off");
}

static ckpt_status check_twins(const struct match *match, const struct place *a,
                               const struct place *b, ckpt_error *err)
{
    ckpt_status status = reader_check_twins(match->reader, a, b, err);
    if (status == CKPT_MISMATCH)
        return error_append(err, status, " (choose it with only: a skip leaves out both)");
    return status;
}

static ckpt_status check_fits(struct restore *job, ckpt_error *err)
{
    for (size_t i = 0; i < job->count; i++) {
        const struct place *own = find_stored(&job->match, ckpt_dict_at(job->targets, i)->name);
        struct fit *fit = &job->fits[job->twin[i]];
        if (!own || !fit->place)
            continue;
        if (own == fit->place)
            TRY(fit_prepare(fit, job->match.rules.flags, err));
        else
            TRY(check_twins(&job->match, fit->place, own, err));
    }
    return CKPT_OK;
}

static ckpt_status restore(struct restore *job, const ckpt_reader *reader,
                           const ckpt_restore_rules *rules, ckpt_error *err)
{
    job->twin = mem_zeroed(job->count, sizeof *job->twin);
    job->rulings = mem_zeroed(job->count, sizeof *job->rulings);
    job->fits = mem_zeroed(job->count, sizeof *job->fits);
    if (!job->twin || !job->rulings || !job->fits)
        return error_no_memory(err);
    TRY(match_begin(&job->match, reader, job->targets, rules, err));
    TRY(judge_names(job, err));
    TRY(check_strays(&job->match, err));
    TRY(match_check_loaded(&job->match, err));
    TRY(check_fits(job, err));
    return fit_fill(job->fits, job->count, &job->match.io, err);
}

ckpt_status ckpt_reader_restore(const ckpt_reader *reader, const ckpt_dict *targets,
                                const ckpt_restore_rules *rules, ckpt_report **report,
                                ckpt_error *err)
{
    if (report)
        *report = NULL;
    REQUIRE(reader);
    REQUIRE(targets);
    struct restore job = {.targets = targets, .count = ckpt_dict_count(targets)};
    ckpt_status status = restore(&job, reader, rules, err);
    for (size_t i = 0; job.fits && i < job.count; i++)
        fit_clear(&job.fits[i]);
    mem_free(job.fits);
    mem_free(job.rulings);
    mem_free(job.twin);
    return match_finish(&job.match, status, report);
}
