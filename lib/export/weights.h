/* Writing one model's tensors, cast if need be, under the names that its loader looks for. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "export/filling.h"
#include "export/ties.h"

struct weights {
    /* Such as "model" or "policy/adapter_model". NULL: the destination is itself a tensor file. */
    const char *stem;
    ckpt_dict *tensors; /* as in struct export_request */
    /* That they come from. It may be NULL, unless they have a tree or are an `item`. */
    const ckpt_reader *source;
    const struct manifest_entry *item; /* optional: of `source`, if they are just what it stores */
    bool one_file;                     /* whatever the shard size; an adapter always is */
    uint32_t flags;                    /* CKPT_COMPRESS */
    struct ties ties;
    /* Optional: puts the tensors into the folder in its own way, once they are cast. */
    ckpt_status (*write)(void *context, const ckpt_dict *tensors, struct filling *to,
                         ckpt_error *err);
    void *context;
};

MUST_CHECK ckpt_status weights_write(const struct weights *weights, struct filling *to,
                                     ckpt_error *err);
