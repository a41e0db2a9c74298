/* The bytes of one safetensors file, streamed through the pipeline to the disk or to memory. */
#pragma once

#include "format/run/record.h"
#include "format/safetensors/header.h"
#include "io/call.h"

/* Makes and syncs the new file `path`, compressed if `io` says so, and fills in all of `record` but
 * its name. */
MUST_CHECK ckpt_status encode_file(const struct header_request *request, const char *path,
                                   struct io *io, struct file_record *record, ckpt_error *err);

/* Takes its last arguments as ckpt_dict_serialize does. */
MUST_CHECK ckpt_status encode_memory(const struct header_request *request, struct io *io,
                                     void *buffer, uint64_t capacity, uint64_t *length,
                                     ckpt_error *err);
