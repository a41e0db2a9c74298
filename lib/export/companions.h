/* The tensor files that go along with the main model, such as other adapters and a VAE. */
#pragma once

#include "export/side_files.h"
#include "format/run/manifest.h"
#include "transform/average.h"

struct companion {
    char *name; /* of its file or index in the source */
    char *stem;
    ckpt_reader *reader;
    const struct manifest_entry *item; /* if it is one */
    bool sharded, compressed;
};

/* Start from {0}. */
struct companions {
    struct companion *at;
    size_t count, capacity;
};

/*
 * Opens the tensor files of `side`, and takes them out of it. The caller clears `companions`, also
 * on failure.
 */
MUST_CHECK ckpt_status companions_open(struct companions *companions, struct side_files *side,
                                       struct io *io, ckpt_error *err);

/* NULL if none has that stem. */
const struct companion *companions_find(const struct companions *companions, const char *stem);

/* Writes it, or else the result of an open `average` under its name. */
MUST_CHECK ckpt_status companion_write(const struct companion *companion,
                                       const struct average *average, const struct side_files *side,
                                       struct filling *to, ckpt_error *err);

void companions_clear(struct companions *companions);
