/* Reading "ckpt.blocks", and checking it against the tensors of its header. */
#include "format/safetensors/blocks.h"

#include <string.h>

#include "format/json/scanner.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"

static ckpt_status read_numbers(struct scanner *in, const char *key, uint64_t *numbers,
                                uint32_t count)
{
    TRY(scanner_expect(in, key));
    TRY(scanner_expect(in, ":"));
    TRY(scanner_expect(in, "["));
    for (uint32_t i = 0; i < count; i++) {
        if (i > 0)
            TRY(scanner_expect(in, ","));
        TRY(scanner_unsigned(in, &numbers[i]));
    }
    return scanner_expect(in, "]");
}

static ckpt_status read_position(struct scanner *in, const ckpt_tensor *tensor, ckpt_dict *blocks)
{
    uint64_t start[TENSOR_MAX_RANK];
    uint64_t whole[TENSOR_MAX_RANK];
    TRY(scanner_expect(in, "{"));
    TRY(read_numbers(in, "\"start\"", start, tensor->rank));
    TRY(scanner_expect(in, ","));
    TRY(read_numbers(in, "\"whole\"", whole, tensor->rank));
    TRY(scanner_expect(in, "}"));
    ckpt_tensor block = *tensor;
    block.start = start;
    block.whole_shape = whole;
    TRY(block_check(&block, in->err));
    return dict_append(blocks, &block, in->err);
}

static ckpt_status read_block(struct scanner *in, const char *name, void *context)
{
    struct header *header = context;
    const ckpt_tensor *tensor = ckpt_dict_find(header->dict, name);
    ckpt_status status = tensor ? read_position(in, tensor, header->blocks)
                                : error_set(in->err, CKPT_DAMAGED, "the file does not hold it");
    return status == CKPT_OK ? status : error_prepend(in->err, status, "tensor \"%s\": ", name);
}

static ckpt_status check_aliases(const struct header *header, ckpt_error *err)
{
    for (size_t i = header->stored; i < ckpt_dict_count(header->dict); i++) {
        const char *name = ckpt_dict_at(header->dict, i)->name;
        const char *stored_as = ckpt_dict_at(header->dict, header->extents[i].stored_as)->name;
        const ckpt_tensor *alias = ckpt_dict_find(header->blocks, name);
        const ckpt_tensor *stored = ckpt_dict_find(header->blocks, stored_as);
        if (alias && stored ? block_compare_places(alias, stored) != 0 : alias != stored)
            return error_set(err, CKPT_DAMAGED, "\"%s\" is an alias of \"%s\", but lies elsewhere",
                             name, stored_as);
    }
    return CKPT_OK;
}

static ckpt_status read_blocks(struct scanner *in, struct header *header)
{
    in->document = "value";
    header->blocks = ckpt_dict_new();
    if (!header->blocks)
        return error_no_memory(in->err);
    TRY(scanner_object(in, read_block, header));
    TRY(scanner_end(in));
    return check_aliases(header, in->err);
}

ckpt_status blocks_read(const char *json, struct header *header, ckpt_error *err)
{
    struct scanner in;
    TRY(scanner_init(&in, json, strlen(json), err));
    ckpt_status status = read_blocks(&in, header);
    scanner_clear(&in);
    if (status == CKPT_OK || status == CKPT_NO_MEMORY)
        return status;
    ckpt_dict_free(header->blocks);
    header->blocks = NULL;
    /* Another tool may have copied the key into a file of other tensors. */
    if (!header->checksummed)
        return CKPT_OK;
    return error_prepend(err, CKPT_DAMAGED, "\"" KEY_BLOCKS "\" is malformed: ");
}
