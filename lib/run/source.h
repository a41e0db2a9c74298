/* Where a reader came from, and the files there that belong with its weights. */
#pragma once

#include "format/record.h"

/* The checkpoint that `reader` is an item of, or NULL. It lives as long as the reader. */
const ckpt_checkpoint *source_checkpoint(const ckpt_reader *reader);
