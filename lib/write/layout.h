/* Which of a dict's tensors are stored, which are aliases, and which shard each goes to. */
#pragma once

#include "format/safetensors/header.h"

/* The flag of a tensor from writer_add_alias, whose context is the name that has the bytes. */
#define TENSOR_IS_ALIAS (1u << 31)

struct layout {
    const ckpt_dict *dict;
    ckpt_dict *rank_tensors; /* NULL, or else `dict`, which is then the layout's own */
    size_t count;
    size_t *stored_as;  /* the position of the tensor that has the bytes: its own unless an alias */
    size_t *shard;      /* of each stored tensor */
    size_t shard_count; /* at least 1 */
    size_t frozen_count; /* of the shards, which come first and have neither metadata nor tree */
    ckpt_dict *frozen_metadata; /* what those have instead, or NULL */
    uint64_t bytes;             /* of the stored tensors */
    struct header_request request;
};

/* Also checks that every tensor can be saved, which a block cannot. On failure `layout` is left
 * clear. */
MUST_CHECK ckpt_status layout_init(struct layout *layout, const ckpt_dict *dict,
                                   const ckpt_options *options, ckpt_error *err);

/* The same, but the frozen tensors get shards whose bytes depend on no other tensor. */
MUST_CHECK ckpt_status layout_init_frozen(struct layout *layout, const ckpt_dict *dict,
                                          const ckpt_options *options, ckpt_error *err);

/* The same for the one file that `rank` writes of a sharded item. */
MUST_CHECK ckpt_status layout_init_rank(struct layout *layout, const ckpt_dict *dict, uint32_t rank,
                                        const ckpt_options *options, ckpt_error *err);
void layout_clear(struct layout *layout);

/* What one shard holds. It is valid until the next call. */
const struct header_request *layout_request(struct layout *layout, size_t shard);
