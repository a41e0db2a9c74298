/* What can be told of another tool's files without checksums: whether they are whole, and an id. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "io/walk.h"

/* One look at another tool's folder. Names are from that folder. */
struct examination {
    ckpt_checkpoint *checkpoint;
    struct listing listing;
    struct strings parts;  /* the subfolders that hold parts of the model */
    bool weights_unproven; /* some are pickled, or have a tensor without elements */
    bool unsampled;        /* the weights that are checked now stay out of the id */
    uint32_t state_crc, sizes_crc, samples_crc; /* what its id is made of */
};

/* A file that is missing or in the wrong format was not written to its end, which is damage. */
ckpt_status foreign_as_damage(ckpt_status status, ckpt_error *err);

/* Checks that a file is not cut short, if its name tells its format. */
MUST_CHECK ckpt_status foreign_check_file(const char *path, ckpt_error *err);

/* A symlink counts as a file. The next two go through all of them. */
bool examination_has(const struct examination *exam, const char *name);
size_t examination_count(const struct examination *exam);
const char *examination_name(const struct examination *exam, size_t index);
size_t examination_count_matches(const struct examination *exam, const char *glob);

/* Checks each of the files that are `wanted`, and that none of its set is known to be missing. */
MUST_CHECK ckpt_status examination_check_each(const struct examination *exam,
                                              bool (*wanted)(const char *name), ckpt_error *err);

/* Takes a file into the id, unless `unsampled` is set. */
MUST_CHECK ckpt_status examination_sample(struct examination *exam, const char *name,
                                          ckpt_error *err);

/*
 * Checks and samples the weights `name`, which is safetensors, a pickle or an index of either.
 * Safetensors at the top of the folder become the item.
 */
MUST_CHECK ckpt_status examination_add_weights(struct examination *exam, const char *name,
                                               ckpt_error *err);
