/* Checking the files of a new item one at a time, and recording where its blocks lie. */
#pragma once

#include "format/run/manifest.h"
#include "tensor/arena.h"

/* Start from {0}, and clear it whatever the results. */
struct survey {
    ckpt_dict *contents; /* the whole tensors that the files have any of */
    struct surveyed *tensors;
    size_t capacity;
    struct arena links;
};

/* Fails as reader_open_recorded would, but holds only one header at a time. */
MUST_CHECK ckpt_status survey_files(struct survey *survey, const char *folder,
                                    const struct file_records *files, ckpt_error *err);

/* Gives `entry` the "blocks" for its shapes, unless they are too irregular for a manifest. */
MUST_CHECK ckpt_status survey_record(struct survey *survey, struct manifest_entry *entry,
                                     ckpt_error *err);
void survey_clear(struct survey *survey);
