/* Finding the tensors that give quantised weights their meaning. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/*
 * Makes an array, to free with mem_free, that says of each tensor whether it is a scale, an offset
 * or a code book in a module that has quantised weights. Those must stay as they are.
 */
MUST_CHECK ckpt_status scales_find(const ckpt_dict *dict, bool **is_scale, ckpt_error *err);
