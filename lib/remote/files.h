/* Copying one checkpoint's files to a store and back, checking every byte on the way. */
#pragma once

#include "remote/remote.h"

/* Puts `local` under its id, and adds its bytes to `io`. That commits nothing. */
MUST_CHECK ckpt_status files_upload(struct remote *remote, const ckpt_checkpoint *local,
                                    struct io *io, ckpt_error *err);

/* Fills the empty `folder` with all of `copy` but its manifest, and adds its bytes to `io`. */
MUST_CHECK ckpt_status files_download(const ckpt_checkpoint *copy, const char *folder,
                                      struct io *io, ckpt_error *err);
