/*
 * The parallel loop. Chunks enter slots in order, and threads take whichever step is ready. The
 * lowest unfinished chunk thus always has a buffer, so serial steps cannot starve.
 */
#include "io/pipeline.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "io/watch.h"
#include "os/file.h"
#include "os/process.h"

#define HUGE_PAGE (2u << 20)
#define MAX_SLOTS (48000000 / PIPELINE_BUFFER)

enum phase { EMPTY, FILL, PACK, DRAIN };

struct slot {
    void *buffer;
    size_t chunk;
    enum phase phase;
    enum pipeline_serial serial;
    bool running;  /* a thread is running its step */
    bool enqueued; /* its last step may have left transfers pending */
};

struct scheduler {
    const struct pipeline *pipeline;
    size_t slot_count;
    os_mutex mutex; /* guards all that follows */
    os_condition changed;
    struct slot slots[MAX_SLOTS];
    size_t next;         /* the first chunk that has not had a slot */
    size_t end;          /* chunks from here on are not wanted; a failure lowers it */
    size_t drained;      /* how many chunks are through */
    uint64_t unreported; /* progress */
    bool asked;          /* a worker that waits for a store wants to know whether to stop */
    ckpt_status status;
    ckpt_error failure;
};

static bool is_at_serial_step(const struct slot *slot)
{
    return slot->serial == (slot->phase == FILL ? PIPELINE_SERIAL_FILL : PIPELINE_SERIAL_DRAIN);
}

static bool has_serial_step_left(const struct slot *slot)
{
    return slot->phase != EMPTY &&
           (is_at_serial_step(slot) || slot->serial == PIPELINE_SERIAL_DRAIN);
}

/* Drops the chunks that are no longer wanted, and gives empty slots the next ones. */
static void refill_slots(struct scheduler *scheduler)
{
    const struct pipeline *pipeline = scheduler->pipeline;
    for (struct slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->slot_count;
         slot++) {
        if (!slot->running && slot->chunk >= scheduler->end)
            slot->phase = EMPTY;
        if (slot->phase != EMPTY || scheduler->next >= scheduler->end)
            continue;
        slot->chunk = scheduler->next++;
        slot->phase = FILL;
        slot->serial = pipeline->serial ? pipeline->serial(pipeline->context, slot->chunk)
                                        : PIPELINE_ANY_THREAD;
    }
    os_condition_wake(&scheduler->changed);
}

static bool is_finished(const struct scheduler *scheduler)
{
    for (size_t i = 0; i < scheduler->slot_count; i++)
        if (scheduler->slots[i].phase != EMPTY)
            return false;
    return true;
}

/* The slot whose turn it is among the serial steps, if it has got that far. */
static struct slot *next_serial_step(struct scheduler *scheduler)
{
    struct slot *first = NULL;
    for (struct slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->slot_count;
         slot++)
        if (has_serial_step_left(slot) && (!first || slot->chunk < first->chunk))
            first = slot;
    return first && is_at_serial_step(first) ? first : NULL;
}

static bool waits_to_drain(const struct scheduler *scheduler, const struct slot *slot)
{
    return scheduler->pipeline->pack && slot->phase == DRAIN && slot->chunk != scheduler->drained;
}

/* The earliest step that any thread may run; with `avoid_serial`, not of a serial chunk. */
static struct slot *next_shared_step(struct scheduler *scheduler, bool avoid_serial)
{
    struct slot *first = NULL;
    for (struct slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->slot_count;
         slot++) {
        if (slot->phase == EMPTY || slot->running || is_at_serial_step(slot) ||
            waits_to_drain(scheduler, slot))
            continue;
        if (avoid_serial && slot->serial != PIPELINE_ANY_THREAD)
            continue;
        if (!first || slot->chunk < first->chunk)
            first = slot;
    }
    return first;
}

static void stop_at(struct scheduler *scheduler, size_t chunk, ckpt_status status,
                    const ckpt_error *failure)
{
    scheduler->end = chunk;
    scheduler->status = status;
    scheduler->failure = *failure;
}

/* Runs the step that `slot` is at, without the mutex. */
static void run_step(struct scheduler *scheduler, struct slot *slot)
{
    const struct pipeline *pipeline = scheduler->pipeline;
    const pipeline_step steps[] = {
        [FILL] = pipeline->fill, [PACK] = pipeline->pack, [DRAIN] = pipeline->drain};
    pipeline_step step = steps[slot->phase];
    ckpt_error failure = ERROR_INIT;

    const struct devices *pending = slot->enqueued ? pipeline->devices : NULL;
    slot->enqueued = is_at_serial_step(slot);
    slot->running = true;
    os_mutex_unlock(&scheduler->mutex);
    ckpt_status status = devices_wait(pending, CKPT_OK, &failure);
    if (status == CKPT_OK)
        status = step(pipeline->context, slot->chunk, slot->buffer, &failure);
    os_mutex_lock(&scheduler->mutex);
    slot->running = false;

    if (status != CKPT_OK) {
        if (slot->chunk < scheduler->end || scheduler->status == CKPT_OK)
            stop_at(scheduler, min_u64(slot->chunk, scheduler->end), status, &failure);
    } else if (pipeline->answered && *pipeline->answered) {
        scheduler->end = 0;
    } else if (slot->phase == FILL && pipeline->pack) {
        slot->phase = PACK;
    } else if (slot->phase != DRAIN && pipeline->drain) {
        slot->phase = DRAIN;
    } else {
        slot->phase = EMPTY;
        scheduler->drained++;
        scheduler->unreported += pipeline->bytes(pipeline->context, slot->chunk);
    }
    refill_slots(scheduler);
}

static void run_or_wait(struct scheduler *scheduler, struct slot *slot)
{
    if (slot)
        run_step(scheduler, slot);
    else
        os_condition_wait(&scheduler->changed, &scheduler->mutex);
}

/* Only the calling thread may ask the callback, so a worker hears its answer the next time. */
static bool ask_caller(void *context)
{
    struct scheduler *scheduler = context;
    os_mutex_lock(&scheduler->mutex);
    bool cancelled = scheduler->status == CKPT_CANCELLED;
    scheduler->asked = true;
    os_condition_wake(&scheduler->changed);
    os_mutex_unlock(&scheduler->mutex);
    return cancelled;
}

static void answer_workers(struct scheduler *scheduler)
{
    ckpt_error failure = ERROR_INIT;
    scheduler->asked = false;
    os_mutex_unlock(&scheduler->mutex);
    bool cancelled = watch_is_cancelled();
    os_mutex_lock(&scheduler->mutex);
    if (!cancelled)
        return;
    stop_at(scheduler, 0, error_set(&failure, CKPT_CANCELLED, "cancelled by the progress callback"),
            &failure);
    refill_slots(scheduler);
}

static void *run_worker(void *argument)
{
    struct scheduler *scheduler = argument;
    struct watch watch = {.is_cancelled = ask_caller, .context = scheduler};
    watch_begin(&watch);
    os_mutex_lock(&scheduler->mutex);
    while (!is_finished(scheduler))
        run_or_wait(scheduler, next_shared_step(scheduler, false));
    os_mutex_unlock(&scheduler->mutex);
    watch_end(&watch);
    return NULL;
}

static void report_progress(struct scheduler *scheduler, struct io *io)
{
    uint64_t bytes = scheduler->unreported;
    ckpt_error failure = ERROR_INIT;

    scheduler->unreported = 0;
    os_mutex_unlock(&scheduler->mutex);
    ckpt_status status = io_advance(io, bytes, &failure);
    os_mutex_lock(&scheduler->mutex);
    if (status != CKPT_OK) {
        stop_at(scheduler, 0, status, &failure);
        refill_slots(scheduler);
    }
}

/* The calling thread's part: progress first, then serial steps, then whatever else is ready. */
static void run_caller(struct scheduler *scheduler, bool has_workers, struct io *io)
{
    /* Were it to wait for the disk between serial steps, the workers would run out of work. */
    bool avoid_serial = has_workers && !scheduler->pipeline->cpu_bound;
    os_mutex_lock(&scheduler->mutex);
    for (;;) {
        if (scheduler->asked)
            answer_workers(scheduler);
        while (scheduler->unreported > 0 && scheduler->status == CKPT_OK)
            report_progress(scheduler, io);
        if (is_finished(scheduler))
            break;
        struct slot *slot = next_serial_step(scheduler);
        run_or_wait(scheduler, slot ? slot : next_shared_step(scheduler, avoid_serial));
    }
    os_mutex_unlock(&scheduler->mutex);
}

static ckpt_status run_with(const struct pipeline *pipeline, size_t threads, char *buffers,
                            struct io *io, ckpt_error *err)
{
    struct scheduler scheduler = {
        .pipeline = pipeline,
        .slot_count = threads,
        .mutex = OS_MUTEX_INIT,
        .changed = OS_CONDITION_INIT,
        .end = pipeline->chunks,
    };
    for (size_t i = 0; i < threads; i++)
        scheduler.slots[i].buffer = buffers + i * PIPELINE_BUFFER;
    refill_slots(&scheduler);

    os_thread workers[MAX_SLOTS];
    size_t started = 0;
    while (started + 1 < threads && os_thread_start(&workers[started], run_worker, &scheduler))
        started++;
    struct watch watch;
    watch_begin_io(&watch, io);
    run_caller(&scheduler, started > 0, io);
    watch_end(&watch);
    for (size_t i = 0; i < started; i++)
        os_thread_join(workers[i]);

    os_condition_destroy(&scheduler.changed);
    os_mutex_destroy(&scheduler.mutex);
    if (scheduler.status != CKPT_OK)
        (void)error_copy(err, &scheduler.failure);
    return devices_wait(pipeline->devices, scheduler.status, err);
}

static ckpt_status run_in_memory_of(const ckpt_device *device, const struct pipeline *pipeline,
                                    size_t threads, struct io *io, ckpt_error *err)
{
    size_t size = threads * PIPELINE_BUFFER + OS_BLOCK;
    void *memory;
    TRY(device_allocate(device, size, &memory, err));
    char *buffers = (char *)memory + (round_up((uintptr_t)memory, OS_BLOCK) - (uintptr_t)memory);
    ckpt_status status = run_with(pipeline, threads, buffers, io, err);
    device->release(device->context, memory, size);
    return status;
}

/* One chunk is often a few bytes, and on the heap only the pages that it touches cost anything. */
static ckpt_status run_single_chunk(const struct pipeline *pipeline, struct io *io, ckpt_error *err)
{
    char *buffer = mem_aligned(OS_BLOCK, PIPELINE_BUFFER);
    if (!buffer)
        return error_no_memory(err);
    ckpt_status status = run_with(pipeline, 1, buffer, io, err);
    mem_free(buffer);
    return status;
}

ckpt_status pipeline_run(const struct pipeline *pipeline, struct io *io, ckpt_error *err)
{
    if (pipeline->chunks == 0)
        return CKPT_OK;
    if (pipeline->chunks == 1)
        return run_single_chunk(pipeline, io, err);

    size_t threads = min_u64(io->options.threads,
                             min_u64(pipeline->chunks, pipeline->one_thread ? 1 : MAX_SLOTS));
    if (pipeline->cpu_bound)
        threads = min_u64(threads, os_cpu_count());

    const ckpt_device *device = devices_allocator(pipeline->devices);
    if (device)
        return run_in_memory_of(device, pipeline, threads, io, err);
    /* Only then does the kernel align the map. Small pages at its ends would split requests. */
    size_t size = round_up(threads * PIPELINE_BUFFER, HUGE_PAGE);
    void *buffers;
    TRY(os_map_memory(size, &buffers, err));
    ckpt_status status = run_with(pipeline, threads, buffers, io, err);
    os_unmap(buffers, size);
    return status;
}
