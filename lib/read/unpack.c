/* Reading a .ckptz file as the safetensors file that it holds. */
#include "read/unpack.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "read/stored.h"

struct unpacked {
    const struct ckptz_chunk *chunk;
    char data[];
};

void unpack_cache_clear(struct unpack_cache *cache)
{
    for (size_t i = 0; i < UNPACK_SLOTS; i++)
        mem_free(atomic_exchange(&cache->slots[i], NULL));
}

static ckpt_status name_file(const struct stored_file *file, ckpt_status status, ckpt_error *err)
{
    return status == CKPT_OK ? status : error_prepend(err, status, "%s: ", file->path);
}

static ckpt_status read_front(struct stored_file *file, char *front, ckpt_error *err)
{
    struct ckptz_table *table = &file->table;
    TRY(stored_read(file, front, ckptz_front_bytes(table), 0, err));
    TRY(name_file(file, ckptz_parse_table(front, file->size, table, err), err));

    char *header = front + CKPTZ_PREAMBLE_BYTES;
    uint64_t data_start = 0;
    TRY(header_measure(header, table->data_start, table->file_size, file->path, &data_start, err));
    if (data_start != table->data_start)
        return error_set(err, CKPT_DAMAGED, "%s: gives its header two lengths", file->path);
    return header_parse(header, data_start, table->file_size, file->path, &file->header, err);
}

ckpt_status unpack_open(struct stored_file *file, const void *start, ckpt_error *err)
{
    file->compressed = true;
    file->direct = false;
    TRY(name_file(file, ckptz_parse_preamble(start, file->size, &file->table, err), err));
    char *front = mem_alloc(ckptz_front_bytes(&file->table) + 1);
    ckpt_status status = front ? read_front(file, front, err) : error_no_memory(err);
    mem_free(front);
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

static ckpt_status fetch_chunk(struct stored_file *file, const struct ckptz_chunk *chunk,
                               void *data, ckpt_error *err)
{
    void *stored = mem_alloc(chunk->stored_size);
    if (!stored)
        return error_no_memory(err);
    ckpt_status status = stored_read(file, stored, chunk->stored_size, chunk->stored_at, err);
    if (status == CKPT_OK)
        status = decode(file, chunk, stored, data, err);
    mem_free(stored);
    return status;
}

/* A thread takes an entry out of its slot while it uses it, so none waits, and a fork is safe. */
static ckpt_status fetch_part(struct stored_file *file, const struct ckptz_chunk *chunk, void *part,
                              size_t length, size_t skipped, ckpt_error *err)
{
    /* The threads of a pipeline work a PIPELINE_CHUNK apart, so each tends to have its own slot. */
    size_t slot = chunk->offset / PIPELINE_CHUNK % UNPACK_SLOTS;
    struct unpacked *entry = atomic_exchange(&file->cache->slots[slot], NULL);
    if (!entry || entry->chunk != chunk) {
        mem_free(entry);
        entry = mem_alloc(sizeof *entry + chunk->size);
        ckpt_status status =
            entry ? fetch_chunk(file, chunk, entry->data, err) : error_no_memory(err);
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

ckpt_status unpack_fetch(struct stored_file *file, void *buffer, size_t length, uint64_t offset,
                         ckpt_error *err)
{
    for (size_t i = ckptz_find(&file->table, offset), done = 0; done < length; i++) {
        const struct ckptz_chunk *chunk = &file->table.chunks[i];
        size_t skipped = offset + done - chunk->offset;
        size_t size = min_u64(length - done, chunk->size - skipped);
        char *part = (char *)buffer + done;
        TRY(size == chunk->size ? fetch_chunk(file, chunk, part, err)
                                : fetch_part(file, chunk, part, size, skipped, err));
        done += size;
    }
    return CKPT_OK;
}
