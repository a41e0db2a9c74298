/* Which of a dict's tensors are stored, which are aliases, and which shard each goes to. */
#include "write/layout.h"

#include "base/alloc.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/transfer.h"

/* Beyond any disk, and low enough that offsets and counts of bits cannot overflow. */
#define MAX_BYTES (1ULL << 60)

static ckpt_status find_aliases(struct layout *layout, bool dedupe, ckpt_error *err)
{
    if (dedupe)
        TRY(dict_find_tied(layout->dict, layout->stored_as, err));
    for (size_t i = 0; i < layout->count; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(layout->dict, i);
        if (tensor->flags & TENSOR_IS_ALIAS)
            layout->stored_as[i] = layout->stored_as[dict_index(layout->dict, tensor->context)];
        else if (!dedupe)
            layout->stored_as[i] = i;
    }
    return CKPT_OK;
}

static ckpt_status measure(struct layout *layout, ckpt_error *err)
{
    for (size_t i = 0; i < layout->count; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(layout->dict, i);
        if (layout->stored_as[i] != i)
            continue;
        TRY(tensor_check_source(tensor, err));
        if (tensor->bytes > MAX_BYTES - layout->bytes)
            return error_set(err, CKPT_LIMIT, "tensor \"%s\" takes the dict past 2^60 bytes",
                             tensor->name);
        layout->bytes += tensor->bytes;
    }
    return CKPT_OK;
}

/*
 * Adds shards for the stored tensors whose mark in `frozen` (optional) is `wanted`: greedily, in
 * the dict's order. A tensor is never split, so one over the limit gets its own.
 */
static void add_shards(struct layout *layout, const bool *frozen, bool wanted, uint64_t limit)
{
    size_t first = layout->shard_count;
    uint64_t filled = 0;
    for (size_t i = 0; i < layout->count; i++) {
        uint64_t bytes = ckpt_dict_at(layout->dict, i)->bytes;
        if (layout->stored_as[i] != i || (frozen && frozen[i] != wanted))
            continue;
        if (layout->shard_count == first || (limit && filled && bytes && filled + bytes > limit)) {
            layout->shard_count++;
            filled = 0;
        }
        layout->shard[i] = layout->shard_count - 1;
        filled += bytes;
    }
}

static ckpt_status arrange(struct layout *layout, const ckpt_options *options, ckpt_error *err)
{
    struct header_request *request = &layout->request;
    layout->stored_as = mem_zeroed(layout->count, sizeof *layout->stored_as);
    layout->shard = mem_zeroed(layout->count, sizeof *layout->shard);
    request->tensors = mem_zeroed(layout->count, sizeof(const ckpt_tensor *));
    if (!layout->stored_as || !layout->shard || !request->tensors)
        return error_no_memory(err);
    TRY(find_aliases(layout, options->flags & CKPT_DEDUPE, err));
    size_t aliases = 0;
    for (size_t i = 0; i < layout->count; i++)
        aliases += layout->stored_as[i] != i;
    if (!(request->aliases = mem_zeroed(aliases, sizeof *request->aliases)))
        return error_no_memory(err);
    TRY(measure(layout, err));
    add_shards(layout, NULL, false, options->max_shard_size);
    layout->shard_count += layout->shard_count == 0;
    return CKPT_OK;
}

static ckpt_status lay_out(struct layout *layout, const ckpt_dict *dict,
                           const ckpt_options *options, ckpt_error *err)
{
    *layout = (struct layout){
        .dict = dict,
        .count = ckpt_dict_count(dict),
        .request = {.checksummed = !(options->flags & CKPT_NO_CHECKSUM)},
    };
    ckpt_status status = arrange(layout, options, err);
    if (status != CKPT_OK)
        layout_clear(layout);
    return status;
}

ckpt_status layout_init(struct layout *layout, const ckpt_dict *dict, const ckpt_options *options,
                        ckpt_error *err)
{
    *layout = (struct layout){0};
    const ckpt_tensor *block = dict_first_block(dict);
    if (block)
        return error_set(err, CKPT_INVALID,
                         "tensor \"%s\" is a block of a larger one, and only a run saves those, in "
                         "items that are not per-rank; save to a run, and export the checkpoint",
                         block->name);
    return lay_out(layout, dict, options, err);
}

/* Other libraries check it in every shard, and it does not change from step to step. */
#define FORMAT_KEY "format"

static bool has_more_than_tensors(const ckpt_dict *dict)
{
    return dict_tree(dict) ||
           ckpt_dict_metadata_key(dict, ckpt_dict_metadata(dict, FORMAT_KEY) != NULL);
}

/*
 * Tied tensors are frozen only if all their names are. Readers find a shard by its tensors, so if
 * all are frozen, the smallest is left to carry the metadata.
 */
static void mark_frozen(const struct layout *layout, bool *frozen)
{
    const ckpt_tensor *tensors = ckpt_dict_at(layout->dict, 0);
    for (size_t i = 0; i < layout->count; i++)
        frozen[i] = true;
    for (size_t i = 0; i < layout->count; i++)
        if (!(tensors[i].flags & (CKPT_TENSOR_FROZEN | TENSOR_IS_ALIAS)))
            frozen[layout->stored_as[i]] = false;
    size_t smallest = DICT_ABSENT;
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->stored_as[i] != i)
            continue;
        if (!frozen[i])
            return;
        if (smallest == DICT_ABSENT || tensors[i].bytes < tensors[smallest].bytes)
            smallest = i;
    }
    if (has_more_than_tensors(layout->dict))
        frozen[smallest] = false;
}

static ckpt_status set_frozen_apart(struct layout *layout, uint64_t limit, ckpt_error *err)
{
    if (!(layout->frozen_metadata = ckpt_dict_new()))
        return error_no_memory(err);
    TRY(ckpt_dict_set_metadata(layout->frozen_metadata, FORMAT_KEY,
                               ckpt_dict_metadata(layout->dict, FORMAT_KEY), err));
    bool *frozen = mem_zeroed(layout->count, sizeof *frozen);
    if (!frozen)
        return error_no_memory(err);
    mark_frozen(layout, frozen);
    layout->shard_count = 0;
    add_shards(layout, frozen, true, limit);
    layout->frozen_count = layout->shard_count;
    add_shards(layout, frozen, false, limit);
    mem_free(frozen);
    return CKPT_OK;
}

ckpt_status layout_init_frozen(struct layout *layout, const ckpt_dict *dict,
                               const ckpt_options *options, ckpt_error *err)
{
    TRY(layout_init(layout, dict, options, err));
    ckpt_status status =
        layout->count ? set_frozen_apart(layout, options->max_shard_size, err) : CKPT_OK;
    if (status != CKPT_OK)
        layout_clear(layout);
    return status;
}

static ckpt_status collect_rank_tensors(ckpt_dict *rank_tensors, const ckpt_dict *dict,
                                        uint32_t rank, ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(dict); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(dict, i);
        ckpt_tensor whole = tensor_whole(tensor);
        if (tensor_is_block(tensor) && whole.bytes) {
            if (tensor->bytes && !(tensor->flags & CKPT_TENSOR_REPLICA))
                TRY(dict_append(rank_tensors, tensor, err));
        } else if (rank == 0) {
            /* Every block of a tensor without elements is empty, so that one is stored whole. */
            TRY(dict_append(rank_tensors, tensor_is_block(tensor) ? &whole : tensor, err));
        }
    }
    return rank == 0 ? dict_copy_metadata(rank_tensors, dict, err) : CKPT_OK;
}

ckpt_status layout_init_rank(struct layout *layout, const ckpt_dict *dict, uint32_t rank,
                             const ckpt_options *options, ckpt_error *err)
{
    *layout = (struct layout){0};
    ckpt_options one_file = *options;
    one_file.max_shard_size = 0;
    ckpt_dict *rank_tensors = ckpt_dict_new();
    ckpt_status status =
        rank_tensors ? collect_rank_tensors(rank_tensors, dict, rank, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = lay_out(layout, rank_tensors, &one_file, err);
    if (status == CKPT_OK)
        layout->rank_tensors = rank_tensors;
    else
        ckpt_dict_free(rank_tensors);
    return status;
}

void layout_clear(struct layout *layout)
{
    ckpt_dict_free(layout->rank_tensors);
    ckpt_dict_free(layout->frozen_metadata);
    mem_free(layout->stored_as);
    mem_free(layout->shard);
    mem_free((void *)layout->request.tensors);
    mem_free(layout->request.aliases);
    *layout = (struct layout){0};
}

const struct header_request *layout_request(struct layout *layout, size_t shard)
{
    struct header_request *request = &layout->request;
    request->metadata = shard < layout->frozen_count ? layout->frozen_metadata : layout->dict;
    request->count = 0;
    request->alias_count = 0;
    for (size_t i = 0; i < layout->count; i++) {
        size_t stored = layout->stored_as[i];
        if (layout->shard[stored] != shard)
            continue;
        const ckpt_tensor *tensor = ckpt_dict_at(layout->dict, i);
        if (stored == i)
            request->tensors[request->count++] = tensor;
        else
            request->aliases[request->alias_count++] =
                (struct alias){tensor->name, ckpt_dict_at(layout->dict, stored)};
    }
    return request;
}
