/* The index of a sharded model, to and from bytes, and the names of its files. */
#pragma once

#include <inttypes.h>
#include <jansson.h>

#include "base/path.h"
#include "format/run/record.h"

#define TENSOR_SUFFIX ".safetensors"
#define COMPRESSED_SUFFIX ".ckptz"

/* Added to a model's file name: "model.safetensors.index.json". */
#define INDEX_SUFFIX ".index.json"

/* It ends the stems of what one rank of a group has written: "model.rank-00003". */
#define RANK_INFIX ".rank-"
#define RANK_FORMAT RANK_INFIX "%05" PRIu32

/* Whichever of TENSOR_SUFFIX and COMPRESSED_SUFFIX `name` ends in, or NULL. */
const char *index_tensor_suffix(const char *name);

/* "`stem`-00001-of-00004`suffix`", for `number` 1 and `count` 4. */
MUST_CHECK ckpt_status index_shard_name(struct path *name, const char *stem, const char *suffix,
                                        size_t number, size_t count, ckpt_error *err);

/* Whether `name` is any shard's name for `stem`, compressed or not. */
bool index_is_shard_name(const char *name, const char *stem);

/*
 * Whether `name` is that of a shard of any model. Hugging Face's libraries have put a variant both
 * before and after the numbers: "model-00001-of-00002.fp16.safetensors".
 */
bool index_is_any_shard_name(const char *name);

/* Whether `name` is that of a variant's index, such as "model.safetensors.index.fp16.json". */
bool index_is_variant_name(const char *name);

/* Whether a file called `name` is read as an index. */
bool index_is_name(const char *name);

struct index_entry {
    const char *tensor;
    size_t shard; /* a position in `shards` */
};

/* Start from {0}. */
struct index {
    /* By name. Where `tensors` is set, `crc` is the shard's header checksum. Sizes are unused. */
    struct file_records shards;
    struct index_entry *entries; /* freed by index_clear; the names are borrowed */
    size_t entry_count;
    uint64_t total_size;       /* of the tensors; only written */
    uint64_t total_parameters; /* only written */
    json_t *document;          /* holds the names of a parsed index */
};

/* A file name that would leave the index's folder is CKPT_DAMAGED, like any other fault. */
MUST_CHECK ckpt_status index_parse(const char *bytes, size_t length, const char *path,
                                   struct index *index, ckpt_error *err);

/* A tensor name with U+0000 cannot be indexed: CKPT_INVALID. Free `text` with mem_free. */
MUST_CHECK ckpt_status index_to_text(const struct index *index, char **text, ckpt_error *err);
void index_clear(struct index *index);
