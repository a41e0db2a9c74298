/* Which store serves which URLs. */
#pragma once

#include "base/error.h"
#include "libckpt/store.h"

/* CKPT_INVALID if none serves `url`. */
MUST_CHECK ckpt_status registry_find(const char *url, ckpt_store *store, ckpt_error *err);
