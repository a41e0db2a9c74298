/* Telling a local path from a URL, or from a home folder that no shell has expanded. */
#pragma once

#include "base/error.h"

/*
 * False for "s3://b/r", also as "s3:/b/r", and for "~", "~/x" and "~user/x". Such a name can still
 * be reached behind "./", or from the root.
 */
bool local_is_path(const char *path);

/* CKPT_INVALID unless local_is_path. Every path that a caller gives must pass it first. */
MUST_CHECK ckpt_status local_check_path(const char *path, ckpt_error *err);

/* CKPT_INVALID if a `path` that is not local also names something below the current folder. */
MUST_CHECK ckpt_status local_check_not_literal(const char *path, ckpt_error *err);

/* For a path that is an argument of a public function. */
#define REQUIRE_PATH(argument)                                                                     \
    do {                                                                                           \
        REQUIRE(argument);                                                                         \
        TRY(local_check_path((argument), err));                                                    \
    } while (0)
