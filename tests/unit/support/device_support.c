/* A simulated device, whose copies happen only when they are waited for. */
#include "device_support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ckpt_status simulator_fail(ckpt_error *error)
{
    snprintf(error->message, sizeof error->message, "it fell off the bus");
    return CKPT_IO;
}

static bool must_fail(struct simulator *simulator)
{
    return simulator->calls_to_failure > 0 && --simulator->calls_to_failure == 0;
}

bool simulator_has_pinned(const struct simulator *simulator, const char *bytes)
{
    for (size_t i = 0; i < simulator->block_count; i++)
        if ((uintptr_t)bytes - (uintptr_t)simulator->blocks[i].bytes < simulator->blocks[i].size)
            return true;
    return false;
}

static ckpt_status enqueue(struct simulator *simulator, struct copy copy, const char *host,
                           ckpt_error *error)
{
    pthread_mutex_lock(&simulator->mutex);
    bool fails = must_fail(simulator) || simulator->pending == MOST_COPIES;
    if (!fails)
        simulator->queue[simulator->pending++] = copy;
    if (simulator->pending > simulator->most_pending)
        simulator->most_pending = simulator->pending;
    if (copy.length > simulator->longest)
        simulator->longest = copy.length;
    *(simulator_has_pinned(simulator, host) ? &simulator->pinned_bytes : &simulator->other_bytes) +=
        copy.length;
    pthread_mutex_unlock(&simulator->mutex);
    return fails ? simulator_fail(error) : CKPT_OK;
}

ckpt_status simulator_source(void *context, uint64_t offset, void *buffer, uint64_t length,
                             ckpt_error *error)
{
    struct array *array = context;
    memset(buffer, 0xEE, length);
    return enqueue(array->simulator, (struct copy){buffer, array->bytes + offset, length}, buffer,
                   error);
}

ckpt_status simulator_sink(void *context, uint64_t offset, void *buffer, uint64_t length,
                           ckpt_error *error)
{
    struct array *array = context;
    return enqueue(array->simulator, (struct copy){array->bytes + offset, buffer, length}, buffer,
                   error);
}

static ckpt_status wait_for_copies(void *context, ckpt_error *error)
{
    struct simulator *simulator = context;
    pthread_mutex_lock(&simulator->mutex);
    while (simulator->holds_other_threads && !pthread_equal(pthread_self(), simulator->caller))
        pthread_cond_wait(&simulator->opened, &simulator->mutex);
    bool fails = must_fail(simulator) || simulator->fails_waits;
    for (size_t i = 0; !fails && i < simulator->pending; i++)
        memcpy(simulator->queue[i].to, simulator->queue[i].from, simulator->queue[i].length);
    simulator->pending = 0;
    pthread_mutex_unlock(&simulator->mutex);
    return fails ? simulator_fail(error) : CKPT_OK;
}

static ckpt_status allocate(void *context, uint64_t bytes, void **memory, ckpt_error *error)
{
    struct simulator *simulator = context;
    pthread_mutex_lock(&simulator->mutex);
    bool fails = must_fail(simulator) || simulator->block_count == MOST_BLOCKS;
    if (!fails) {
        *memory = malloc(bytes);
        simulator->blocks[simulator->block_count++] = (struct block){*memory, bytes};
        simulator->allocations++;
        simulator->allocated += bytes;
    }
    pthread_mutex_unlock(&simulator->mutex);
    return fails ? simulator_fail(error) : CKPT_OK;
}

static void release(void *context, void *memory, uint64_t bytes)
{
    struct simulator *simulator = context;
    pthread_mutex_lock(&simulator->mutex);
    size_t i = 0;
    while (i + 1 < simulator->block_count && simulator->blocks[i].bytes != memory)
        i++;
    simulator->misused |= simulator->pending > 0 || simulator->blocks[i].bytes != memory ||
                          simulator->blocks[i].size != bytes;
    simulator->blocks[i] = simulator->blocks[--simulator->block_count];
    pthread_mutex_unlock(&simulator->mutex);
    free(memory);
}

void simulator_start(struct simulator *simulator)
{
    *simulator = (struct simulator){
        .device = {sizeof(ckpt_device), 0, simulator_source, simulator_sink, wait_for_copies,
                   allocate, release, simulator},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .opened = PTHREAD_COND_INITIALIZER,
        .caller = pthread_self(),
    };
}

void simulator_hold(struct simulator *simulator, bool holds)
{
    pthread_mutex_lock(&simulator->mutex);
    simulator->holds_other_threads = holds;
    pthread_cond_broadcast(&simulator->opened);
    pthread_mutex_unlock(&simulator->mutex);
}
