/* Pausing between attempts at a request that has failed in a way that may pass. */
#pragma once

#include <errno.h>

#include "base/error.h"
#include "libckpt/store.h"

/* The os_error of a failure that may pass, but has outlasted the attempts. */
#define RETRY_STORE_IS_AWAY EHOSTDOWN

/* Start from {0}. */
struct retry {
    unsigned failures;
};

/*
 * Whether to try again after `*status`, which is so after a pause if `err` has EAGAIN. Once the
 * attempts are spent, it changes that mark, so that no outer loop goes on. `stop` may end the
 * pause, which changes `*status`. Neither it nor `err` is NULL.
 */
bool retry_again(struct retry *retry, ckpt_status *status, ckpt_stop_fn stop, void *context,
                 ckpt_error *err);

/* A whole number from 1 up in the variable `name`. `number` stays as it is if that is unset. */
MUST_CHECK ckpt_status retry_read_setting(const char *name, unsigned *number, ckpt_error *err);
