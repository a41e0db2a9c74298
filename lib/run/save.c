/* The public ways to save: in one call, or as begin, write and commit. */
#include "run/save.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "run/adopt.h"
#include "run/commit.h"
#include "run/lock.h"
#include "run/state.h"

#define SAVE_FLAGS (CKPT_SAVE_SKIP | CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND)

struct ckpt_staging {
    ckpt_run *run;
    uint32_t flags;
    uint32_t requests; /* of the run, when the save began */
    struct stage stage;
    char *path; /* what the caller was given, which outlasts the folder */
    bool concluded;
};

static ckpt_staging staging_for(ckpt_run *run, int64_t step, uint32_t flags)
{
    return (ckpt_staging){
        .run = run,
        .flags = flags,
        .requests = run->requests,
        .stage = {.place = run_workplace(run), .manifest = {.step = step}},
    };
}

static ckpt_status check_request(const ckpt_run *run, int64_t step, uint32_t flags, ckpt_error *err)
{
    if (flags & CKPT_SAVE_NO_COPY)
        return error_set(err, CKPT_INVALID, "only a background save takes CKPT_SAVE_NO_COPY");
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
    TRY(run_prepare(stage->place.folder, io, err));
    workdir_reap(&stage->place, io); /* first, since this save may need the space */
    return workdir_open(&stage->work, &stage->place, err);
}

static ckpt_status nothing_to_save(ckpt_error *err)
{
    return error_set(err, CKPT_INVALID, "there is nothing to save: add an item or attach a file");
}

static ckpt_status write_and_publish(ckpt_staging *staging, const ckpt_state *state, struct io *io,
                                     ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    TRY(stage_write(stage, state, io, err));
    if (stage->manifest.entry_count == 0)
        return nothing_to_save(err);
    TRY(stage_sync(stage, io, err));
    TRY(commit_publish(staging->run, stage, staging->flags, io, err));
    /* Deleting large files takes a while, so it happens outside the lock. */
    workdir_close(&stage->work);
    workdir_reap(&stage->place, io);
    return CKPT_OK;
}

static ckpt_status announce(const struct stage *stage, const ckpt_state *state, struct io *io,
                            ckpt_error *err)
{
    uint64_t bytes;
    TRY(stage_measure(stage, state, io, &bytes, err));
    io_expect(io, bytes);
    return CKPT_OK;
}

/* Ends an attempt to commit, whatever came of it. */
static ckpt_status conclude(ckpt_staging *staging, ckpt_state *state, ckpt_status status)
{
    if (status == CKPT_OK)
        run_note_save(staging->run, staging->stage.manifest.step, staging->requests);
    staging->concluded = true;
    manifest_clear(&staging->stage.manifest);
    if (state)
        state_forget_metrics(state);
    return status;
}

ckpt_status save_check(const ckpt_run *run, int64_t step, const ckpt_state *state, uint32_t flags,
                       ckpt_error *err)
{
    if (state->item_count == 0 && state->file_count == 0)
        return nothing_to_save(err);
    return check_request(run, step, flags, err);
}

static ckpt_status write_new(ckpt_staging *staging, const ckpt_state *state, struct io *io,
                             ckpt_error *err)
{
    TRY(announce(&staging->stage, state, io, err));
    TRY(open_folder(&staging->stage, io, err));
    return write_and_publish(staging, state, io, err);
}

ckpt_status save_write(ckpt_run *run, int64_t step, const ckpt_state *state, uint32_t flags,
                       struct io *io, ckpt_error *err)
{
    bool skip = false;
    TRY(commit_check(run, step, flags, &skip, err));
    if (skip)
        return CKPT_OK;
    ckpt_staging staging = staging_for(run, step, flags);
    ckpt_status status = write_new(&staging, state, io, err);
    workdir_close(&staging.stage.work);
    manifest_clear(&staging.stage.manifest);
    return status;
}

static ckpt_status save(ckpt_run *run, int64_t step, const ckpt_state *state, uint32_t flags,
                        ckpt_error *err)
{
    TRY(save_check(run, step, state, flags, err));
    TRY(ckpt_run_wait(run, err));
    uint32_t requests = run->requests;
    struct io io = io_start(&run->options);
    TRY(save_write(run, step, state, flags, &io, err));
    run_note_save(run, step, requests);
    return CKPT_OK;
}

ckpt_status ckpt_run_save(ckpt_run *run, int64_t step, ckpt_state *state, uint32_t flags,
                          ckpt_error *err)
{
    REQUIRE(run);
    REQUIRE(state);
    ckpt_status status = save(run, step, state, flags, err);
    state_forget_metrics(state);
    return status;
}

static ckpt_status begin(ckpt_staging *staging, ckpt_run *run, int64_t step, uint32_t flags,
                         ckpt_error *err)
{
    TRY(check_request(run, step, flags, err));
    TRY(ckpt_run_wait(run, err));
    *staging = staging_for(run, step, flags);
    bool skip; /* the caller needs a folder all the same, and the commit looks again */
    TRY(commit_check(run, step, flags, &skip, err));
    struct io io = io_start(&run->options);
    TRY(open_folder(&staging->stage, &io, err));
    staging->path = mem_string(staging->stage.work.path);
    return staging->path ? CKPT_OK : error_no_memory(err);
}

ckpt_status ckpt_run_begin(ckpt_run *run, int64_t step, uint32_t flags, ckpt_staging **staging,
                           ckpt_error *err)
{
    REQUIRE(staging);
    *staging = NULL;
    REQUIRE(run);
    ckpt_staging *made = mem_zeroed(1, sizeof *made);
    if (!made)
        return error_no_memory(err);
    ckpt_status status = begin(made, run, step, flags, err);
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

static ckpt_status commit_staged(ckpt_staging *staging, const ckpt_state *state, ckpt_error *err)
{
    struct stage *stage = &staging->stage;
    if (staging->concluded)
        return error_set(err, CKPT_INVALID, "a staging can be committed only once; begin another");
    if (!workdir_is_ours(&stage->work)) /* without its lock, it could be reaped meanwhile */
        return error_set(err, CKPT_INVALID, "%s must be committed by the process that began it",
                         staging->path);
    run_settle(staging->run);
    bool skip = false;
    TRY(commit_check(staging->run, stage->manifest.step, staging->flags, &skip, err));
    if (skip)
        return CKPT_OK;
    struct io io = io_start(&staging->run->options);
    TRY(announce(stage, state, &io, err));
    TRY(adopt_staged(stage, state, &io, err));
    return write_and_publish(staging, state, &io, err);
}

ckpt_status ckpt_staging_commit(ckpt_staging *staging, ckpt_state *state, ckpt_error *err)
{
    REQUIRE(staging);
    static const ckpt_state empty;
    return conclude(staging, state, commit_staged(staging, state ? state : &empty, err));
}

void ckpt_staging_free(ckpt_staging *staging)
{
    if (!staging)
        return;
    workdir_close(&staging->stage.work);
    mem_free(staging->path);
    mem_free(staging);
}
