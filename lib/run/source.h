/* Which checkpoint a reader came from. */
#pragma once

#include "libckpt.h"

/* The checkpoint that `reader` is an item of, or NULL. It lives as long as the reader. */
const ckpt_checkpoint *source_checkpoint(const ckpt_reader *reader);
