/* Reading a header's metadata: the user's strings, and libckpt's extras under "ckpt.". */
#pragma once

#include "format/safetensors/header.h"

/* The extras' values, each borrowed or NULL; start from {0}. */
struct extras {
    const char *added;
    const char *aliases;
    const char *blocks;
    const char *checksums;
    const char *tree;
    const char *version;
};

/* Files one metadata string under `extras` or in `dict`. */
MUST_CHECK ckpt_status extras_add(struct extras *extras, ckpt_dict *dict, const char *key,
                                  const char *value, ckpt_error *err);

/* Gives CKPT_TOO_NEW if the file says that it needs a later libckpt, and that is not stale. */
MUST_CHECK ckpt_status extras_check_version(const struct extras *extras,
                                            const struct header *header, ckpt_error *err);

/* Completes a `header` that has its stored tensors and exactly their extents. */
MUST_CHECK ckpt_status extras_apply(const struct extras *extras, struct header *header,
                                    ckpt_error *err);
