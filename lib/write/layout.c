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

/* Greedily, in the dict's order. A tensor is never split, so one over the limit gets its own. */
static ckpt_status fill_shards(struct layout *layout, uint64_t limit, ckpt_error *err)
{
    uint64_t filled = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(layout->dict, i);
        if (layout->stored_as[i] != i)
            continue;
        TRY(tensor_check_source(tensor, err));
        if (tensor->bytes > MAX_BYTES - layout->bytes)
            return error_set(err, CKPT_LIMIT, "tensor \"%s\" takes the dict past 2^60 bytes",
                             tensor->name);
        if (limit && filled && tensor->bytes && filled + tensor->bytes > limit) {
            layout->shard_count++;
            filled = 0;
        }
        layout->shard[i] = layout->shard_count - 1;
        layout->bytes += tensor->bytes;
        filled += tensor->bytes;
    }
    return CKPT_OK;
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
    return fill_shards(layout, options->max_shard_size, err);
}

static ckpt_status lay_out(struct layout *layout, const ckpt_dict *dict,
                           const ckpt_options *options, ckpt_error *err)
{
    *layout = (struct layout){
        .dict = dict,
        .count = ckpt_dict_count(dict),
        .shard_count = 1,
        .request = {.metadata = dict, .checksummed = !(options->flags & CKPT_NO_CHECKSUM)},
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
    mem_free(layout->stored_as);
    mem_free(layout->shard);
    mem_free((void *)layout->request.tensors);
    mem_free(layout->request.aliases);
    *layout = (struct layout){0};
}

const struct header_request *layout_request(struct layout *layout, size_t shard)
{
    struct header_request *request = &layout->request;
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
