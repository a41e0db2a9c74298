/* Keeping tied tensors stored once, where their source has them so for its loader's sake. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* The sources of a file. A name stays an alias only if it is the same one in all of them. */
struct ties {
    const ckpt_reader *const *readers;
    size_t count; /* 0: every name gets its bytes */
};

/* Whether `source` is a Hugging Face folder whose aliases are those that its library leaves out. */
MUST_CHECK ckpt_status ties_are_librarys(const ckpt_reader *source, bool *are, ckpt_error *err);

/*
 * Makes a dict to write in place of `tensors`, which have their sources' names; or gives NULL if no
 * name stays an alias. The caller frees it, also on failure.
 */
MUST_CHECK ckpt_status ties_keep(const struct ties *ties, const ckpt_dict *tensors,
                                 ckpt_dict **tied, ckpt_error *err);
