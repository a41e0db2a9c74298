/* Finding the model in a folder that has only other tools' files. */
#pragma once

#include "base/path.h"
#include "base/text.h"

/* The one of the `names` that a library gives its model, or NULL. */
const char *locate_usual_import(const struct strings *names);

/* Sets `name` to one of the `names` in `folder`, or to NULL. Several models are CKPT_INVALID. */
MUST_CHECK ckpt_status locate_imported(const char *folder, const struct strings *names,
                                       const char **name, ckpt_error *err);
