/* A reader's tensors as sources that verify what passes through them. */
#include "base/alloc.h"
#include "read/by_tensor.h"
#include "tensor/dict.h"

static ckpt_status read_stream(void *box_read, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *err)
{
    return by_tensor_fetch(box_read, offset, buffer, length, err);
}

static ckpt_status attach_streams(const ckpt_reader *reader, ckpt_dict *dict, ckpt_error *err)
{
    size_t count = ckpt_dict_count(dict);
    struct box_read *box_reads = mem_zeroed(count, sizeof *box_reads);
    TRY(dict_own_block(dict, box_reads, err));
    struct tile_crc *running_crcs = mem_zeroed(reader->part_count, sizeof *running_crcs);
    TRY(dict_own_block(dict, running_crcs, err));
    ckpt_tensor *tensors = dict_tensors(dict);
    for (size_t i = 0; i < count; i++) {
        const struct location *location = &reader->locations[i];
        box_reads[i] = (struct box_read){
            .location = location,
            .box = box_of(location->tensor),
            .running_crcs = running_crcs + (location->parts - reader->parts),
            .direct = by_tensor_should_be_direct(location, reader->options.io_mode)};
        tensors[i].flags |= CKPT_TENSOR_CONCURRENT;
        tensors[i].source = read_stream;
        tensors[i].context = &box_reads[i];
    }
    return CKPT_OK;
}

ckpt_status reader_stream(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err)
{
    TRY(catalog_copy(reader, dict, err));
    return catalog_finish_copy(attach_streams(reader, *dict, err), dict);
}
