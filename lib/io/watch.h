/*
 * How a request to a store, deep inside a call, keeps that call's progress callback running and
 * learns that it has cancelled. Each thread has a stack of watches, and asks them all.
 */
#pragma once

#include "io/call.h"

struct watch {
    bool (*is_cancelled)(void *context);
    void *context;
    struct watch *outer;
};

/* Starts a watch that has its function and context. */
void watch_begin(struct watch *watch);

/* Starts one that asks the progress callback of `io`, which is borrowed. */
void watch_begin_io(struct watch *watch, struct io *io);

void watch_end(struct watch *watch);

/* False if the thread has no watch. */
bool watch_is_cancelled(void);

/* For a progress callback of the library's own: whether a wait for a store is calling it. */
bool watch_is_asking(void);
