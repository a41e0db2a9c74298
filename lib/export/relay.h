/* Passing on the log and progress of an export that another call brings about, each warning once.
 */
#pragma once

#include <stddef.h>

#include "io/call.h"

/* The warnings that a handle has given, by their checksums. Start from {0}; threads may share it.
 */
struct warned {
    uint32_t recent[64];
    size_t count;
    uint32_t failure; /* the cause of the last attempt's, or 0 */
};

/* It must stay put while `io` is in use. */
struct relay {
    struct io io; /* for the export: always durable, and its bytes count on from the call's */
    const struct io *outer;
    struct warned *warned;
};

void relay_start(struct relay *relay, const struct io *outer, struct warned *warned);

/* Records how an attempt ended; NULL is success. True for a failure of another cause than the last.
 */
bool relay_failure_is_news(const struct relay *relay, const ckpt_error *failure);
