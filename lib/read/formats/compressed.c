/* Reading a .ckptz file: its table, and its chunks as the bytes of a safetensors file. */
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "read/formats/formats.h"

struct decoded_chunk {
    const struct ckptz_chunk *chunk;
    char data[];
};

static ckpt_status read_front(struct stored_file *file, char *front, ckpt_error *err)
{
    struct ckptz_table *table = &file->table;
    TRY(stored_read(file, front, ckptz_front_bytes(table), 0, err));
    TRY(stored_name_failure(file, ckptz_parse_table(front, file->size, table, err), err));

    char *header = front + CKPTZ_PREAMBLE_BYTES;
    uint64_t data_start = 0;
    TRY(header_measure(header, table->data_start, table->file_size, file->path, &data_start, err));
    if (data_start != table->data_start)
        return error_set(err, CKPT_DAMAGED, "%s: gives its header two lengths", file->path);
    return header_parse(header, data_start, table->file_size, file->path, &file->header, err);
}

static ckpt_status open_compressed(struct stored_file *file, const struct stored_opening *opening,
                                   ckpt_error *err)
{
    file->plain_end = 0;
    file->direct = false;
    TRY(stored_name_failure(
        file, ckptz_parse_preamble(opening->probe, file->size, &file->table, err), err));
    char *front = mem_alloc(ckptz_front_bytes(&file->table) + 1);
    ckpt_status status = front ? read_front(file, front, err) : error_no_memory(err);
    mem_free(front);
    file->data_bytes = file->table.file_size - file->table.data_start;
    return status;
}

static ckpt_status decode(const struct stored_file *file, const struct ckptz_chunk *chunk,
                          const void *stored, void *data, ckpt_error *err)
{
    ckpt_status status = ckptz_decode(chunk, stored, data, err);
    if (status != CKPT_DAMAGED)
        return status;
    return error_prepend(err, status, "%s: the chunk at byte %" PRIu64 " ", file->path,
                         chunk->stored_at);
}

/* Fetches the chunks from `first` to `last` in one read. */
static ckpt_status fetch_chunks(struct stored_file *file, const struct ckptz_chunk *first,
                                const struct ckptz_chunk *last, char *data, ckpt_error *err)
{
    size_t length = last->stored_at + last->stored_size - first->stored_at;
    char *stored = mem_alloc(length);
    if (!stored)
        return error_no_memory(err);
    ckpt_status status = stored_read(file, stored, length, first->stored_at, err);
    for (const struct ckptz_chunk *chunk = first; status == CKPT_OK && chunk <= last; chunk++)
        status = decode(file, chunk, stored + (chunk->stored_at - first->stored_at),
                        data + (chunk->offset - first->offset), err);
    mem_free(stored);
    return status;
}

/* A thread takes an entry out of its slot while it uses it, so none waits, and a fork is safe. */
static ckpt_status fetch_part(struct stored_file *file, const struct ckptz_chunk *chunk, void *part,
                              size_t length, size_t skipped, ckpt_error *err)
{
    /* The threads of a pipeline work a PIPELINE_CHUNK apart, so each tends to have its own slot. */
    size_t slot = chunk->offset / PIPELINE_CHUNK % CHUNK_CACHE_SLOTS;
    struct decoded_chunk *entry = atomic_exchange(&file->cache->slots[slot], NULL);
    if (!entry || entry->chunk != chunk) {
        mem_free(entry);
        entry = mem_alloc(sizeof *entry + chunk->size);
        ckpt_status status =
            entry ? fetch_chunks(file, chunk, chunk, entry->data, err) : error_no_memory(err);
        if (status != CKPT_OK) {
            mem_free(entry);
            return status;
        }
        entry->chunk = chunk;
    }
    memcpy(part, entry->data + skipped, length);
    mem_free(atomic_exchange(&file->cache->slots[slot], entry));
    return CKPT_OK;
}

/* The range lies in the data, not in the header. */
static ckpt_status fetch_compressed(struct stored_file *file, void *buffer, size_t length,
                                    uint64_t offset, ckpt_error *err)
{
    for (size_t i = ckptz_find(&file->table, offset), done = 0; done < length; i++) {
        const struct ckptz_chunk *chunk = &file->table.chunks[i];
        size_t skipped = offset + done - chunk->offset;
        size_t size = min_u64(length - done, chunk->size - skipped);
        char *part = (char *)buffer + done;
        bool whole = size == chunk->size;
        while (whole && stored_is_object(file) && i + 1 < file->table.count &&
               file->table.chunks[i + 1].size <= length - done - size)
            size += file->table.chunks[++i].size;
        TRY(whole ? fetch_chunks(file, chunk, &file->table.chunks[i], part, err)
                  : fetch_part(file, chunk, part, size, skipped, err));
        done += size;
    }
    return CKPT_OK;
}

static void close_compressed(struct stored_file *file)
{
    ckptz_table_clear(&file->table);
}

const struct stored_format compressed_format = {
    .id = CKPT_FORMAT_CKPTZ,
    .open = open_compressed,
    .decode = fetch_compressed,
    .close = close_compressed,
};
