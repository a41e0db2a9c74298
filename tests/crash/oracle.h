/* What must hold after any fault, judged by recovering as a user would. */
#pragma once

#include "scenarios.h"

enum outcome {
    ACKNOWLEDGED, /* the act had returned CKPT_OK */
    INTERRUPTED,  /* it had not returned, or had returned CKPT_NOT_DURABLE */
    REFUSED       /* it returned another failure, and there has been no power cut */
};

/*
 * NULL, or the first invariant that `folder` breaks, in words that last until the next call. It
 * goes through os_calls, and changes the folder: it saves again, and looks for debris.
 */
const char *oracle_check(const struct scenario *scenario, const char *folder, enum outcome outcome);
