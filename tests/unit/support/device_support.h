/* A simulated device, whose copies happen only when they are waited for. */
#pragma once

#include <pthread.h>

#include "support.h"

enum { MOST_COPIES = 64, MOST_BLOCKS = 16 };

struct copy {
    char *to;
    const char *from;
    size_t length;
};

struct block {
    char *bytes;
    size_t size;
};

struct simulator {
    ckpt_device device;
    pthread_mutex_t mutex;
    pthread_cond_t opened;
    struct copy queue[MOST_COPIES];
    size_t pending, most_pending;
    struct block blocks[MOST_BLOCKS];
    size_t block_count, allocations, allocated;
    uint64_t pinned_bytes, other_bytes, longest;
    bool holds_other_threads;
    pthread_t caller;
    int calls_to_failure; /* the callback that takes this to 0 fails */
    bool fails_waits;
    bool misused;
};

/* Device memory. */
struct array {
    struct simulator *simulator;
    char *bytes;
    uint64_t size;
};

void simulator_start(struct simulator *simulator);

/* The callbacks of a tensor whose context is a `struct array`. A source spoils its buffer first. */
ckpt_status simulator_source(void *context, uint64_t offset, void *buffer, uint64_t length,
                             ckpt_error *error);
ckpt_status simulator_sink(void *context, uint64_t offset, void *buffer, uint64_t length,
                           ckpt_error *error);

/* While it `holds`, a wait on any thread but the one that started it does not return. */
void simulator_hold(struct simulator *simulator, bool holds);

/* With the mutex held. */
bool simulator_has_pinned(const struct simulator *simulator, const char *bytes);

/* CKPT_IO, with the message "it fell off the bus". */
ckpt_status simulator_fail(ckpt_error *error);
