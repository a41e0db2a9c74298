/* A background save as its waiters see it: how far it is, what it logged, and how it ended. */
#include "run/job.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "io/wait.h"
#include "io/watch.h"
#include "os/monitor.h"
#include "run/lock.h"

struct held_line {
    struct held_line *next;
    int32_t level;
    char text[];
};

ckpt_job *job_new(ckpt_run *run, int64_t step, uint32_t flags)
{
    ckpt_job *job = mem_alloc(sizeof *job);
    if (job)
        *job = (ckpt_job){.references = 1,
                          .process = os_process_id(),
                          .options = run->options,
                          .run = run,
                          .step = step,
                          .flags = flags,
                          .check_result = ERROR_INIT,
                          .result = ERROR_INIT,
                          .thread = os_thread_self()};
    return job;
}

ckpt_job *job_retain(ckpt_job *job)
{
    if (job)
        atomic_fetch_add(&job->references, 1);
    return job;
}

/* Logs the lines, which are newest first, from the oldest on, and frees them. */
static void release_lines(struct held_line *lines, const ckpt_options *options)
{
    struct held_line *oldest = NULL;
    for (struct held_line *next; lines; lines = next) {
        next = lines->next;
        lines->next = oldest;
        oldest = lines;
    }
    for (struct held_line *next; oldest; oldest = next) {
        next = oldest->next;
        if (options)
            options->log(options->context, oldest->level, oldest->text);
        mem_free(oldest);
    }
}

void ckpt_job_free(ckpt_job *job)
{
    if (!job || atomic_fetch_sub(&job->references, 1) > 1)
        return;
    release_lines(job->lines, NULL);
    mem_free(job);
}

bool job_is_inherited(const ckpt_job *job)
{
    return job->process != os_process_id();
}

bool job_is_pending(const ckpt_job *job)
{
    return job && !job->done && !job_is_inherited(job);
}

bool job_can_be_awaited(const ckpt_job *job)
{
    return !os_thread_is_self(job->thread) && !run_lock_is_held_by_thread();
}

ckpt_status job_report_failure(ckpt_job *job, ckpt_error *err)
{
    if (!job || !job->done || job->result.status == CKPT_OK || job->reported ||
        job_is_inherited(job))
        return CKPT_OK;
    job->reported = true;
    return error_copy(err, &job->result);
}

static void hold_line(void *context, int32_t level, const char *text)
{
    ckpt_job *job = context;
    size_t size = strlen(text) + 1;
    struct held_line *line = mem_alloc(sizeof *line + size);
    if (!line)
        return;
    line->level = level;
    memcpy(line->text, text, size);
    os_monitor_enter();
    line->next = job->lines;
    job->lines = line;
    os_monitor_leave();
}

static void call_check(ckpt_job *job)
{
    ckpt_check_fn check = job->check;
    job->check = NULL;
    if (check)
        job->check_result.status = check(job->check_context, &job->check_result);
}

void job_await_copies(ckpt_job *job)
{
    if (!job->pending.count)
        return;
    job->check_result.status = devices_wait(&job->pending, CKPT_OK, &job->check_result);
    devices_clear(&job->pending);
    if (job->check_result.status != CKPT_OK)
        job->check = NULL;
    if (job->borrows)
        return;
    call_check(job);
    os_monitor_enter();
    job->captured = true;
    os_monitor_wake();
    os_monitor_leave();
}

ckpt_status job_check(void *job, ckpt_error *err)
{
    call_check(job);
    const ckpt_error *said = &((ckpt_job *)job)->check_result;
    if (said->status != CKPT_OK)
        error_fill(err, said->status, said->os_error, "%.*s", (int)sizeof said->message - 1,
                   said->message[0] ? said->message : "its tensors failed the state's check");
    return said->status;
}

/* It may wait for a store before it has read a tensor, so this tells nothing of those. */
static bool report_wait_for_store(ckpt_job *job, uint64_t done, uint64_t total)
{
    os_monitor_enter();
    job->stuck = true;
    job->bytes_done = done;
    job->bytes_total = total;
    bool cancelled = job->cancelled;
    os_monitor_wake();
    os_monitor_leave();
    return cancelled;
}

/* The last byte is counted before its file is synced, which can take most of a save's time. */
static int32_t watch_progress(void *context, uint64_t done, uint64_t total)
{
    ckpt_job *job = context;
    if (watch_is_asking())
        return report_wait_for_store(job, done, total);
    bool stuck = wait_is_stuck(); /* no lock is taken until all is written */
    if (done != total && !stuck)
        return 0;
    call_check(job); /* while the caller may not change anything yet */
    os_monitor_enter();
    job->captured = true;
    job->stuck = stuck;
    bool cancelled = stuck && job->cancelled;
    os_monitor_wake();
    os_monitor_leave();
    return cancelled;
}

struct io job_io(ckpt_job *job)
{
    struct io io = io_start(&job->options);
    io.options.log = job->options.log ? hold_line : NULL;
    io.options.progress = watch_progress;
    io.options.context = job;
    return io;
}

void job_end(ckpt_job *job, ckpt_status status)
{
    devices_clear(&job->pending);
    ckpt_state_free(job->snapshot);
    job->result.status = status;
    if (status != CKPT_OK)
        error_prepend(&job->result, status,
                      "the background save of step %" PRId64 " failed: ", job->step);
    os_monitor_enter();
    job->done = true;
    os_monitor_wake();
    os_monitor_leave();
}

/* Inside the monitor, which it leaves for the callbacks. */
static void pass_on_stuck(ckpt_job *job)
{
    const ckpt_options *options = &job->options;
    struct held_line *lines = job->lines;
    job->lines = NULL;
    job->stuck = false;
    uint64_t done = job->bytes_done, total = job->bytes_total;
    os_monitor_leave();
    release_lines(lines, options);
    bool cancelled = options->progress && options->progress(options->context, done, total);
    os_monitor_enter();
    job->cancelled |= cancelled;
}

void job_await(ckpt_job *job)
{
    struct held_line *lines = NULL;
    os_monitor_enter();
    while (job_is_pending(job) && job_can_be_awaited(job)) {
        if (job->stuck && !job->silent)
            pass_on_stuck(job);
        else
            os_monitor_sleep();
    }
    if (job->done && !job_is_inherited(job)) {
        lines = job->lines;
        job->lines = NULL;
    }
    const ckpt_options *options = job->silent ? NULL : &job->options;
    os_monitor_leave();
    release_lines(lines, options);
}

int32_t ckpt_job_is_done(const ckpt_job *job)
{
    os_monitor_enter();
    bool pending = job_is_pending(job);
    os_monitor_leave();
    return !pending;
}

void ckpt_job_wait_captured(const ckpt_job *job)
{
    os_monitor_enter();
    while (job_is_pending(job) && !job->captured)
        os_monitor_sleep();
    os_monitor_leave();
}

ckpt_status ckpt_job_wait(const ckpt_job *job, ckpt_error *err)
{
    REQUIRE(job);
    ckpt_job *shared = (ckpt_job *)job;
    job_await(shared);
    os_monitor_enter();
    bool done = shared->reported = job->done;
    os_monitor_leave();
    if (!done)
        return error_set(err, CKPT_INVALID, "cannot wait for the save of step %" PRId64 " in %s",
                         job->step, job_is_inherited(job) ? "a forked child" : "a callback");
    return job->result.status == CKPT_OK ? CKPT_OK : error_copy(err, &job->result);
}

void job_await_latest(ckpt_run *run)
{
    os_monitor_enter();
    ckpt_job *job = job_retain(run->job);
    os_monitor_leave();
    if (job)
        job_await(job);
    ckpt_job_free(job);
}

ckpt_status job_wait_latest(ckpt_run *run, ckpt_error *err)
{
    job_await_latest(run);
    os_monitor_enter();
    ckpt_status status = job_report_failure(run->job, err);
    os_monitor_leave();
    return status;
}

ckpt_status ckpt_run_wait(ckpt_run *run, ckpt_error *err)
{
    REQUIRE(run);
    TRY(job_wait_latest(run, err));
    return run->tier ? run->tier->calls->wait(run, err) : CKPT_OK;
}

struct snapshot_buffer job_retire(ckpt_job *job)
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

void job_retire_latest(ckpt_run *run, const struct io *io)
{
    ckpt_error failure = ERROR_INIT;
    job_await_latest(run); /* unlike the join, this can be cancelled */
    /* In a callback of another run, waiting returns before the end, and only the join does not. */
    struct snapshot_buffer buffer = job_retire(job_retain(run->job));
    snapshot_buffer_clear(&buffer);
    if (job_wait_latest(run, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s", failure.message);
    ckpt_job_free(run->job);
}

void job_detach(ckpt_job *job)
{
    ckpt_job_wait_captured(job);
    os_monitor_enter();
    job->silent = true;
    os_monitor_leave();
}
