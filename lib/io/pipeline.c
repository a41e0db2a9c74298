/*
 * The parallel loop. Chunks enter slots in order, and threads take whichever step is ready. The
 * lowest unfinished chunk thus always has a buffer, so serial steps cannot starve.
 */
#include "io/pipeline.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "os/file.h"
#include "os/process.h"

#define MAX_SLOTS (48000000 / PIPELINE_BUFFER)

enum phase { EMPTY, FILL, PACK, DRAIN };

struct slot {
    void *buffer;
    size_t chunk;
    enum phase phase;
    enum pipeline_serial serial;
    bool taken; /* a thread is running its step */
};

struct flow {
    const struct pipeline *pipeline;
    size_t slot_count;
    pthread_mutex_t mutex; /* guards all that follows */
    pthread_cond_t changed;
    struct slot slots[MAX_SLOTS];
    size_t next;         /* the first chunk that has not had a slot */
    size_t end;          /* chunks from here on are not wanted; a failure lowers it */
    size_t drained;      /* how many chunks are through */
    uint64_t unreported; /* progress */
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
static void restock(struct flow *flow)
{
    const struct pipeline *pipeline = flow->pipeline;
    for (struct slot *slot = flow->slots; slot < flow->slots + flow->slot_count; slot++) {
        if (!slot->taken && slot->chunk >= flow->end)
            slot->phase = EMPTY;
        if (slot->phase != EMPTY || flow->next >= flow->end)
            continue;
        slot->chunk = flow->next++;
        slot->phase = FILL;
        slot->serial = pipeline->serial ? pipeline->serial(pipeline->context, slot->chunk)
                                        : PIPELINE_ANY_THREAD;
    }
    pthread_cond_broadcast(&flow->changed);
}

static bool is_finished(const struct flow *flow)
{
    for (size_t i = 0; i < flow->slot_count; i++)
        if (flow->slots[i].phase != EMPTY)
            return false;
    return true;
}

/* The slot whose turn it is among the serial steps, if it has got that far. */
static struct slot *next_serial_step(struct flow *flow)
{
    struct slot *first = NULL;
    for (struct slot *slot = flow->slots; slot < flow->slots + flow->slot_count; slot++)
        if (has_serial_step_left(slot) && (!first || slot->chunk < first->chunk))
            first = slot;
    return first && is_at_serial_step(first) ? first : NULL;
}

static bool waits_to_drain(const struct flow *flow, const struct slot *slot)
{
    return flow->pipeline->pack && slot->phase == DRAIN && slot->chunk != flow->drained;
}

/* The earliest step that any thread may run; with `avoid_serial`, not of a serial chunk. */
static struct slot *next_shared_step(struct flow *flow, bool avoid_serial)
{
    struct slot *first = NULL;
    for (struct slot *slot = flow->slots; slot < flow->slots + flow->slot_count; slot++) {
        if (slot->phase == EMPTY || slot->taken || is_at_serial_step(slot) ||
            waits_to_drain(flow, slot))
            continue;
        if (avoid_serial && slot->serial != PIPELINE_ANY_THREAD)
            continue;
        if (!first || slot->chunk < first->chunk)
            first = slot;
    }
    return first;
}

static void stop_at(struct flow *flow, size_t chunk, ckpt_status status, const ckpt_error *failure)
{
    flow->end = chunk;
    flow->status = status;
    flow->failure = *failure;
}

/* Runs the step that `slot` is at, without the mutex. */
static void run_step(struct flow *flow, struct slot *slot)
{
    const struct pipeline *pipeline = flow->pipeline;
    const pipeline_step steps[] = {
        [FILL] = pipeline->fill, [PACK] = pipeline->pack, [DRAIN] = pipeline->drain};
    pipeline_step step = steps[slot->phase];
    ckpt_error failure = ERROR_INIT;

    slot->taken = true;
    pthread_mutex_unlock(&flow->mutex);
    ckpt_status status = step(pipeline->context, slot->chunk, slot->buffer, &failure);
    pthread_mutex_lock(&flow->mutex);
    slot->taken = false;

    if (status != CKPT_OK) {
        if (slot->chunk < flow->end)
            stop_at(flow, slot->chunk, status, &failure);
    } else if (slot->phase == FILL && pipeline->pack) {
        slot->phase = PACK;
    } else if (slot->phase != DRAIN && pipeline->drain) {
        slot->phase = DRAIN;
    } else {
        slot->phase = EMPTY;
        flow->drained++;
        flow->unreported += pipeline->bytes(pipeline->context, slot->chunk);
    }
    restock(flow);
}

static void run_or_wait(struct flow *flow, struct slot *slot)
{
    if (slot)
        run_step(flow, slot);
    else
        pthread_cond_wait(&flow->changed, &flow->mutex);
}

static void *help(void *argument)
{
    struct flow *flow = argument;
    pthread_mutex_lock(&flow->mutex);
    while (!is_finished(flow))
        run_or_wait(flow, next_shared_step(flow, false));
    pthread_mutex_unlock(&flow->mutex);
    return NULL;
}

static void report_progress(struct flow *flow, struct io *io)
{
    uint64_t bytes = flow->unreported;
    ckpt_error failure = ERROR_INIT;

    flow->unreported = 0;
    pthread_mutex_unlock(&flow->mutex);
    ckpt_status status = io_advance(io, bytes, &failure);
    pthread_mutex_lock(&flow->mutex);
    if (status != CKPT_OK) {
        stop_at(flow, 0, status, &failure);
        restock(flow);
    }
}

/* The calling thread's part: progress first, then serial steps, then whatever else is ready. */
static void lead(struct flow *flow, bool has_helpers, struct io *io)
{
    /* Were it to wait for the disk between serial steps, the helpers would run out of work. */
    bool avoid_serial = has_helpers && !flow->pipeline->cpu_bound;
    pthread_mutex_lock(&flow->mutex);
    for (;;) {
        while (flow->unreported > 0 && flow->status == CKPT_OK)
            report_progress(flow, io);
        if (is_finished(flow))
            break;
        struct slot *slot = next_serial_step(flow);
        run_or_wait(flow, slot ? slot : next_shared_step(flow, avoid_serial));
    }
    pthread_mutex_unlock(&flow->mutex);
}

static ckpt_status run_with(const struct pipeline *pipeline, size_t threads, char *buffers,
                            struct io *io, ckpt_error *err)
{
    struct flow flow = {
        .pipeline = pipeline,
        .slot_count = threads,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .end = pipeline->chunks,
    };
    for (size_t i = 0; i < threads; i++)
        flow.slots[i].buffer = buffers + i * PIPELINE_BUFFER;
    restock(&flow);

    pthread_t helpers[MAX_SLOTS];
    size_t started = 0;
    while (started + 1 < threads && os_thread_start(&helpers[started], help, &flow))
        started++;
    lead(&flow, started > 0, io);
    for (size_t i = 0; i < started; i++)
        os_thread_join(helpers[i]);

    pthread_cond_destroy(&flow.changed);
    pthread_mutex_destroy(&flow.mutex);
    if (flow.status != CKPT_OK)
        (void)error_copy(err, &flow.failure);
    return flow.status;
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

    size_t threads = min_u64(io->options.threads, min_u64(pipeline->chunks, MAX_SLOTS));
    if (pipeline->cpu_bound)
        threads = min_u64(threads, os_cpu_count());

    void *buffers;
    TRY(os_map_memory(threads * PIPELINE_BUFFER, &buffers, err));
    ckpt_status status = run_with(pipeline, threads, buffers, io, err);
    os_unmap(buffers, threads * PIPELINE_BUFFER);
    return status;
}
