/* Waiting for a lock whose holder may have been stopped: aloud, and until the caller cancels. */
#pragma once

#include "io/call.h"
#include "os/lock.h"

/* Like os_lock_wait. Meanwhile it calls the progress callback, and warns once if it takes long. */
MUST_CHECK ckpt_status wait_for_lock(const char *path, const struct io *io, struct os_lock **lock,
                                     enum os_lock_result *result, ckpt_error *err);

/* For a progress callback of the library's own: whether a wait that has warned is calling it. */
bool wait_is_stuck(void);
