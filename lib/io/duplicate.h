/* Copying all that is in a folder, whoever wrote it. */
#pragma once

#include "base/error.h"

/* Fills the empty folder `to` like `from`, with hard links where it can, and syncs it. */
MUST_CHECK ckpt_status duplicate_folder(const char *from, const char *to, ckpt_error *err);
