/* Whether a call on a file of the Lightning plug-in is about its weights, or about all of it. */
#pragma once

#include "base/error.h"

/* The suffix of such files. */
#define LIGHTNING_SUFFIX ".ckpt"

/*
 * As ckpt_reader_open_weights, without targets. With `rather_all`, only rules that name something
 * among the weights choose those.
 */
MUST_CHECK ckpt_status weights_open_by_rules(const ckpt_reader *reader,
                                             const ckpt_restore_rules *rules, bool rather_all,
                                             ckpt_reader **weights, ckpt_error *err);

/* Names the entries of `reader` that `destination` does not get. */
MUST_CHECK ckpt_status weights_warn_of_rest(const ckpt_reader *reader, const char *destination,
                                            ckpt_error *err);
