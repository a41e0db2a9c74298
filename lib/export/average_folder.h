/* Averaging the weights that go along with the main model, or refusing what cannot be. */
#pragma once

#include "export/companions.h"
#include "transform/average.h"

/* What the sources of an average have besides their main models. Start from {0}. */
struct average_folder {
    const struct average *average; /* of the main models */
    const struct companions *newest;
    struct other_source *sources; /* the newest one's is unused */
};

/*
 * Refuses sources whose other weights differ from those of the newest, `side` and `newest`, in
 * their names, or in bytes that cannot be averaged. The caller clears `folder`, also on failure.
 */
MUST_CHECK ckpt_status average_folder_open(struct average_folder *folder,
                                           const struct side_files *side,
                                           const char *const *exclude, struct filling *to,
                                           ckpt_error *err);

MUST_CHECK ckpt_status average_folder_write(const struct average_folder *folder,
                                            const struct side_files *side, struct filling *to,
                                            ckpt_error *err);

void average_folder_clear(struct average_folder *folder);
