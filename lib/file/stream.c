/* A reader's tensors as sources that verify what passes through them. */
#include "base/alloc.h"
#include "file/catalog.h"
#include "tensor/dict.h"

struct stream {
    struct place *place;
    struct tally tally;
};

static ckpt_status read_stream(void *context, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *err)
{
    struct stream *stream = context;
    struct place *place = stream->place;
    bool verify = place->file->header.checksummed;
    uint32_t crc = 0;
    TRY(stored_fetch_summed(place->file, buffer, length, place->offset + offset,
                            verify ? &crc : NULL, err));
    return verify ? tally_add(&stream->tally, place, offset, length, crc, err) : CKPT_OK;
}

static ckpt_status attach_streams(const ckpt_reader *reader, ckpt_dict *dict, ckpt_error *err)
{
    size_t count = ckpt_dict_count(dict);
    struct stream *streams = mem_zeroed(count, sizeof *streams);
    TRY(dict_own_block(dict, streams, err));
    ckpt_tensor *tensors = dict_tensors(dict);
    for (size_t i = 0; i < count; i++) {
        streams[i].place = reader->places[i].stored;
        tensors[i].flags |= CKPT_TENSOR_CONCURRENT;
        tensors[i].source = read_stream;
        tensors[i].context = &streams[i];
    }
    return CKPT_OK;
}

ckpt_status reader_stream(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err)
{
    TRY(catalog_copy(reader, dict, err));
    return catalog_hand_over(attach_streams(reader, *dict, err), dict);
}
