/* A restore's rules from JSON, as people type it. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Bad text is CKPT_INVALID, and names `path`. Free `rules` with ckpt_restore_rules_free. */
MUST_CHECK ckpt_status restore_rules_parse(const char *bytes, size_t length, const char *path,
                                           ckpt_restore_rules **rules, ckpt_error *err);
