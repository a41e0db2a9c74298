/*
 * The public ways to save: in one call, or as begin, write and commit. A lone process is a group of
 * one. A function here that makes an exchange gives the same result on every rank.
 */
#include "save/save.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "io/walk.h"
#include "run/cadence.h"
#include "run/folder.h"
#include "run/job.h"
#include "save/adopt.h"
#include "save/commit.h"
#include "save/follow.h"
#include "save/previous.h"
#include "save/rank_files.h"
#include "save/unchanged.h"
#include "state/metrics.h"
#include "state/pulse.h"
#include "state/replicas.h"

#define SAVE_FLAGS (CKPT_SAVE_SKIP | CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND)

/* Stands, beside the run's own flags, for having a background channel. */
#define HAS_SECOND_CHANNEL (1U << 31)

struct ckpt_staging {
    ckpt_run *run;
    uint32_t flags;
    uint32_t requests; /* of the run, when the save began */
    struct stage stage;
    char *path; /* what the caller was given, which outlasts the folder */
    bool commit_tried;
};

static ckpt_staging staging_for(ckpt_run *run, struct group *group, int64_t step, uint32_t flags)
{
    return (ckpt_staging){
        .run = run,
        .flags = flags,
        .requests = run->requests,
        .stage = {.workplace = run_workplace(run),
                  .manifest = {.step = step, .ranks = group->ranks},
                  .group = group,
                  .incremental = run->settings.flags & CKPT_RUN_INCREMENTAL},
    };
}

static ckpt_status check_request(const ckpt_run *run, int64_t step, uint32_t flags, ckpt_error *err)
{
    if (flags & CKPT_SAVE_NO_COPY)
        return error_set(err, CKPT_INVALID, "only a background save takes CKPT_SAVE_NO_COPY");
    if (flags & (CKPT_SAVE_SKIP - 1)) /* the bits below are left to ckpt_option_flag */
        return error_set(err, CKPT_INVALID,
                         "a save takes CKPT_SAVE_ flags; those of ckpt_options go in "
                         "ckpt_run_options.io when the run is opened");
    TRY(sized_check_flags(flags, SAVE_FLAGS, "ckpt_save_flag", err));
    if ((flags & CKPT_SAVE_SKIP) && (flags & CKPT_SAVE_OVERWRITE))
        return error_set(err, CKPT_INVALID, "choose skip or overwrite, not both");
    if (run->prefix)
        return error_set(err, CKPT_INVALID, "%s was opened with a prefix, and cannot be saved into",
                         run->path);
    if (step < 0)
        return error_set(err, CKPT_INVALID, "cannot save step %" PRId64 ": a step is 0 or more",
                         step);
    return CKPT_OK;
}

static ckpt_status open_folder(struct stage *stage, const struct io *io, ckpt_error *err)
{
    TRY(run_folder_create(stage->workplace.folder, io, err));
    workdir_reap(&stage->workplace, io); /* first, since this save may need the space */
    return workdir_open(&stage->work, &stage->workplace, err);
}

static ckpt_status nothing_to_save(ckpt_error *err)
{
    return error_set(err, CKPT_INVALID, "there is nothing to save: add an item or attach a file");
}

static ckpt_status publish(ckpt_staging *staging, const ckpt_state *state, struct io *io,
                           ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    if (stage->manifest.entry_count == 0)
        return nothing_to_save(err);
    stage_resolve_averages(stage);
    TRY(rank_files_check(stage, state, err));
    unchanged_warn(staging->run, stage, io);
    TRY(stage_sync(stage, io, err));
    return commit_publish(staging->run, stage, staging->flags, io, err);
}

/* It may take long: for many ranks' headers, the run's lock, or an upload. */
static ckpt_status publish_on_rank_0(ckpt_staging *staging, const ckpt_state *state, struct io *io,
                                     ckpt_error *err)
{
    struct group *group = staging->stage.group;
    struct pulse pulse;
    pulse_prepare(&pulse, group, io);
    ckpt_status status = group->rank == 0 ? publish(staging, state, io, err) : CKPT_OK;
    return pulse_agree(&pulse, status, NULL, err);
}

static ckpt_status fill_stage(ckpt_staging *staging, const ckpt_state *state, struct io *io,
                              ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    ckpt_checkpoint *previous = NULL;
    if (stage->incremental && stage->group->rank == 0)
        TRY(previous_find(staging->run, stage->manifest.step, &previous, err));
    stage->previous = previous;
    ckpt_status status = stage_write(stage, state, io, err);
    if (status == CKPT_OK && state->is_snapshot)
        status = state->check(state->check_context, err);
    if (status == CKPT_OK && previous)
        status = previous_share_written(staging->run, stage, io, err);
    stage->previous = NULL;
    ckpt_checkpoint_free(previous);
    return status;
}

/* `status` is this rank's alone. */
static ckpt_status write_and_publish(ckpt_staging *staging, const ckpt_state *state,
                                     ckpt_status status, struct io *io, ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    bool leads = stage->group->rank == 0;
    ckpt_options options = io->options;
    if (staging->run->is_cache) /* its upload makes it durable, and then reads it from memory */
        io->options.flags |= CKPT_NO_SYNC;
    if (status == CKPT_OK)
        status = fill_stage(staging, state, io, err);
    status = rank_files_collect(stage, state, status, io, err);
    if (status == CKPT_OK)
        status = publish_on_rank_0(staging, state, io, err);
    io->options = options;
    TRY(status);
    /* Deleting large files takes a while, so it holds up neither the lock nor the other ranks. */
    workdir_close(&stage->work);
    if (leads)
        workdir_reap(&stage->workplace, io);
    return CKPT_OK;
}

/* After a failed allgather, there is no telling whether the others still write into the folder. */
static void keep_if_broken(struct stage *stage)
{
    stage->work.keep_contents |= stage->group->broken;
}

static ckpt_status expect_bytes(const struct stage *stage, const ckpt_state *state, struct io *io,
                                ckpt_error *err)
{
    uint64_t bytes;
    TRY(stage_measure(stage, state, io, &bytes, err));
    io_expect(io, bytes);
    return CKPT_OK;
}

/* Ends an attempt to commit, whatever came of it. */
static ckpt_status end_commit(ckpt_staging *staging, ckpt_state *state, ckpt_status status)
{
    if (status == CKPT_OK)
        cadence_reset(staging->run, staging->stage.manifest.step, staging->requests);
    if (!staging->commit_tried)
        metrics_end_save(state, staging->stage.manifest.step, status);
    staging->commit_tried = true;
    keep_if_broken(&staging->stage);
    manifest_clear(&staging->stage.manifest);
    return status;
}

ckpt_status save_check(const ckpt_run *run, int64_t step, const ckpt_state *state, uint32_t flags,
                       ckpt_error *err)
{
    if (run->group.rank == 0 && state->item_count == 0 && state->file_count == 0)
        return nothing_to_save(err);
    return check_request(run, step, flags, err);
}

ckpt_status save_enter(ckpt_run *run, enum group_call_kind kind, int64_t step,
                       const ckpt_state *state, uint32_t flags, ckpt_status status, ckpt_error *err)
{
    struct group_call call = {.kind = kind,
                              .step = step,
                              .flags = flags,
                              .io_flags = run->options.flags & (CKPT_COMPRESS | CKPT_NO_SYNC),
                              .state = state};
    if (kind == GROUP_START_SAVE && run->members.background_context)
        call.io_flags |= HAS_SECOND_CHANNEL;
    if (run->settings.remote)
        call.io_flags |= GROUP_HAS_STORE;
    TRY(group_enter(&run->group, status, &call, err));
    struct io io = io_start(&run->options);
    return replicas_compare(&run->group, state, &io, err);
}

/* What rank 0 tells the others before they write. The run may have another path on each machine. */
struct folder_message {
    bool skip;
    bool exports;
    char folder[62];
};

static ckpt_status share_folder(ckpt_staging *staging, ckpt_status status,
                                struct folder_message *message, ckpt_error *err)
{
    message->exports = staging->run->follower != NULL;
    TRY(group_broadcast(staging->stage.group, status, message, sizeof *message, err));
    staging->run->rank_0_exports = message->exports;
    return CKPT_OK;
}

/* A staged save has no `state` until its commit. */
static ckpt_status check_step(ckpt_staging *staging, const ckpt_state *state, bool *skip,
                              const struct io *io, ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    if (stage->group->rank > 0)
        return CKPT_OK;
    if (state)
        TRY(stage_describe(stage, state, staging->run->last_step, err));
    return commit_check(staging->run, &stage->manifest, staging->flags, skip, io, err);
}

static ckpt_status open_on_rank_0(struct stage *stage, struct folder_message *message,
                                  const struct io *io, ckpt_error *err)
{
    if (stage->group->rank > 0)
        return CKPT_OK;
    TRY(open_folder(stage, io, err));
    snprintf(message->folder, sizeof message->folder, "%s", path_name(stage->work.path));
    return CKPT_OK;
}

static ckpt_status join_on_other_ranks(struct stage *stage, const struct folder_message *message,
                                       ckpt_error *err)
{
    return stage->group->rank > 0 ? rank_files_join(stage, message->folder, err) : CKPT_OK;
}

static ckpt_status prepare_new(ckpt_staging *staging, const ckpt_state *state,
                               struct folder_message *message, struct io *io, ckpt_error *err)
{
    TRY(check_step(staging, state, &message->skip, io, err));
    if (message->skip)
        return CKPT_OK;
    TRY(expect_bytes(&staging->stage, state, io, err));
    return open_on_rank_0(&staging->stage, message, io, err);
}

static ckpt_status write_new(ckpt_staging *staging, const ckpt_state *state, struct io *io,
                             ckpt_error *err)
{
    struct folder_message message = {0};
    ckpt_status status = prepare_new(staging, state, &message, io, err);
    TRY(share_folder(staging, status, &message, err));
    if (message.skip)
        return CKPT_OK;
    return write_and_publish(staging, state, join_on_other_ranks(&staging->stage, &message, err),
                             io, err);
}

ckpt_status save_write(ckpt_run *run, struct group *group, int64_t step, const ckpt_state *state,
                       uint32_t flags, struct io *io, ckpt_error *err)
{
    ckpt_staging staging = staging_for(run, group, step, flags);
    ckpt_status status = write_new(&staging, state, io, err);
    keep_if_broken(&staging.stage);
    workdir_close(&staging.stage.work);
    manifest_clear(&staging.stage.manifest);
    return status;
}

static ckpt_status get_ready(ckpt_run *run, int64_t step, const ckpt_state *state, uint32_t flags,
                             ckpt_error *err)
{
    if (!state)
        return error_set(err, CKPT_INVALID, "ckpt_run_save: state is NULL");
    TRY(save_check(run, step, state, flags, err));
    return job_wait_latest(run, err);
}

static ckpt_status save(ckpt_run *run, int64_t step, const ckpt_state *state, uint32_t flags,
                        ckpt_error *err)
{
    ckpt_status status = get_ready(run, step, state, flags, err);
    TRY(save_enter(run, GROUP_SAVE, step, state, flags, status, err));
    uint32_t requests = run->requests;
    struct io io = io_start(&run->options);
    TRY(save_write(run, &run->group, step, state, flags, &io, err));
    cadence_reset(run, step, requests);
    follow_save(run, &run->group, step, &io);
    return CKPT_OK;
}

ckpt_status ckpt_run_save(ckpt_run *run, int64_t step, ckpt_state *state, uint32_t flags,
                          ckpt_error *err)
{
    REQUIRE(run);
    ckpt_status status = save(run, step, state, flags, ERROR_OR_OWN(err));
    metrics_end_save(state, step, status);
    return status;
}

static ckpt_status open_for_caller(ckpt_staging *staging, ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    struct io io = io_start(&staging->run->options);
    struct folder_message message = {0};
    /* For a skip the caller needs a folder all the same, and the commit looks again. */
    ckpt_status status = check_step(staging, NULL, &message.skip, &io, err);
    if (status == CKPT_OK)
        status = open_on_rank_0(stage, &message, &io, err);
    TRY(share_folder(staging, status, &message, err));
    status = join_on_other_ranks(stage, &message, err);
    if (status == CKPT_OK && !(staging->path = mem_string(stage->work.path)))
        status = error_no_memory(err);
    return group_agree(stage->group, status, err);
}

static ckpt_status begin(ckpt_staging *staging, ckpt_run *run, int64_t step, uint32_t flags,
                         ckpt_error *err)
{
    ckpt_status status = check_request(run, step, flags, err);
    if (status == CKPT_OK)
        status = job_wait_latest(run, err);
    TRY(save_enter(run, GROUP_BEGIN, step, NULL, flags, status, err));
    *staging = staging_for(run, &run->group, step, flags);
    status = open_for_caller(staging, err);
    /* Until the ranks exchange again in the commit, any of them may be writing. */
    staging->stage.work.keep_contents = status == CKPT_OK && run->group.ranks > 1;
    keep_if_broken(&staging->stage);
    return status;
}

ckpt_status ckpt_run_begin(ckpt_run *run, int64_t step, uint32_t flags, ckpt_staging **staging,
                           ckpt_error *err)
{
    if (staging)
        *staging = NULL;
    REQUIRE(run);
    ckpt_error *failure = ERROR_OR_OWN(err);
    ckpt_staging *made = staging ? mem_zeroed(1, sizeof *made) : NULL;
    if (!made) {
        ckpt_status status =
            staging ? error_no_memory(failure)
                    : error_set(failure, CKPT_INVALID, "ckpt_run_begin: staging is NULL");
        return save_enter(run, GROUP_BEGIN, step, NULL, flags, status, failure);
    }
    ckpt_status status = begin(made, run, step, flags, failure);
    if (status == CKPT_OK)
        *staging = made;
    else
        ckpt_staging_free(made);
    return status;
}

const char *ckpt_staging_path(const ckpt_staging *staging)
{
    return staging ? staging->path : NULL;
}

static ckpt_status prepare_staged(ckpt_staging *staging, const ckpt_state *state, bool *skip,
                                  struct io *io, ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    TRY(check_step(staging, state, skip, io, err));
    if (*skip)
        return CKPT_OK;
    TRY(expect_bytes(stage, state, io, err));
    if (stage->group->rank > 0)
        return CKPT_OK;
    TRY(adopt_staged(stage, state, io, err));
    /* What another machine still had in its cache reached the server only when we read it. */
    return stage->group->ranks > 1 && io_is_durable(io) ? walk_sync(stage->work.path, err)
                                                        : CKPT_OK;
}

static ckpt_status commit_staged(ckpt_staging *staging, const ckpt_state *state, ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    ckpt_status status = CKPT_OK;
    if (staging->commit_tried)
        status =
            error_set(err, CKPT_INVALID, "a staging can be committed only once; begin another");
    else if (!workdir_is_ours(&stage->work)) /* a child has no lock on it, and is no rank */
        return error_set(err, CKPT_INVALID, "%s must be committed by the process that began it",
                         staging->path);
    else
        job_await_latest(staging->run);
    TRY(save_enter(staging->run, GROUP_COMMIT, stage->manifest.step, state, staging->flags, status,
                   err));
    stage->work.keep_contents = false;
    bool skip = false;
    struct io io = io_start(&staging->run->options);
    struct pulse pulse;
    pulse_prepare(&pulse, stage->group, &io);
    status = prepare_staged(staging, state, &skip, &io, err);
    /* No rank writes its items before rank 0 has listed the callers' files. */
    TRY(pulse_agree(&pulse, status, &skip, err));
    if (!skip)
        TRY(write_and_publish(staging, state, CKPT_OK, &io, err));
    follow_save(staging->run, stage->group, stage->manifest.step, &io);
    return CKPT_OK;
}

ckpt_status ckpt_staging_commit(ckpt_staging *staging, ckpt_state *state, ckpt_error *err)
{
    REQUIRE(staging);
    static const ckpt_state empty;
    return end_commit(staging, state,
                      commit_staged(staging, state ? state : &empty, ERROR_OR_OWN(err)));
}

void ckpt_staging_free(ckpt_staging *staging)
{
    if (!staging)
        return;
    workdir_close(&staging->stage.work);
    mem_free(staging->path);
    mem_free(staging);
}
