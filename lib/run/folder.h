/* A run's folder, and the private one inside it. */
#pragma once

#include "io/call.h"

/* CKPT_NOT_FOUND unless the run's folder is there. */
MUST_CHECK ckpt_status run_folder_require(const char *root, ckpt_error *err);

/* Makes the run's folder and its private one, if need be. The latter must not be a symlink. */
MUST_CHECK ckpt_status run_folder_create(const char *root, const struct io *io, ckpt_error *err);
