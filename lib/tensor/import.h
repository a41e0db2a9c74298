/* Checking a caller's tensor, and bringing it into the form that a dict holds. */
#pragma once

#include "base/error.h"

/* The one name that a tensor cannot have: a file keeps its metadata there. */
#define METADATA_NAME "__metadata__"

/* `ours` borrows the name and the arrays of `theirs`. */
MUST_CHECK ckpt_status tensor_import(ckpt_tensor *ours, const ckpt_tensor *theirs, ckpt_error *err);
