/* The devices that some tensors' transfers are enqueued on: waiting for them, and their memory. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Start from {0}. */
struct devices {
    ckpt_device *at;
    size_t count, capacity;
};

/* Checks a caller's struct. */
MUST_CHECK ckpt_status device_check(const ckpt_device *device, ckpt_error *err);

/* Returns once the transfers that have been enqueued on `device` (optional) have ended. */
MUST_CHECK ckpt_status device_wait(const ckpt_device *device, ckpt_error *err);

MUST_CHECK ckpt_status device_allocate(const ckpt_device *device, size_t bytes, void **memory,
                                       ckpt_error *err);

/* Adds the device of `tensor`, if it has one. */
MUST_CHECK ckpt_status devices_add(struct devices *devices, const ckpt_tensor *tensor,
                                   ckpt_error *err);

/*
 * Waits for each of `devices` (optional), also after a failure, since the memory of a pending
 * transfer must not be let go. It gives the earlier `status`, or else the first failure.
 */
MUST_CHECK ckpt_status devices_wait(const struct devices *devices, ckpt_status status,
                                    ckpt_error *err);

/* The one of `devices` (optional) whose memory to use, or NULL. */
const ckpt_device *devices_allocator(const struct devices *devices);

void devices_clear(struct devices *devices);
