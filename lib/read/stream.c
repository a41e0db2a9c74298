/* A reader's tensors as sources that verify what passes through them. */
#include "base/alloc.h"
#include "read/by_tensor.h"
#include "tensor/dict.h"

struct stream {
    struct box_read box_read;
    _Atomic uint64_t passed; /* the bytes that it has given, until that is all of them */
};

static ckpt_status read_stream(void *context, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *err)
{
    struct stream *stream = context;
    const struct location *location = stream->box_read.location;
    if (stream->passed == location->tensor->bytes)
        return by_tensor_peek(location, offset, buffer, length, err);
    TRY(by_tensor_fetch(&stream->box_read, offset, buffer, length, err));
    stream->passed += length;
    return CKPT_OK;
}

static ckpt_status attach_streams(const ckpt_reader *reader, ckpt_dict *dict, ckpt_error *err)
{
    size_t count = ckpt_dict_count(dict);
    struct stream *streams = mem_zeroed(count, sizeof *streams);
    TRY(dict_own_block(dict, streams, err));
    struct tile_crc *running_crcs = mem_zeroed(reader->part_count, sizeof *running_crcs);
    TRY(dict_own_block(dict, running_crcs, err));
    ckpt_tensor *tensors = dict_tensors(dict);
    for (size_t i = 0; i < count; i++) {
        const struct location *location = &reader->locations[i];
        streams[i].box_read = (struct box_read){
            .location = location,
            .box = box_of(location->tensor),
            .running_crcs = running_crcs + (location->parts - reader->parts),
            .direct = by_tensor_should_be_direct(location, reader->options.io_mode)};
        if (!location_is_sequential(location))
            tensors[i].flags |= CKPT_TENSOR_CONCURRENT;
        tensors[i].source = read_stream;
        tensors[i].context = &streams[i];
    }
    return CKPT_OK;
}

ckpt_status reader_stream(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err)
{
    TRY(catalog_copy(reader, dict, err));
    return catalog_finish_copy(attach_streams(reader, *dict, err), dict);
}
