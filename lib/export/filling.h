/* A model folder while it is being filled. */
#pragma once

#include "base/path.h"
#include "base/text.h"
#include "format/run/record.h"
#include "io/call.h"

/* Set the first four fields, and leave the rest zero. */
struct filling {
    const char *folder;
    const char *shown; /* the destination, as messages name it */
    ckpt_dtype dtype;  /* to cast to, or 0 */
    struct io io;

    struct file_records written;
    struct strings subfolders;
    struct strings warnings; /* to log once the folder is in place */
};

/* Gives the path of the new file `name`, and makes the folders that lead to it. */
MUST_CHECK ckpt_status filling_place(struct filling *filling, const char *name, struct path *path,
                                     ckpt_error *err);

MUST_CHECK ckpt_status filling_sync_subfolders(const struct filling *filling, ckpt_error *err);

/* Takes over `line`, which is NULL without memory. */
MUST_CHECK ckpt_status filling_warn(struct filling *filling, char *line, ckpt_error *err);

void filling_clear(struct filling *filling);
