/* Checking the URLs that callers give. */
#pragma once

#include "base/error.h"

/* CKPT_INVALID for one that no store serves, that holds a password, or that is not plain. */
MUST_CHECK ckpt_status url_check(const char *url, ckpt_error *err);
