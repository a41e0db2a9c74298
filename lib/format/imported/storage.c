/* Decoding ranges of a storage in bounded memory, and checking its CRC. */
#include "format/imported/storage.h"

#include <zlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"

enum { LEAST_READ = 4 << 10, MOST_READ = 1 << 20, CHECK_STRIDE = 256 << 10 };

/* Beside the CRC of a piece, it says that the CRC is there. */
#define PIECE_DONE (1ULL << 32)

struct cursor {
    const struct input *input;
    uint64_t offset;   /* of the storage */
    uint64_t position; /* of the next decoded byte */
    uint64_t fetched;  /* of the stored bytes; `stream` has those that are not decoded yet */
    z_stream stream;
    unsigned lead; /* the first byte of a character whose second is to come */
    size_t capacity;
    unsigned char stored[];
};

static void *allocate_for_zlib(void *context, unsigned count, unsigned size)
{
    (void)context;
    return mem_zeroed(count, size);
}

static void free_for_zlib(void *context, void *block)
{
    (void)context;
    mem_free(block);
}

void cursor_free(struct cursor *cursor)
{
    if (cursor && cursor->stream.state)
        inflateEnd(&cursor->stream);
    mem_free(cursor);
}

static bool is_in(const struct cursor *cursor, const struct storage *storage)
{
    return cursor->input == storage->input && cursor->offset == storage->offset;
}

bool cursor_is_past(const struct cursor *cursor, const struct storage *storage, uint64_t offset)
{
    if (storage->encoding == STORAGE_JOINED) {
        for (storage = storage->parts; offset >= storage->size; storage++)
            offset -= storage->size;
    }
    return cursor && is_in(cursor, storage) && cursor->position > offset;
}

static ckpt_status start_cursor(const struct storage *storage, struct cursor **made,
                                ckpt_error *err)
{
    size_t capacity = min_u64(storage->stored_size, MOST_READ);
    cursor_free(*made);
    struct cursor *cursor = *made = mem_alloc(sizeof *cursor + capacity);
    if (!cursor)
        return error_no_memory(err);
    *cursor = (struct cursor){.input = storage->input,
                              .offset = storage->offset,
                              .stream = {.zalloc = allocate_for_zlib, .zfree = free_for_zlib},
                              .capacity = capacity};
    if (storage->encoding == STORAGE_DEFLATED && inflateInit2(&cursor->stream, -MAX_WBITS) != Z_OK)
        return error_no_memory(err);
    return CKPT_OK;
}

static ckpt_status refuse_encoding(const struct storage *storage, ckpt_error *err)
{
    if (storage->encoding == STORAGE_LATIN1)
        return error_set(err, CKPT_DAMAGED, "the bytes of an array do not fit its shape");
    return error_set(err, CKPT_DAMAGED, "a compressed member of the archive is damaged");
}

static ckpt_status refill(const struct storage *storage, struct cursor *cursor, size_t wanted,
                          ckpt_error *err)
{
    size_t length = min_u64(min_u64(max_u64(wanted, LEAST_READ), cursor->capacity),
                            storage->stored_size - cursor->fetched);
    TRY(input_read(storage->input, cursor->stored, length, storage->offset + cursor->fetched, err));
    cursor->fetched += length;
    cursor->stream.next_in = cursor->stored;
    cursor->stream.avail_in = (unsigned)length;
    return CKPT_OK;
}

/* Works on the cursor's stream as inflate would. */
static int decode_latin1(struct cursor *cursor)
{
    z_stream *stream = &cursor->stream;
    unsigned char *from = stream->next_in, *end = from + stream->avail_in;
    unsigned char *to = stream->next_out, *full = to + stream->avail_out;
    unsigned lead = cursor->lead;
    if (from == end)
        return Z_BUF_ERROR;
    while (from < end && to < full) {
        unsigned byte = *from++;
        if (!lead && (byte == 0xc2 || byte == 0xc3))
            lead = byte;
        else if (lead ? byte >> 6 != 2 : byte >= 0x80)
            return Z_DATA_ERROR;
        else {
            *to++ = (unsigned char)(lead ? lead << 6 | (byte & 0x3f) : byte);
            lead = 0;
        }
    }
    cursor->lead = lead;
    stream->next_in = from;
    stream->avail_in = (unsigned)(end - from);
    stream->next_out = to;
    stream->avail_out = (unsigned)(full - to);
    return Z_OK;
}

static ckpt_status decode(const struct storage *storage, struct cursor *cursor, void *buffer,
                          size_t length, ckpt_error *err)
{
    z_stream *stream = &cursor->stream;
    bool is_text = storage->encoding == STORAGE_LATIN1;
    stream->next_out = buffer;
    stream->avail_out = (unsigned)length;
    while (stream->avail_out) {
        if (!stream->avail_in && cursor->fetched < storage->stored_size)
            TRY(refill(storage, cursor, stream->avail_out, err));
        int result = is_text ? decode_latin1(cursor) : inflate(stream, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return error_no_memory(err);
        if (result != Z_OK && (result != Z_STREAM_END || stream->avail_out))
            return refuse_encoding(storage, err);
    }
    cursor->position += length;
    /* Text has no checksum, and only its end shows whether it is as long as the array. */
    bool has_more = stream->avail_in || cursor->fetched < storage->stored_size;
    if (is_text && cursor->position == storage->size && has_more)
        return refuse_encoding(storage, err);
    return CKPT_OK;
}

static ckpt_status read_encoded(const struct storage *storage, struct cursor **cursor, char *buffer,
                                size_t length, uint64_t offset, ckpt_error *err)
{
    if (!*cursor || !is_in(*cursor, storage) || (*cursor)->position > offset)
        TRY(start_cursor(storage, cursor, err));
    char skipped[LEAST_READ];
    while ((*cursor)->position < offset)
        TRY(decode(storage, *cursor, skipped, min_u64(offset - (*cursor)->position, sizeof skipped),
                   err));
    for (size_t done = 0; done < length; done += STORAGE_PIECE)
        TRY(decode(storage, *cursor, buffer + done, min_u64(length - done, STORAGE_PIECE), err));
    return CKPT_OK;
}

static ckpt_status read_joined(const struct storage *storage, struct cursor **cursor, char *buffer,
                               size_t length, uint64_t offset, ckpt_error *err)
{
    for (const struct storage *part = storage->parts; length; part++) {
        size_t here = offset < part->size ? min_u64(length, part->size - offset) : 0;
        TRY(storage_read(part, cursor, buffer, here, offset, err));
        buffer += here;
        length -= here;
        offset -= min_u64(offset, part->size);
    }
    return CKPT_OK;
}

ckpt_status storage_read(const struct storage *storage, struct cursor **cursor, void *buffer,
                         size_t length, uint64_t offset, ckpt_error *err)
{
    if (length == 0)
        return CKPT_OK;
    if (storage->encoding == STORAGE_RAW)
        return input_read(storage->input, buffer, length, storage->offset + offset, err);
    if (storage->encoding == STORAGE_JOINED)
        return read_joined(storage, cursor, buffer, length, offset, err);
    ckpt_status status = read_encoded(storage, cursor, buffer, length, offset, err);
    if (status != CKPT_OK) {
        cursor_free(*cursor);
        *cursor = NULL;
    }
    return status;
}

struct crc_pass {
    struct storage *storage;
    struct cursor *cursor;
    char *buffer;
    size_t stride;
};

/* Gives what the piece adds to the CRC of the whole. */
static ckpt_status sum_piece(struct crc_pass *pass, size_t piece, uint32_t *sum, ckpt_error *err)
{
    struct storage *storage = pass->storage;
    uint64_t known = storage->piece_crcs ? storage->piece_crcs[piece] : 0;
    *sum = (uint32_t)known;
    if (known)
        return CKPT_OK;
    uint64_t end = min_u64(storage->size, (piece + 1ULL) * STORAGE_PIECE);
    for (uint64_t at = (uint64_t)piece * STORAGE_PIECE; at < end; at += pass->stride) {
        size_t length = min_u64(end - at, pass->stride);
        TRY(storage_read(storage, &pass->cursor, pass->buffer, length, at, err));
        *sum = crc32_update(*sum, pass->buffer, length);
    }
    *sum = crc32_contribution(*sum, storage->size - end);
    if (storage->piece_crcs)
        storage->piece_crcs[piece] = PIECE_DONE | *sum;
    return CKPT_OK;
}

/* Threads share out the pieces. One that another is still at is done twice, so that none waits. */
static ckpt_status sum_pieces(struct crc_pass *pass, uint32_t *crc, ckpt_error *err)
{
    struct storage *storage = pass->storage;
    size_t count = round_up(storage->size, STORAGE_PIECE) / STORAGE_PIECE;
    uint32_t sum = 0;
    for (size_t piece; storage->piece_crcs && (piece = storage->next_piece++) < count;)
        TRY(sum_piece(pass, piece, &sum, err));
    for (size_t piece = 0; piece < count; piece++) {
        TRY(sum_piece(pass, piece, &sum, err));
        *crc ^= sum;
    }
    return CKPT_OK;
}

ckpt_status storage_check(struct storage *storage, ckpt_error *err)
{
    if (!storage->member || storage->verified)
        return CKPT_OK;
    struct crc_pass pass = {.storage = storage,
                            .stride = storage->input->slow ? STORAGE_PIECE : CHECK_STRIDE};
    uint32_t crc = 0;
    pass.buffer = mem_alloc(min_u64(storage->size, pass.stride));
    ckpt_status status = pass.buffer ? sum_pieces(&pass, &crc, err) : error_no_memory(err);
    cursor_free(pass.cursor);
    mem_free(pass.buffer);
    TRY(status);
    if (crc != storage->crc)
        return error_set(err, CKPT_DAMAGED, "its member %s fails its checksum", storage->member);
    storage->verified = true;
    return CKPT_OK;
}
