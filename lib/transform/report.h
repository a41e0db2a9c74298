/* The outcome for each name of a restore or a conversion. */
#pragma once

#include "base/error.h"

/* Notes the name, dtype and shape of `tensor` under a ckpt_outcome, unless that name is there. */
MUST_CHECK ckpt_status report_note(ckpt_report *report, int32_t outcome, const ckpt_tensor *tensor,
                                   ckpt_error *err);
