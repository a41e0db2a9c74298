/* Warning of sources of an average whose configs give the same tensors another meaning. */
#pragma once

#include "export/filling.h"
#include "export/side_files.h"

/* A config that either lacks, or that cannot be read as JSON, is not compared. */
MUST_CHECK ckpt_status differing_configs_warn(const struct side_files *newest,
                                              const struct side_files *other, struct filling *to,
                                              ckpt_error *err);
