/* A reader's tensors as sources that verify what passes through them. */
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "file/catalog.h"
#include "tensor/dict.h"

/* Up to this length, the page cache's read-ahead serves better than a direct read. */
#define SMALL_READ (512u << 10)

struct stream {
    struct place *place;
    struct tally tally;
    bool direct;
};

/*
 * Reads past the page cache, though neither `buffer` nor `offset` is aligned: as many blocks as fit
 * into the buffer, which are then moved into place, and the few that remain by way of the stack.
 */
static ckpt_status fetch_direct(struct stored_file *file, char *buffer, size_t length,
                                uint64_t offset, ckpt_error *err)
{
    size_t gap = round_up((uintptr_t)buffer, OS_BLOCK) - (uintptr_t)buffer;
    size_t blocks = (length - gap) / OS_BLOCK * OS_BLOCK;
    size_t unwanted = offset % OS_BLOCK, done = blocks - unwanted;
    TRY(stored_fetch(file, buffer + gap, blocks, offset - unwanted, true, err));
    if (gap + unwanted)
        memmove(buffer, buffer + gap + unwanted, done);
    if (done == length)
        return CKPT_OK;
    _Alignas(OS_BLOCK) char rest[3 * OS_BLOCK];
    TRY(stored_fetch(file, rest, length - done, offset + done, true, err));
    memcpy(buffer + done, rest, length - done);
    return CKPT_OK;
}

static ckpt_status read_stream(void *context, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *err)
{
    struct stream *stream = context;
    struct place *place = stream->place;
    bool verify = place->file->header.checksummed;
    uint32_t crc = 0;
    if (stream->direct && length > SMALL_READ) {
        TRY(fetch_direct(place->file, buffer, length, place->offset + offset, err));
        crc = verify ? crc32_update(0, buffer, length) : 0;
    } else {
        TRY(stored_fetch_summed(place->file, buffer, length, place->offset + offset,
                                verify ? &crc : NULL, err));
    }
    return verify ? tally_add(&stream->tally, place, offset, length, crc, err) : CKPT_OK;
}

static bool should_read_direct(const struct place *place, int32_t io_mode)
{
    const struct stored_file *file = place->file;
    if (!file->direct || file->compressed || place->tensor->bytes <= SMALL_READ)
        return false;
    return io_mode == CKPT_IO_DIRECT ||
           !stored_is_cached(place->file, place->offset, place->tensor->bytes);
}

static ckpt_status attach_streams(const ckpt_reader *reader, ckpt_dict *dict, ckpt_error *err)
{
    size_t count = ckpt_dict_count(dict);
    struct stream *streams = mem_zeroed(count, sizeof *streams);
    TRY(dict_own_block(dict, streams, err));
    ckpt_tensor *tensors = dict_tensors(dict);
    for (size_t i = 0; i < count; i++) {
        streams[i].place = reader->places[i].stored;
        streams[i].direct = should_read_direct(streams[i].place, reader->options.io_mode);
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
