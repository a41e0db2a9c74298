/* What a prune of the folder must leave to the uploader, which knows the store as it is now. */
#pragma once

#include "remote/remote.h"

/* The hook spare. It notes in the remote what it has `deferred`, and what the plan has `held`. */
void spare_for_store(ckpt_run *run, ckpt_plan *plan, bool is_current);
