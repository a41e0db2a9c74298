/* Thinning what the other rules keep, until the run fits max_bytes. */
#pragma once

#include "policy/draft.h"

/* Comes last, once each candidate has its action. */
MUST_CHECK ckpt_status budget_apply(struct retention *retention, ckpt_error *err);
