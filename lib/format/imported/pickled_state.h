/* Choosing an entry of a pickled state, and giving each array in it a dotted name. */
#pragma once

#include "format/imported/imported.h"
#include "format/imported/pickled_array.h"

/* Adds the arrays of the entry that `file` asks for, and notes all else in it as left out. */
MUST_CHECK ckpt_status pickled_list(struct imported *file, const struct pickled *pickled,
                                    ckpt_error *err);

/* For a file that is one pickle, as Paddle's are. */
MUST_CHECK ckpt_status pickled_parse_file(struct imported *file, ckpt_error *err);
