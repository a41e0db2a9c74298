/* Which files below a folder belong to the model in it, as far as their names tell. */
#pragma once

#include "base/text.h"
#include "format/run/manifest.h"

struct belongings {
    const char *folder;
    const char *destination;         /* is passed over, if it is inside */
    const struct manifest *manifest; /* optional: has the roles of the files */
    bool has_main;                   /* a model at the top is written from a reader */
    bool any_format;                 /* no safetensors stand for it, so no weights are a copy */

    struct file_records *files; /* gets those that belong, with their sizes */
    struct strings *left;       /* gets the rest, but for hidden files and training state */
};

/* A folder that is left as a whole is named once, with a final slash. */
MUST_CHECK ckpt_status belongings_find(const struct belongings *search, ckpt_error *err);
