/* A run's one background save: starting it after the one before, and waiting for it. */
#include "os/monitor.h"
#include "run/job.h"
#include "run/lock.h"
#include "save/save.h"
#include "state/state.h"

void run_settle(ckpt_run *run)
{
    os_monitor_enter();
    ckpt_job *job = job_retain(run->job);
    os_monitor_leave();
    if (job)
        job_settle(job);
    ckpt_job_free(job);
}

ckpt_status ckpt_run_wait(ckpt_run *run, ckpt_error *err)
{
    REQUIRE(run);
    run_settle(run);
    os_monitor_enter();
    ckpt_status status = job_tell_failure(run->job, err);
    os_monitor_leave();
    return status;
}

/* Joins the worker of a job, takes its buffer, and gives up one hold on it. */
static struct snapshot_buffer retire(ckpt_job *job)
{
    if (!job)
        return (struct snapshot_buffer){0};
    if (job->has_worker && !job_is_inherited(job))
        os_thread_join(job->thread);
    /* What a fork caught in the middle of a change is left alone. */
    struct snapshot_buffer buffer = job->done ? job->buffer : (struct snapshot_buffer){0};
    ckpt_job_free(job);
    return buffer;
}

void run_end_background(ckpt_run *run, const struct io *io)
{
    ckpt_error failure = ERROR_INIT;
    /* The join comes first: in a callback of another run, waiting returns before the end. */
    struct snapshot_buffer buffer = retire(job_retain(run->job));
    snapshot_buffer_clear(&buffer);
    if (ckpt_run_wait(run, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s", failure.message);
    ckpt_job_free(run->job);
}

bool run_put_off_free(ckpt_run *run)
{
    struct run_lock *lock = ckpt_job_is_done(run->job) ? NULL : run_lock_held_on(run->path);
    if (!lock)
        return false;
    /* The caller may free its tensors next, and the context of its log. */
    ckpt_job_wait_captured(run->job);
    os_monitor_enter();
    run->job->silent = true;
    os_monitor_leave();
    run->next_freed = lock->freed;
    lock->freed = run;
    return true;
}

/* Inside the monitor. `taken` stays false if another thread's job has got in first. */
static ckpt_status try_turn(ckpt_job *job, ckpt_job **before, bool *taken, ckpt_error *err)
{
    ckpt_job *last = job->run->job;
    if (job_is_pending(last) && !job_can_be_awaited(last))
        return error_set(err, CKPT_INVALID,
                         "a callback cannot start a background save while another is pending");
    if (job_is_pending(last) || (last && last->lines && !job_is_inherited(last)))
        return CKPT_OK;
    TRY(job_tell_failure(last, err));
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
        run_settle(job->run);
        os_monitor_enter();
        ckpt_status status = try_turn(job, &before, &taken, err);
        os_monitor_leave();
        TRY(status);
    }
    job->buffer = retire(before);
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
    struct io io = job_io(job);
    struct group *group = has_own_channel(job->run) ? &job->run->background : &job->run->group;
    ckpt_status status =
        save_write(job->run, group, job->step, job->snapshot.state, job->flags, &io, &job->result);
    run_note_end(job->run, status == CKPT_OK, job->cadence_before);
    job_end(job, status);
    return NULL;
}

static void launch(ckpt_job *job)
{
    pthread_t worker;
    os_monitor_enter(); /* so that the job cannot end before its thread is known */
    job->captured = !job->snapshot.borrows;
    bool started = job->has_worker =
        has_own_channel(job->run) && os_thread_start(&worker, work, job);
    if (started)
        job->thread = worker;
    os_monitor_leave();
    if (!started) {
        work(job);
        job_settle(job);
    }
}

static ckpt_status capture(ckpt_job *job, const ckpt_state *state, bool borrow, ckpt_error *err)
{
    ckpt_run *run = job->run;
    if (run->background.broken)
        return error_set(err, CKPT_IO, "its background channel failed earlier; open the run again");
    return snapshot_take(&job->snapshot, run, state, borrow || !has_own_channel(run), &job->buffer,
                         err);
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
        if (has_turn)
            job_end(job, CKPT_OK); /* this call reports the failure, so the job has none */
        return status;
    }
    job->cadence_before = run_note_start(run, job->step, requests);
    launch(job);
    return CKPT_OK;
}

ckpt_status ckpt_run_start_save(ckpt_run *run, int64_t step, ckpt_state *state, uint32_t flags,
                                ckpt_job **job, ckpt_error *err)
{
    if (job)
        *job = NULL;
    REQUIRE(run);
    ckpt_error *told = ERROR_OR_OWN(err);
    ckpt_job *made = job_new(run, step, flags & ~(uint32_t)CKPT_SAVE_NO_COPY);
    ckpt_status status =
        made ? start(made, state, flags, told)
             : save_enter(run, GROUP_START_SAVE, step, NULL, flags, error_no_memory(told), told);
    if (state)
        state_forget_metrics(state);
    if (status == CKPT_OK && job)
        *job = made;
    else
        ckpt_job_free(made);
    return status;
}
