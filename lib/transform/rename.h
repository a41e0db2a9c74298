/* The new names of stored tensors: by the rename rules, and then by a model's base prefix. */
#pragma once

#include "base/text.h"
#include "transform/pattern.h"

/* Checks the `pairs` of ckpt_restore_rules::rename (optional), and adds them to `set`. */
MUST_CHECK ckpt_status rename_compile(struct patterns *set, const char *const *pairs,
                                      ckpt_error *err);

/* Adds to `names` the new name of each tensor of `stored`. */
MUST_CHECK ckpt_status rename_all(struct patterns *set, const ckpt_dict *stored,
                                  struct strings *names, ckpt_error *err);

/*
 * Adds `prefix` to those `names`, or drops it, if only one of `stored` and `targets` uses it and
 * more then match. A name that is a target stays, as does a head that lies outside the prefix.
 */
MUST_CHECK ckpt_status rename_by_base(const char *prefix, const ckpt_dict *stored,
                                      const ckpt_dict *targets, struct strings *names,
                                      ckpt_error *err);
