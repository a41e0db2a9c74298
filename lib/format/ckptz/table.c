/* The front of a .ckptz file: planning its chunks, and writing and checking their table. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/ckptz/ckptz.h"
#include "format/little_endian.h"
#include "format/safetensors/checksums.h"
#include "tensor/dtype.h"

#define VERSION 1

/* Deflate can do no better, so a small file cannot ask for much memory. */
#define BEST_RATIO 1032

static const unsigned char magic[] = {0x89, 'C', 'K', 'P', 'T', 'Z', '\r', '\n'};

/* Where the fields of the preamble are, and those of a row of the table. */
enum {
    AT_VERSION = 8,
    AT_HEADER = 12,
    AT_COUNT = 16,
    AT_FRONT_CRC = 20,
    AT_ZERO = 24,
    AT_CRC = 28
};
enum { ROW_SIZE = 0, ROW_STORED_SIZE = 4, ROW_WIDTH = 8, ROW_CRC = 12, ROW_BYTES = 16 };

static bool is_width_of(uint32_t width, uint32_t size)
{
    return (width == 1 || width == 2 || width == 4 || width == 8) && size % width == 0;
}

/* Adds the chunks from the end of the table up to `end`, all of one dtype. */
static ckpt_status plan_run(struct ckptz_table *table, size_t *capacity, ckpt_dtype dtype,
                            uint64_t end, ckpt_error *err)
{
    uint32_t width = dtype_unit(dtype == CKPT_C64 ? CKPT_F32 : dtype);
    while (table->file_size < end) {
        uint64_t offset = table->file_size;
        uint32_t size = (uint32_t)min_u64(end - offset, CKPTZ_CHUNK - offset % CKPTZ_CHUNK);
        if (table->count == UINT32_MAX)
            return error_set(err, CKPT_LIMIT, "too large for one compressed file; use shards");
        TRY(MEM_RESERVE(table->chunks, *capacity, table->count + 1, err));
        table->chunks[table->count++] = (struct ckptz_chunk){
            .offset = offset, .size = size, .width = is_width_of(width, size) ? width : 1};
        table->file_size += size;
    }
    return CKPT_OK;
}

ckpt_status ckptz_plan(const ckpt_tensor *const *tensors, size_t count, uint64_t data_start,
                       struct ckptz_table *table, ckpt_error *err)
{
    *table = (struct ckptz_table){.data_start = data_start, .file_size = data_start};
    size_t capacity = 0;
    uint64_t end = data_start;
    for (size_t i = 0; i < count; i++) {
        end += tensors[i]->bytes;
        if (i + 1 == count || tensors[i + 1]->dtype != tensors[i]->dtype)
            TRY(plan_run(table, &capacity, tensors[i]->dtype, end, err));
    }
    return CKPT_OK;
}

void ckptz_table_clear(struct ckptz_table *table)
{
    mem_free(table->chunks);
    *table = (struct ckptz_table){0};
}

size_t ckptz_find(const struct ckptz_table *table, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = table->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (table->chunks[middle].offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}

uint64_t ckptz_front_bytes(const struct ckptz_table *table)
{
    return CKPTZ_PREAMBLE_BYTES + table->data_start + (uint64_t)table->count * ROW_BYTES;
}

static uint32_t front_crc(const struct ckptz_table *table, const unsigned char *front)
{
    return crc32_update(0, front + CKPTZ_PREAMBLE_BYTES,
                        ckptz_front_bytes(table) - CKPTZ_PREAMBLE_BYTES);
}

void ckptz_write_front(const struct ckptz_table *table, const void *header, void *front)
{
    unsigned char *bytes = front;
    memcpy(bytes + CKPTZ_PREAMBLE_BYTES, header, table->data_start);
    unsigned char *row = bytes + CKPTZ_PREAMBLE_BYTES + table->data_start;
    for (size_t i = 0; i < table->count; i++, row += ROW_BYTES) {
        le32_put(row + ROW_SIZE, table->chunks[i].size);
        le32_put(row + ROW_STORED_SIZE, table->chunks[i].stored_size);
        le32_put(row + ROW_WIDTH, table->chunks[i].width);
        le32_put(row + ROW_CRC, table->chunks[i].crc);
    }
    memcpy(bytes, magic, sizeof magic);
    le32_put(bytes + AT_VERSION, VERSION);
    le32_put(bytes + AT_HEADER, (uint32_t)table->data_start);
    le32_put(bytes + AT_COUNT, (uint32_t)table->count);
    le32_put(bytes + AT_FRONT_CRC, front_crc(table, bytes));
    le32_put(bytes + AT_ZERO, 0);
    le32_put(bytes + AT_CRC, crc32_update(0, bytes, AT_CRC));
}

bool ckptz_has_magic(const void *start, size_t length)
{
    return length >= sizeof magic && memcmp(start, magic, sizeof magic) == 0;
}

static ckpt_status check_room(uint64_t needed, uint64_t size, ckpt_error *err)
{
    if (needed <= size)
        return CKPT_OK;
    return error_set(err, CKPT_DAMAGED,
                     "the file is cut off: at least %" PRIu64
                     " bytes are missing; copy or download it again",
                     needed - size);
}

ckpt_status ckptz_parse_preamble(const void *start, uint64_t size, struct ckptz_table *table,
                                 ckpt_error *err)
{
    const unsigned char *bytes = start;
    *table = (struct ckptz_table){0};
    TRY(check_room(CKPTZ_PREAMBLE_BYTES, size, err));
    if (le32_get(bytes + AT_CRC) != crc32_update(0, bytes, AT_CRC))
        return error_set(err, CKPT_DAMAGED, "its preamble fails its checksum");
    uint32_t version = le32_get(bytes + AT_VERSION);
    if (version > VERSION)
        return error_set(err, CKPT_TOO_NEW,
                         "it is compressed in format %" PRIu32 "; use a later libckpt", version);
    table->data_start = le32_get(bytes + AT_HEADER);
    table->count = le32_get(bytes + AT_COUNT);
    table->crc = le32_get(bytes + AT_FRONT_CRC);
    if (version == 0 || le32_get(bytes + AT_ZERO) != 0 ||
        table->data_start > HEADER_PREFIX_BYTES + HEADER_MAX_BYTES)
        return error_set(err, CKPT_DAMAGED, "its preamble is not valid");
    return check_room(ckptz_front_bytes(table), size, err);
}

static bool is_sound(const struct ckptz_chunk *chunk)
{
    return chunk->size <= CKPTZ_CHUNK && is_width_of(chunk->width, chunk->size) &&
           chunk->stored_size > chunk->size / BEST_RATIO && chunk->stored_size <= chunk->size;
}

ckpt_status ckptz_parse_table(const void *front, uint64_t size, struct ckptz_table *table,
                              ckpt_error *err)
{
    if (front_crc(table, front) != table->crc)
        return error_set(err, CKPT_DAMAGED, "its header or its chunk table fails its checksum");
    table->chunks = mem_zeroed(table->count, sizeof *table->chunks);
    if (!table->chunks)
        return error_no_memory(err);

    const unsigned char *row =
        (const unsigned char *)front + CKPTZ_PREAMBLE_BYTES + table->data_start;
    uint64_t end = ckptz_front_bytes(table);
    table->file_size = table->data_start;
    for (size_t i = 0; i < table->count; i++, row += ROW_BYTES) {
        struct ckptz_chunk *chunk = &table->chunks[i];
        *chunk = (struct ckptz_chunk){.offset = table->file_size,
                                      .stored_at = end,
                                      .size = le32_get(row + ROW_SIZE),
                                      .stored_size = le32_get(row + ROW_STORED_SIZE),
                                      .width = le32_get(row + ROW_WIDTH),
                                      .crc = le32_get(row + ROW_CRC)};
        if (!is_sound(chunk))
            return error_set(err, CKPT_DAMAGED, "row %zu of its chunk table is not valid", i);
        table->file_size += chunk->size;
        end += chunk->stored_size;
    }
    if (end < size)
        return error_set(err, CKPT_DAMAGED, "the file has %" PRIu64 " bytes after its last chunk",
                         size - end);
    return check_room(end, size, err);
}
