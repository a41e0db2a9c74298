/*
 * The bytes of one safetensors file. A chunk is a range of the file, so it holds part of a large
 * tensor or many small ones. The header has their checksums, and so is written last.
 * Compressing packs each chunk where it lies, as several of the container's smaller ones.
 */
#include "write/encode.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/ckptz/ckptz.h"
#include "io/output.h"
#include "io/pipeline.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"
#include "write/extents.h"

/* Two more of the container's chunks still fit a buffer: see chunk_start. */
#define PACKED_SPAN (PIPELINE_CHUNK - 2 * CKPTZ_CHUNK)

/* Offsets count from the start of the data. */
struct encoding {
    struct extents data;
    bool checksummed;
    struct output *output; /* the destination is this, */
    char *memory;          /* or else this */
    /* Chunks are about `span` long, and start `phase` short of a multiple of `grain`. */
    uint32_t span, grain, phase;
    struct ckptz_table table; /* of a compressed file, */
    uint64_t stored;          /* and how far that is written */
};

/*
 * A chunk starts on a grain, which is a block for direct I/O or a chunk of the container. It also
 * starts between elements, so that no source is asked for a byte twice. Only F6's three-byte units
 * can straddle grains. Those tensors lie together, so one of any three grains in a row starts a
 * unit, and a buffer has room for the two extra.
 */
static uint64_t chunk_start(const struct encoding *encoding, size_t chunk)
{
    uint64_t end = extents_end(&encoding->data);
    uint64_t offset = chunk ? (uint64_t)chunk * encoding->span - encoding->phase : 0;
    for (; offset < end; offset += encoding->grain) {
        size_t i = extents_find(&encoding->data, offset);
        if ((offset - encoding->data.starts[i]) % dtype_unit(encoding->data.tensors[i]->dtype) == 0)
            return offset;
    }
    return end;
}

static uint64_t chunk_bytes(void *context, size_t chunk)
{
    return chunk_start(context, chunk + 1) - chunk_start(context, chunk);
}

static enum pipeline_serial chunk_serial(void *context, size_t chunk)
{
    const struct encoding *encoding = context;
    uint64_t end = chunk_start(encoding, chunk + 1);
    for (size_t i = extents_find(&encoding->data, chunk_start(encoding, chunk));
         encoding->data.starts[i] < end; i++)
        if (tensor_is_serial(encoding->data.tensors[i]))
            return PIPELINE_SERIAL_FILL;
    return PIPELINE_ANY_THREAD;
}

/* The part of the tensor at `index` that is in a chunk, and where that is in memory. */
struct chunk_piece {
    size_t index;
    uint64_t offset; /* in the tensor */
    char *bytes;
    size_t length;
};

typedef ckpt_status (*piece_step)(struct encoding *encoding, struct chunk_piece piece,
                                  ckpt_error *err);

static ckpt_status each_piece(struct encoding *encoding, size_t chunk, void *buffer,
                              piece_step step, ckpt_error *err)
{
    uint64_t offset = chunk_start(encoding, chunk);
    uint64_t end = chunk_start(encoding, chunk + 1);
    char *at =
        encoding->memory ? encoding->memory + encoding->data.header.data_start + offset : buffer;
    for (size_t i = extents_find(&encoding->data, offset); offset < end; i++) {
        size_t length = min_u64(end, encoding->data.starts[i + 1]) - offset;
        TRY(step(encoding, (struct chunk_piece){i, offset - encoding->data.starts[i], at, length},
                 err));
        offset += length;
        at += length;
    }
    return CKPT_OK;
}

static void add_to_crc(struct encoding *encoding, struct chunk_piece piece, uint32_t crc)
{
    extents_add_crc(&encoding->data, piece.index, piece.offset + piece.length, crc);
}

/* The checksum is of the copy: were the source to change meanwhile, the file would still load. */
static ckpt_status copy_piece(struct encoding *encoding, struct chunk_piece piece, ckpt_error *err)
{
    const ckpt_tensor *tensor = encoding->data.tensors[piece.index];
    if (tensor_is_serial(tensor))
        return tensor_enqueue_get(tensor, piece.offset, piece.bytes, piece.length, err);
    if (!encoding->checksummed)
        return tensor_get(tensor, piece.offset, piece.bytes, piece.length, err);
    if (tensor_is_plain(tensor)) {
        const char *from = (const char *)tensor->data + piece.offset;
        add_to_crc(encoding, piece, crc32_copy(0, piece.bytes, from, piece.length));
        return CKPT_OK;
    }
    /* A call of a source may cost far more than a miss of the cache. */
    size_t stride = dtype_round_down(tensor->dtype, tensor->data ? PIPELINE_STRIDE : TRANSFER_MAX);
    uint32_t crc = 0;
    for (size_t done = 0; done < piece.length; done += stride) {
        size_t part = min_u64(stride, piece.length - done);
        TRY(tensor_get(tensor, piece.offset + done, piece.bytes + done, part, err));
        crc = crc32_update(crc, piece.bytes + done, part);
    }
    add_to_crc(encoding, piece, crc);
    return CKPT_OK;
}

static ckpt_status sum_if_serial(struct encoding *encoding, struct chunk_piece piece,
                                 ckpt_error *err)
{
    (void)err;
    if (encoding->checksummed && tensor_is_serial(encoding->data.tensors[piece.index]))
        add_to_crc(encoding, piece, crc32_update(0, piece.bytes, piece.length));
    return CKPT_OK;
}

static ckpt_status fill_chunk(void *encoding, size_t chunk, void *buffer, ckpt_error *err)
{
    return each_piece(encoding, chunk, buffer, copy_piece, err);
}

/*
 * The step after fill_chunk begins with this. Only then have a device's bytes arrived, and that
 * step does not hold up the calling thread, which alone may ask a serial source for more.
 */
static ckpt_status finish_chunk(void *encoding, size_t chunk, void *buffer, ckpt_error *err)
{
    return each_piece(encoding, chunk, buffer, sum_if_serial, err);
}

static ckpt_status write_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    const struct encoding *encoding = context;
    TRY(finish_chunk(context, chunk, buffer, err));
    size_t length = chunk_bytes(context, chunk);
    uint64_t offset = encoding->data.header.data_start + chunk_start(encoding, chunk);
    return length ? output_write_chunk(encoding->output, buffer, length, offset, err) : CKPT_OK;
}

/* The position of the first of the container's chunks that is in `chunk` or after it. */
static size_t first_packed(const struct encoding *encoding, size_t chunk)
{
    uint64_t offset = encoding->data.header.data_start + chunk_start(encoding, chunk);
    const struct ckptz_table *table = &encoding->table;
    return offset < encoding->data.header.file_size ? ckptz_find(table, offset) : table->count;
}

static ckpt_status pack_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct encoding *encoding = context;
    TRY(finish_chunk(encoding, chunk, buffer, err));
    const char *from = buffer;
    char *to = buffer;
    size_t end = first_packed(encoding, chunk + 1);
    for (size_t i = first_packed(encoding, chunk); i < end; i++) {
        struct ckptz_chunk *packed = &encoding->table.chunks[i];
        TRY(ckptz_encode(packed, from, to, err));
        from += packed->size;
        to += packed->stored_size;
    }
    return CKPT_OK;
}

static ckpt_status append_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct encoding *encoding = context;
    size_t length = 0;
    size_t end = first_packed(encoding, chunk + 1);
    for (size_t i = first_packed(encoding, chunk); i < end; i++)
        length += encoding->table.chunks[i].stored_size;
    TRY(output_write_unaligned(encoding->output, buffer, length, encoding->stored, err));
    encoding->stored += length;
    return CKPT_OK;
}

/* encoding_clear must follow, also after a failure. */
static ckpt_status encoding_init(struct encoding *encoding, const struct header_request *request,
                                 ckpt_error *err)
{
    *encoding = (struct encoding){
        .checksummed = request->checksummed, .span = PIPELINE_CHUNK, .grain = OS_BLOCK};
    return extents_init(&encoding->data, request, err);
}

static void encoding_clear(struct encoding *encoding)
{
    extents_clear(&encoding->data);
    ckptz_table_clear(&encoding->table);
}

static ckpt_status stream_data(struct encoding *encoding, pipeline_step pack, pipeline_step drain,
                               struct io *io, ckpt_error *err)
{
    uint64_t bytes = extents_end(&encoding->data);
    struct pipeline pipeline = {
        .chunks = bytes ? (encoding->phase + bytes - 1) / encoding->span + 1 : 0,
        .context = encoding,
        .fill = fill_chunk,
        .pack = pack,
        .drain = drain,
        .bytes = chunk_bytes,
        .serial = chunk_serial,
        .devices = &encoding->data.devices,
        .cpu_bound = !encoding->output,
    };
    return pipeline_run(&pipeline, io, err);
}

static ckpt_status fill_file(struct encoding *encoding, struct io *io, struct file_record *record,
                             ckpt_error *err)
{
    struct header_draft *header = &encoding->data.header;
    /* Writes that straddle the stripes or large pages below the file take a third longer. */
    encoding->phase = header->data_start % PIPELINE_CHUNK;
    TRY(output_reserve(encoding->output, header->file_size, err));
    TRY(stream_data(encoding, NULL, write_chunk, io, err));
    record->crc = header_seal(header, encoding->data.crcs);
    record->size = header->file_size;
    return os_write(&encoding->output->file, header->bytes, header->data_start, 0, err);
}

static ckpt_status write_front(const struct encoding *encoding, ckpt_error *err)
{
    size_t length = ckptz_front_bytes(&encoding->table);
    void *front = mem_zeroed(length, 1);
    if (!front)
        return error_no_memory(err);
    ckptz_write_front(&encoding->table, encoding->data.header.bytes, front);
    ckpt_status status = os_write(&encoding->output->file, front, length, 0, err);
    mem_free(front);
    return status;
}

static ckpt_status fill_container(struct encoding *encoding, struct io *io,
                                  struct file_record *record, ckpt_error *err)
{
    struct header_draft *header = &encoding->data.header;
    TRY(ckptz_plan(encoding->data.tensors, encoding->data.count, header->data_start,
                   &encoding->table, err));
    encoding->span = PACKED_SPAN;
    encoding->grain = CKPTZ_CHUNK;
    encoding->phase = header->data_start % CKPTZ_CHUNK;
    encoding->stored = ckptz_front_bytes(&encoding->table);
    output_expect(encoding->output, header->file_size);
    TRY(stream_data(encoding, pack_chunk, append_chunk, io, err));
    record->crc = header_seal(header, encoding->data.crcs);
    record->size = encoding->stored;
    return write_front(encoding, err);
}

ckpt_status encode_file(const struct header_request *request, const char *path, struct io *io,
                        struct file_record *record, ckpt_error *err)
{
    struct encoding encoding;
    struct output output;
    ckpt_status status = encoding_init(&encoding, request, err);
    if (status == CKPT_OK)
        status = output_create(&output, path, io, err);
    if (status == CKPT_OK) {
        encoding.output = &output;
        record->tensors = true;
        status = io_compresses(io) ? fill_container(&encoding, io, record, err)
                                   : fill_file(&encoding, io, record, err);
        status = output_finish(&output, status, err);
    }
    encoding_clear(&encoding);
    return status;
}

static ckpt_status fill_memory(struct encoding *encoding, uint64_t capacity, struct io *io,
                               ckpt_error *err)
{
    struct header_draft *header = &encoding->data.header;
    if (capacity < header->file_size)
        return error_set(err, CKPT_LIMIT,
                         "the dict takes %" PRIu64 " bytes, but the buffer holds %" PRIu64,
                         header->file_size, capacity);
    TRY(stream_data(encoding, NULL, finish_chunk, io, err));
    (void)header_seal(header, encoding->data.crcs);
    memcpy(encoding->memory, header->bytes, header->data_start);
    return CKPT_OK;
}

ckpt_status encode_memory(const struct header_request *request, struct io *io, void *buffer,
                          uint64_t capacity, uint64_t *length, ckpt_error *err)
{
    struct encoding encoding;
    ckpt_status status = encoding_init(&encoding, request, err);
    if (status == CKPT_OK)
        *length = encoding.data.header.file_size;
    if (status == CKPT_OK && buffer) {
        encoding.memory = buffer;
        status = fill_memory(&encoding, capacity, io, err);
    }
    encoding_clear(&encoding);
    return status;
}
