/* Refusing a model whose weights were saved as empty placeholders. */
#pragma once

#include "export/filling.h"

/* Checks all that `source` holds. If only a few weights are empty, that is a warning. */
MUST_CHECK ckpt_status placeholders_check(const ckpt_reader *source, struct filling *to,
                                          ckpt_error *err);
