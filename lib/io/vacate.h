/*
 * Deleting a folder in place, because it cannot be renamed away first. An overlay, such as a
 * container's, answers EXDEV for any folder that comes from a lower layer.
 *
 * A mark inside the folder takes the place of that rename. It goes last, so the folder is marked or
 * empty until it is gone. Whatever is put under that name later has no mark, and is safe.
 */
#pragma once

#include "os/folder.h"

/* Whether a rename has failed because its folder cannot be moved. */
static inline bool vacate_is_needed(ckpt_status status, const ckpt_error *failure)
{
    return status != CKPT_OK && failure->os_error == EXDEV;
}

/* Marks the folder, atomically. */
MUST_CHECK ckpt_status vacate_begin(const char *folder, ckpt_error *err);

/* Durably removes a folder that is marked or empty. */
MUST_CHECK ckpt_status vacate_finish(const char *folder, ckpt_error *err);

MUST_CHECK ckpt_status vacate_is_marked(const char *folder, bool *marked, ckpt_error *err);

/* Whether `path` is absent, or is a folder that is marked or empty. */
MUST_CHECK ckpt_status vacate_is_vacant(const char *path, bool *vacant, ckpt_error *err);
