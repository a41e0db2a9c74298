/* File locks that exclude threads and processes alike, and that a forked child does not keep. */
#pragma once

#include "base/error.h"

struct os_lock;

enum os_lock_result {
    OS_LOCK_HELD,
    OS_LOCK_BUSY, /* only from os_lock_try */
    OS_LOCK_LOCAL /* the filesystem has no locks: it keeps out this process's threads alone */
};

/*
 * Locks the file at `path`, making it if need be. `lock` is NULL if the result is OS_LOCK_BUSY.
 * A holder may remove the file before it unlocks: whoever waited then locks a new one.
 */
MUST_CHECK ckpt_status os_lock_wait(const char *path, struct os_lock **lock,
                                    enum os_lock_result *result, ckpt_error *err);
MUST_CHECK ckpt_status os_lock_try(const char *path, struct os_lock **lock,
                                   enum os_lock_result *result, ckpt_error *err);

/* The process that has locked `path`; 0 if it is unknown, as on another machine. */
long os_lock_holder(const char *path);

/* Accepts NULL. */
void os_unlock(struct os_lock *lock);
