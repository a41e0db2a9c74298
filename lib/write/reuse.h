/* Sharing an old tensor file, if it has the bytes that encode_file would write. */
#pragma once

#include "format/safetensors/header.h"
#include "io/share.h"

/* Works as share_contents does. The file is not a compressed one. */
MUST_CHECK ckpt_status reuse_file(struct old_file old, const struct header_request *request,
                                  const char *path, struct io *io, struct file_record *record,
                                  enum share_outcome *outcome, ckpt_error *err);
