/* A reader's tensors as sources that verify what passes through them. */
#include "base/alloc.h"
#include "read/by_tensor.h"
#include "tensor/dict.h"

static ckpt_status read_stream(void *weave, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *err)
{
    return weave_fetch(weave, offset, buffer, length, err);
}

static ckpt_status attach_streams(const ckpt_reader *reader, ckpt_dict *dict, ckpt_error *err)
{
    size_t count = ckpt_dict_count(dict);
    struct weave *weaves = mem_zeroed(count, sizeof *weaves);
    TRY(dict_own_block(dict, weaves, err));
    struct tally *tallies = mem_zeroed(reader->part_count, sizeof *tallies);
    TRY(dict_own_block(dict, tallies, err));
    ckpt_tensor *tensors = dict_tensors(dict);
    for (size_t i = 0; i < count; i++) {
        const struct place *place = &reader->places[i];
        weaves[i] =
            (struct weave){.place = place,
                           .box = box_of(place->tensor),
                           .tallies = tallies + (place->parts - reader->parts),
                           .direct = weave_should_be_direct(place, reader->options.io_mode)};
        tensors[i].flags |= CKPT_TENSOR_CONCURRENT;
        tensors[i].source = read_stream;
        tensors[i].context = &weaves[i];
    }
    return CKPT_OK;
}

ckpt_status reader_stream(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err)
{
    TRY(catalog_copy(reader, dict, err));
    return catalog_hand_over(attach_streams(reader, *dict, err), dict);
}
