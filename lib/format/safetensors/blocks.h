/* Reading "ckpt.blocks", which says where in their wholes the tensors of a rank's file lie. */
#pragma once

#include "format/safetensors/header.h"

/* Sets `blocks` of a `header` that has all its tensors, aliases included. */
MUST_CHECK ckpt_status blocks_read(const char *json, struct header *header, ckpt_error *err);
