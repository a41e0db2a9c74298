/* A background save as its waiters see it: how far it is, what it logged, and how it ended. */
#pragma once

#include "os/process.h"
#include "run/cadence.h"
#include "run/snapshot_buffer.h"
#include "tensor/devices.h"

struct ckpt_job {
    _Atomic size_t references;
    long process;
    ckpt_options options; /* the run's, for its log */

    /* These belong to the thread that starts the job, and then to the worker until `done`. */
    ckpt_run *run;
    int64_t step;
    uint32_t flags;
    ckpt_state *snapshot;
    bool borrows;                  /* some tensors of the snapshot are still the caller's */
    struct devices pending;        /* those that are still copying others into it */
    struct snapshot_buffer buffer; /* handed on from job to job */
    ckpt_check_fn check;           /* the caller's, until it has been called */
    void *check_context;
    ckpt_error check_result;
    struct cadence cadence_before;
    ckpt_error result;

    /* The monitor guards the rest. */
    os_thread thread; /* the one that is at work on it */
    bool has_worker;  /* `thread` is ours to join */
    bool captured;
    bool stuck; /* it waits for a lock or a store, and no waiter has passed on its last report */
    uint64_t bytes_done, bytes_total; /* in the last report of a wait for a store */
    bool cancelled;                   /* by a waiter, while it was stuck */
    bool done;
    bool reported; /* a caller has been given the result */
    bool silent;   /* its log must not be called any more */
    struct held_line *lines;
};

/* A job that the calling thread is at work on, with one reference. NULL if memory is short. */
ckpt_job *job_new(ckpt_run *run, int64_t step, uint32_t flags);
ckpt_job *job_retain(ckpt_job *job);

/* Whether this process is a fork of the one whose job it is. */
bool job_is_inherited(const ckpt_job *job);

/* Inside the monitor: whether it has yet to end, in this process. */
bool job_is_pending(const ckpt_job *job);

/* Inside the monitor: false if the job needs the calling thread, which is in a callback, to go on.
 */
bool job_can_be_awaited(const ckpt_job *job);

/* Inside the monitor: gives the failure that it has ended in, if no call has returned it yet. */
MUST_CHECK ckpt_status job_report_failure(ckpt_job *job, ckpt_error *err);

/* The options of its writing, whose log and progress go to the job rather than to the caller. */
struct io job_io(ckpt_job *job);

/* Waits for the copies into the snapshot. If one has failed, so will job_check. */
void job_await_copies(ckpt_job *job);

/* A ckpt_check_fn for `job`: what the caller's check says of the borrowed tensors, asked once. */
MUST_CHECK ckpt_status job_check(void *job, ckpt_error *err);

/* Frees the snapshot, and wakes the waiters. The job's run may be gone after this. */
void job_end(ckpt_job *job, ckpt_status status);

/*
 * Waits if it can, and passes on the log lines of a job that has ended or is stuck. While it is
 * stuck, the progress callback may cancel it.
 */
void job_await(ckpt_job *job);

/* Returns once the job needs the caller's tensors and log no more, so that both may be freed. */
void job_detach(ckpt_job *job);

/* Joins the worker of `job` (optional), takes its buffer, and releases one reference to it. */
struct snapshot_buffer job_retire(ckpt_job *job);

/* job_await, for the run's background save if it has one. A failure is kept for later. */
void job_await_latest(ckpt_run *run);

/* The same, and it gives any failure that no call has returned yet. */
MUST_CHECK ckpt_status job_wait_latest(ckpt_run *run, ckpt_error *err);

/* job_await_latest for a run that is being freed, which logs the failure and frees the buffer. */
void job_retire_latest(ckpt_run *run, const struct io *io);
