/* One tensor file that is being read: its header, and ranges of its bytes, compressed or not. */
#include "read/stored.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "io/pipeline.h"
#include "os/folder.h"

/* Incremental saves and prunes change the ctime of the files that they share, which all have
 * checksums. Without those, the ctime is the only sure sign of a change. */
static bool is_as_opened(const struct stored_file *file, struct os_identity now)
{
    const struct os_identity *then = &file->disk.identity;
    if (file->header.checksummed) {
        now.changed_s = then->changed_s;
        now.changed_ns = then->changed_ns;
    }
    return memcmp(&now, then, sizeof now) == 0;
}

/* Gives the open file. For a parked one that is `reopened`, which starts as {0} and must be closed.
 */
static ckpt_status get_open_file(struct stored_file *file, struct os_file *reopened,
                                 struct os_file **disk, ckpt_error *err)
{
    *disk = file->parked_at ? reopened : &file->disk;
    if (!file->parked_at || reopened->path)
        return CKPT_OK;
    ckpt_status status = os_open(reopened, file->parked_at, err);
    if (status != CKPT_OK && status != CKPT_NOT_FOUND && status != CKPT_WRONG_FORMAT)
        return status;
    if (status == CKPT_OK && is_as_opened(file, reopened->identity))
        return CKPT_OK;
    /* Not damage: whatever has the name now may be sound. */
    return error_set(err, CKPT_IO,
                     "%s: was changed or removed after it was opened, and there were too few "
                     "descriptors to hold on to it; open it again, or raise ulimit -n",
                     file->path);
}

static ckpt_status read_through(struct stored_file *file, struct os_file *reopened, void *buffer,
                                size_t length, uint64_t offset, ckpt_error *err)
{
    if (file->memory) {
        memcpy(buffer, file->memory + offset, length);
        return CKPT_OK;
    }
    struct os_file *disk;
    TRY(get_open_file(file, reopened, &disk, err));
    return os_read(disk, buffer, length, offset, err);
}

ckpt_status stored_read(struct stored_file *file, void *buffer, size_t length, uint64_t offset,
                        ckpt_error *err)
{
    struct os_file reopened = {0};
    ckpt_status status = read_through(file, &reopened, buffer, length, offset, err);
    os_close(&reopened);
    return status;
}

struct decoded_chunk {
    const struct ckptz_chunk *chunk;
    char data[];
};

void chunk_cache_clear(struct chunk_cache *cache)
{
    for (size_t i = 0; i < CHUNK_CACHE_SLOTS; i++)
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

/* Reads the table and the header of a .ckptz file whose first bytes are `start`. */
static ckpt_status open_compressed(struct stored_file *file, const void *start, ckpt_error *err)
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

ckpt_status stored_fetch(struct stored_file *file, void *buffer, size_t length, uint64_t offset,
                         bool direct, ckpt_error *err)
{
    if (file->compressed)
        return fetch_compressed(file, buffer, length, offset, err);
    if (!direct)
        return stored_read(file, buffer, length, offset, err);
    struct os_file reopened = {0}, *disk;
    ckpt_status status = get_open_file(file, &reopened, &disk, err);
    if (status == CKPT_OK && disk == &reopened)
        os_enable_direct(disk, false);
    if (status == CKPT_OK)
        status = os_read_direct(disk, buffer, length, offset, err);
    os_close(&reopened);
    return status;
}

ckpt_status stored_fetch_summed(struct stored_file *file, void *buffer, size_t length,
                                uint64_t offset, uint32_t *crc, ckpt_error *err)
{
    if (!crc)
        return stored_fetch(file, buffer, length, offset, false, err);
    *crc = 0;
    /* Strides would cut a compressed file's chunks in two, and cost a store a request each. */
    size_t stride = file->compressed || stored_is_object(file) ? length : PIPELINE_STRIDE;
    struct os_file reopened = {0};
    ckpt_status status = CKPT_OK;
    for (size_t done = 0; status == CKPT_OK && done < length; done += stride) {
        char *part = (char *)buffer + done;
        size_t size = min_u64(length - done, stride);
        status = file->compressed ? fetch_compressed(file, part, size, offset + done, err)
                                  : read_through(file, &reopened, part, size, offset + done, err);
        if (status == CKPT_OK)
            *crc = crc32_update(*crc, part, size);
    }
    os_close(&reopened);
    return status;
}

ckpt_status stored_fetch_by_strides(struct stored_file *file, char *to, size_t length,
                                    uint64_t offset, char *scratch, uint32_t *crc, ckpt_error *err)
{
    if (file->memory) {
        *crc = crc32_copy_uncached(0, to, file->memory + offset, length);
        return CKPT_OK;
    }
    *crc = 0;
    struct os_file reopened = {0};
    ckpt_status status = CKPT_OK;
    for (size_t done = 0; status == CKPT_OK && done < length; done += PIPELINE_STRIDE) {
        size_t size = min_u64(length - done, PIPELINE_STRIDE);
        status = read_through(file, &reopened, scratch, size, offset + done, err);
        if (status == CKPT_OK)
            *crc = crc32_copy_uncached(*crc, to + done, scratch, size);
    }
    os_close(&reopened);
    return status;
}

bool stored_is_cached(struct stored_file *file, uint64_t offset, uint64_t length)
{
    if (stored_is_object(file))
        return false;
    struct os_file reopened = {0}, *disk;
    /* A failure is left for the read to report. */
    bool cached = get_open_file(file, &reopened, &disk, NULL) != CKPT_OK ||
                  os_is_cached(disk, offset, length);
    os_close(&reopened);
    return cached;
}

ckpt_status stored_map(struct stored_file *file, void **address, ckpt_error *err)
{
    struct os_file reopened = {0}, *disk;
    ckpt_status status = get_open_file(file, &reopened, &disk, err);
    if (status == CKPT_OK)
        status = os_map(disk, address, err);
    os_close(&reopened);
    return status;
}

static ckpt_status read_header(struct stored_file *file, ckpt_error *err)
{
    char probe[HEADER_PROBE_BYTES];
    size_t probed = min_u64(file->size, sizeof probe);
    uint64_t data_start = 0;
    TRY(stored_read(file, probe, probed, 0, err));
    if (ckptz_has_magic(probe, probed))
        return open_compressed(file, probe, err);
    TRY(header_measure(probe, probed, file->size, file->path, &data_start, err));

    char *bytes = mem_alloc(data_start + 1);
    if (!bytes)
        return error_no_memory(err);
    ckpt_status status = stored_read(file, bytes, data_start, 0, err);
    if (status == CKPT_OK)
        status = header_parse(bytes, data_start, file->size, file->path, &file->header, err);
    mem_free(bytes);
    return status;
}

ckpt_status stored_explain_absence(const char *path, ckpt_status status, ckpt_error *err)
{
    struct os_info info;
    if (status == CKPT_NOT_FOUND && os_lstat(path, &info, NULL) == CKPT_OK &&
        info.kind == OS_SYMLINK)
        return error_append(err, status, " (it is a symlink, and what it points to is gone)");
    return status;
}

ckpt_status stored_open(struct stored_file *file, const char *path, int32_t io_mode,
                        ckpt_error *err)
{
    TRY(stored_explain_absence(path, os_open(&file->disk, path, err), err));
    file->path = file->disk.path;
    file->size = file->disk.size;
    /* Direct reads take a second descriptor, which is not worth it for a small file. */
    if (io_mode == CKPT_IO_DIRECT || (io_mode == CKPT_IO_AUTO && file->size >= PIPELINE_CHUNK))
        file->direct = os_enable_direct(&file->disk, false);
    return read_header(file, err);
}

ckpt_status stored_park_if_scarce(struct stored_file *file, unsigned percent, ckpt_error *err)
{
    if (os_is_within_fd_limit(&file->disk, percent))
        return CKPT_OK;
    struct path absolute;
    TRY(os_absolute(&absolute, file->path, err));
    file->parked_name = mem_string(file->path);
    file->parked_at = mem_string(absolute.text);
    if (!file->parked_name || !file->parked_at)
        return error_no_memory(err);
    file->path = file->parked_name;
    os_close(&file->disk);
    return CKPT_OK;
}

ckpt_status stored_open_memory(struct stored_file *file, const char *name, const void *bytes,
                               uint64_t length, ckpt_error *err)
{
    file->path = name;
    file->size = length;
    file->memory = bytes;
    return read_header(file, err);
}

void stored_close(struct stored_file *file)
{
    header_clear(&file->header);
    ckptz_table_clear(&file->table);
    os_close(&file->disk);
    mem_free(file->parked_name);
    mem_free(file->parked_at);
}
