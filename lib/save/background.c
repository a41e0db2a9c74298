/* A run's one background save: taking its snapshot, and starting it after the one before. */
#include "os/monitor.h"
#include "run/cadence.h"
#include "run/job.h"
#include "save/follow.h"
#include "save/save.h"
#include "save/snapshot.h"
#include "state/metrics.h"

/* Inside the monitor. `taken` stays false if another thread's job has got in first. */
static ckpt_status try_turn(ckpt_job *job, ckpt_job **before, bool *taken, ckpt_error *err)
{
    ckpt_job *last = job->run->job;
    if (job_is_pending(last) && !job_can_be_awaited(last))
        return error_set(err, CKPT_INVALID,
                         "a callback cannot start a background save while another is pending");
    if (job_is_pending(last) || (last && last->lines && !job_is_inherited(last)))
        return CKPT_OK;
    TRY(job_report_failure(last, err));
    *before = last;
    *taken = true;
    job->run->job = job_retain(job);
    return CKPT_OK;
}

/* Makes `job` the run's own, once the one before it has ended. */
static ckpt_status take_turn(ckpt_job *job, ckpt_error *err)
{
    ckpt_job *before = NULL;
    for (bool taken = false; !taken;) {
        job_await_latest(job->run);
        os_monitor_enter();
        ckpt_status status = try_turn(job, &before, &taken, err);
        os_monitor_leave();
        TRY(status);
    }
    job->buffer = job_retire(before);
    return CKPT_OK;
}

/* Without one, the worker would exchange on the channel that the caller goes on to use. */
static bool has_own_channel(const ckpt_run *run)
{
    return run->background.ranks != 0;
}

static void *work(void *argument)
{
    ckpt_job *job = argument;
    job_await_copies(job);
    struct io io = job_io(job);
    struct group *group = has_own_channel(job->run) ? &job->run->background : &job->run->group;
    ckpt_status status =
        save_write(job->run, group, job->step, job->snapshot, job->flags, &io, &job->result);
    cadence_end_save(job->run, status == CKPT_OK, job->cadence_before);
    if (status == CKPT_OK && job->run->rank_0_exports) {
        /* A skipped save has not said yet that it is done with the caller's tensors. */
        io.options.progress(job, io.done, io.done);
        follow_save(job->run, group, job->step, &io);
    }
    job_end(job, status);
    return NULL;
}

static void launch(ckpt_job *job)
{
    os_thread worker;
    os_monitor_enter(); /* so that the job cannot end before its thread is known */
    job->captured = !job->borrows && !job->pending.count;
    bool started = job->has_worker =
        has_own_channel(job->run) && os_thread_start(&worker, work, job);
    if (started)
        job->thread = worker;
    os_monitor_leave();
    if (!started) {
        work(job);
        job_await(job);
    }
}

static ckpt_status capture(ckpt_job *job, const ckpt_state *state, bool borrow, ckpt_error *err)
{
    ckpt_run *run = job->run;
    if (run->background.broken)
        return error_set(err, CKPT_IO, "its background channel failed earlier; open the run again");
    struct snapshot snapshot;
    ckpt_status status = snapshot_take(&snapshot, run, job->step, state,
                                       borrow || !has_own_channel(run), &job->buffer, err);
    job->snapshot = snapshot.state;
    job->borrows = snapshot.borrows;
    job->pending = snapshot.pending;
    TRY(status);
    job->check = borrow && (job->borrows || job->pending.count) ? state->check : NULL;
    job->check_context = state->check_context;
    job->snapshot->is_snapshot = true;
    return ckpt_state_set_check(job->snapshot, job_check, job, err);
}

static ckpt_status start(ckpt_job *job, const ckpt_state *state, uint32_t flags, ckpt_error *err)
{
    ckpt_run *run = job->run;
    ckpt_status status = state ? save_check(run, job->step, state, job->flags, err)
                               : error_set(err, CKPT_INVALID, "ckpt_run_start_save: state is NULL");
    if (status == CKPT_OK)
        status = take_turn(job, err);
    bool has_turn = status == CKPT_OK;
    uint32_t requests = run->requests;
    if (has_turn)
        status = capture(job, state, flags & CKPT_SAVE_NO_COPY, err);
    if (!job_is_inherited(job))
        status = save_enter(run, GROUP_START_SAVE, job->step, state, job->flags, status, err);
    else if (status == CKPT_OK) /* the fork has wiped the buffer */
        status = error_set(err, CKPT_INVALID, "a forked child cannot finish its parent's save");
    if (status != CKPT_OK) {
        if (!job_is_inherited(job))
            status = devices_wait(&job->pending, status, err);
        if (has_turn)
            job_end(job, CKPT_OK); /* this call reports the failure, so the job has none */
        return status;
    }
    job->cadence_before = cadence_begin_save(run, job->step, requests);
    launch(job);
    return CKPT_OK;
}

ckpt_status ckpt_run_start_save(ckpt_run *run, int64_t step, ckpt_state *state, uint32_t flags,
                                ckpt_job **job, ckpt_error *err)
{
    if (job)
        *job = NULL;
    REQUIRE(run);
    ckpt_error *failure = ERROR_OR_OWN(err);
    ckpt_job *made = job_new(run, step, flags & ~(uint32_t)CKPT_SAVE_NO_COPY);
    ckpt_status status = made ? start(made, state, flags, failure)
                              : save_enter(run, GROUP_START_SAVE, step, NULL, flags,
                                           error_no_memory(failure), failure);
    metrics_start_save(state, step, status);
    if (status == CKPT_OK && job)
        *job = made;
    else
        ckpt_job_free(made);
    return status;
}
