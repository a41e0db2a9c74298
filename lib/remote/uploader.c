/* The thread that works off a run's backlog behind its trainer. */
#include "remote/uploader.h"

#include <string.h>

#include "base/alloc.h"
#include "os/monitor.h"
#include "os/process.h"
#include "remote/backlog.h"
#include "remote/token.h"

#define SECONDS_AFTER_FAILURE 30.0
#define SECONDS_BETWEEN_REPORTS 0.05
#define NAP 0.05
#define WAITERS_NAP 0.002

enum { BACKLOG_TO_WARN_OF = 3, MAX_HELD_LINES = 1000 };

struct uploader {
    struct remote *remote;
    struct backlog backlog;
    _Atomic bool stopping;
    _Atomic uint64_t done, total; /* bytes, since the run was opened */

    /* The monitor guards the rest. */
    long process;
    os_thread thread;
    bool has_thread; /* to be joined */
    bool busy;
    uint64_t requests; /* counts the wakes */
    uint64_t served;   /* those that came before the last drain began, once it has ended */
    ckpt_error result; /* of that drain */
    bool given_up;     /* a wait has failed since the last wake */
    bool warned_of_backlog;
    struct strings lines; /* each starts with its level as a digit */
};

struct uploader *uploader_new(struct remote *remote)
{
    struct uploader *uploader = mem_zeroed(1, sizeof *uploader);
    if (uploader) {
        uploader->remote = remote;
        uploader->process = os_process_id();
        uploader->result = ERROR_INIT;
    }
    return uploader;
}

/* Enters the monitor. A forked child has neither the thread nor its duties. */
static void enter(struct uploader *uploader)
{
    os_monitor_enter();
    if (uploader->process == os_process_id())
        return;
    strings_clear(&uploader->lines);
    *uploader = (struct uploader){
        .remote = uploader->remote, .process = os_process_id(), .result = ERROR_INIT};
}

static void hold_line(void *context, int32_t level, const char *message)
{
    struct uploader *uploader = context;
    char *line = mem_format("%d%s", level, message);
    os_monitor_enter();
    if (line && (level == CKPT_LOG_WARNING || uploader->lines.count < MAX_HELD_LINES)) {
        ckpt_status lost = strings_add(&uploader->lines, line, NULL);
        (void)lost;
    }
    os_monitor_leave();
    mem_free(line);
}

static int32_t note_progress(void *context, uint64_t done, uint64_t total)
{
    struct uploader *uploader = context;
    uploader->total = total;
    uploader->done = done;
    return uploader->stopping;
}

static void nap_after_failure(struct uploader *uploader, uint64_t served)
{
    double until = os_monotonic_time() + SECONDS_AFTER_FAILURE;
    for (bool woken = false; !woken && !uploader->stopping && os_monotonic_time() < until;) {
        os_sleep(NAP);
        os_monitor_enter();
        woken = uploader->requests != served;
        os_monitor_leave();
    }
}

static ckpt_status drain(struct uploader *uploader, ckpt_error *result)
{
    struct remote *remote = uploader->remote;
    struct io io = io_start(&remote->folder.options);
    io.options.flags &= ~(uint32_t)CKPT_NO_SYNC;
    io.options.log = hold_line;
    io.options.progress = note_progress;
    io.options.context = uploader;
    io.done = io.total = uploader->done;
    bool was_heir = token_role(remote) == ROLE_HEIR;
    ckpt_status status = backlog_drain(&uploader->backlog, remote, &io, result);
    /* The handle's own first save takes a new token, and then wakes it again. */
    if (status == CKPT_MISMATCH && was_heir && remote->is_taking_token)
        status = CKPT_OK;
    if (status != CKPT_OK && !remote->displaced)
        error_add(result, true, "not all of %s has been uploaded: ", remote->folder.path);
    /* Only this thread changes the last result. */
    if (status != CKPT_OK && status != CKPT_CANCELLED && uploader->result.status == CKPT_OK)
        io_log(&io, CKPT_LOG_WARNING, "%s", result->message);
    return error_reclassify(result, status);
}

/* `persists` says that it may try again by itself. False once it has nothing more to do. */
static bool serve(struct uploader *uploader, bool persists)
{
    ckpt_error result = ERROR_INIT;
    os_monitor_enter();
    uint64_t requests = uploader->requests;
    os_monitor_leave();
    bool may_pass = drain(uploader, &result) == CKPT_IO && persists;
    os_monitor_enter();
    uploader->result = result;
    uploader->served = requests;
    bool goes_on = uploader->busy =
        !uploader->stopping && (may_pass || uploader->requests != requests);
    os_monitor_leave();
    if (goes_on && may_pass)
        nap_after_failure(uploader, requests);
    return goes_on && !uploader->stopping;
}

static void *work(void *uploader)
{
    while (serve(uploader, true))
        continue;
    return NULL;
}

static uint64_t request(struct uploader *uploader)
{
    enter(uploader);
    uint64_t ticket = ++uploader->requests;
    bool starts = !uploader->busy, joins = starts && uploader->has_thread, started = true;
    os_thread finished = uploader->thread;
    uploader->busy = true;
    uploader->given_up = false;
    if (starts)
        started = uploader->has_thread = os_thread_start(&uploader->thread, work, uploader);
    os_monitor_leave();
    if (joins)
        os_thread_join(finished);
    while (!started && serve(uploader, false))
        continue;
    return ticket;
}

void uploader_wake(struct uploader *uploader)
{
    enter(uploader);
    uploader->backlog.waiting += uploader->remote->mode == REMOTE_GIVEN; /* until it next counts */
    os_monitor_leave();
    request(uploader);
}

static void log_held_lines(struct uploader *uploader, const struct io *io, const char *except)
{
    enter(uploader);
    struct strings lines = uploader->lines;
    uploader->lines = (struct strings){0};
    os_monitor_leave();
    for (size_t i = 0; i < lines.count; i++)
        if (strcmp(lines.at[i] + 1, except) != 0)
            io_log(io, lines.at[i][0] - '0', "%s", lines.at[i] + 1);
    strings_clear(&lines);
}

void uploader_report(struct uploader *uploader, const struct io *io)
{
    log_held_lines(uploader, io, "");
    enter(uploader);
    size_t behind = uploader->backlog.waiting;
    bool warns = behind >= BACKLOG_TO_WARN_OF && !uploader->warned_of_backlog;
    uploader->warned_of_backlog = behind > 0 && (warns || uploader->warned_of_backlog);
    os_monitor_leave();
    if (warns)
        io_log(io, CKPT_LOG_WARNING,
               "the uploads to %s are %zu saves behind, and those would be lost with this "
               "machine; save less often, or check the link",
               uploader->remote->url, behind);
}

static bool is_served(struct uploader *uploader, uint64_t ticket, ckpt_error *result)
{
    enter(uploader);
    bool served = uploader->served >= ticket;
    *result = uploader->result;
    os_monitor_leave();
    return served;
}

static ckpt_status await(struct uploader *uploader, uint64_t ticket, const struct io *io,
                         ckpt_error *result)
{
    const ckpt_options *options = &io->options;
    uint64_t start = uploader->done;
    double reported_at = os_monotonic_time();
    bool reported = false;
    while (!is_served(uploader, ticket, result)) {
        os_sleep(WAITERS_NAP);
        if (!options->progress || os_monotonic_time() - reported_at < SECONDS_BETWEEN_REPORTS)
            continue;
        uint64_t done = uploader->done, total = uploader->total;
        reported_at = os_monotonic_time();
        reported = done < total;
        if (options->progress(options->context, done - start,
                              (total > done ? total : done) - start))
            return error_set(result, CKPT_CANCELLED,
                             "cancelled while waiting for the uploads to %s",
                             uploader->remote->url);
    }
    if (reported && result->status == CKPT_OK)
        options->progress(options->context, uploader->done - start, uploader->done - start);
    return result->status;
}

ckpt_status uploader_wait(struct uploader *uploader, const struct io *io, ckpt_error *err)
{
    ckpt_error result = ERROR_INIT;
    enter(uploader);
    uint64_t ticket = uploader->requests;
    bool has_failed = uploader->served == ticket && uploader->result.status != CKPT_OK;
    os_monitor_leave();
    /* In a callback, this thread may hold the lock that the uploader needs. */
    if (run_lock_is_held_by_thread())
        return CKPT_OK;
    ckpt_status status = await(uploader, has_failed ? request(uploader) : ticket, io, &result);
    log_held_lines(uploader, io, status == CKPT_OK ? "" : result.message);
    enter(uploader);
    uploader->given_up = status != CKPT_OK;
    os_monitor_leave();
    return status == CKPT_OK ? status : error_copy(err, &result);
}

bool uploader_is_sending(struct uploader *uploader, const char *id)
{
    enter(uploader);
    bool sending = uploader->busy && *id && strcmp(uploader->backlog.sending.text, id) == 0;
    os_monitor_leave();
    return sending;
}

bool uploader_is_busy(struct uploader *uploader)
{
    enter(uploader);
    bool busy = uploader->busy;
    os_monitor_leave();
    return busy;
}

bool uploader_close(struct uploader *uploader, const struct io *io)
{
    ckpt_error failure = ERROR_INIT;
    enter(uploader);
    bool waits = !uploader->given_up;
    os_monitor_leave();
    if (waits && uploader_wait(uploader, io, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s", failure.message);
    uploader->stopping = true;
    if (uploader->has_thread)
        os_thread_join(uploader->thread);
    log_held_lines(uploader, io, failure.message);
    backlog_clear(&uploader->backlog);
    mem_free(uploader);
    return waits && failure.status == CKPT_OK;
}
