/* A restore: giving every name an outcome, and only then filling the targets. */
#include "base/alloc.h"
#include "base/sized.h"
#include "file/reader.h"
#include "tensor/dict.h"

#define OUTCOMES CKPT_UNEXPECTED

struct ckpt_report {
    ckpt_dict *tensors[OUTCOMES];
};

struct restore {
    const ckpt_reader *reader;
    const ckpt_dict *targets;
    bool strict;
    ckpt_report *report;
    ckpt_dict *wanted; /* the targets that the reader must have */
    size_t *twin;
    bool *filled; /* by the position that `twin` gives: that memory is stored under some name */
};

const ckpt_dict *ckpt_report_tensors(const ckpt_report *report, int32_t outcome)
{
    return report && outcome >= 1 && outcome <= OUTCOMES ? report->tensors[outcome - 1] : NULL;
}

void ckpt_report_free(ckpt_report *report)
{
    for (size_t i = 0; report && i < OUTCOMES; i++)
        ckpt_dict_free(report->tensors[i]);
    mem_free(report);
}

static ckpt_status note(ckpt_report *report, int32_t outcome, const ckpt_tensor *tensor,
                        ckpt_error *err)
{
    ckpt_tensor bare = {.name = tensor->name,
                        .dtype = tensor->dtype,
                        .rank = tensor->rank,
                        .shape = tensor->shape,
                        .bytes = tensor->bytes};
    return dict_append(report->tensors[outcome - 1], &bare, err);
}

static uint64_t count_of(const ckpt_report *report, int32_t outcome)
{
    return ckpt_dict_count(ckpt_report_tensors(report, outcome));
}

static ckpt_status allocate(struct restore *job, ckpt_error *err)
{
    size_t count = ckpt_dict_count(job->targets);
    job->report = mem_zeroed(1, sizeof *job->report);
    job->wanted = ckpt_dict_new();
    job->twin = mem_zeroed(count, sizeof *job->twin);
    job->filled = mem_zeroed(count, sizeof *job->filled);
    if (!job->report || !job->wanted || !job->twin || !job->filled)
        return error_no_memory(err);
    for (size_t i = 0; i < OUTCOMES; i++)
        if (!(job->report->tensors[i] = ckpt_dict_new()))
            return error_no_memory(err);
    return dict_reserve(job->wanted, count, err);
}

static ckpt_status judge_targets(struct restore *job, const ckpt_dict *stored, ckpt_error *err)
{
    size_t count = ckpt_dict_count(job->targets);
    TRY(dict_find_twins(job->targets, job->twin, err));
    for (size_t i = 0; i < count; i++)
        if (ckpt_dict_find(stored, ckpt_dict_at(job->targets, i)->name))
            job->filled[job->twin[i]] = true;
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *target = ckpt_dict_at(job->targets, i);
        bool loaded = job->filled[job->twin[i]];
        TRY(note(job->report, loaded ? CKPT_LOADED : CKPT_MISSING, target, err));
        if (loaded ? ckpt_dict_find(stored, target->name) != NULL : job->strict)
            TRY(dict_append(job->wanted, target, err));
    }
    return CKPT_OK;
}

static ckpt_status judge_stored(struct restore *job, const ckpt_dict *stored, ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(stored); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(stored, i);
        if (!ckpt_dict_find(job->targets, tensor->name))
            TRY(note(job->report, CKPT_UNEXPECTED, tensor, err));
    }
    return CKPT_OK;
}

static ckpt_status restore(struct restore *job, ckpt_error *err)
{
    const ckpt_dict *stored = ckpt_reader_contents(job->reader);
    TRY(allocate(job, err));
    TRY(judge_targets(job, stored, err));
    TRY(judge_stored(job, stored, err));
    bool strays = count_of(job->report, CKPT_MISSING) || count_of(job->report, CKPT_UNEXPECTED);
    if (job->strict && strays)
        TRY(reader_check(job->reader, job->wanted, true, err));
    if (ckpt_dict_count(stored) && !count_of(job->report, CKPT_LOADED))
        return error_set(
            err, CKPT_MISMATCH,
            "%s: nothing would be loaded, as no target has a stored name such as \"%s\"",
            reader_path(job->reader), ckpt_dict_at(stored, 0)->name);
    return ckpt_reader_read(job->reader, job->wanted, err);
}

ckpt_status ckpt_reader_restore(const ckpt_reader *reader, const ckpt_dict *targets,
                                const ckpt_restore_rules *rules, ckpt_report **report,
                                ckpt_error *err)
{
    if (report)
        *report = NULL;
    REQUIRE(reader);
    REQUIRE(targets);
    ckpt_restore_rules ours;
    TRY(SIZED_READ(ckpt_restore_rules, &ours, rules, err));
    TRY(sized_check_flags(ours.flags, CKPT_RESTORE_PARTIAL, "ckpt_restore_rules", err));

    struct restore job = {
        .reader = reader, .targets = targets, .strict = !(ours.flags & CKPT_RESTORE_PARTIAL)};
    ckpt_status status = restore(&job, err);
    ckpt_dict_free(job.wanted);
    mem_free(job.twin);
    mem_free(job.filled);
    if (report && (status == CKPT_OK || status == CKPT_MISMATCH))
        *report = job.report;
    else
        ckpt_report_free(job.report);
    return status;
}
