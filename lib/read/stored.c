/* One tensor file that is being read: ranges of its bytes, as they are or through its format. */
#include "read/stored.h"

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

void chunk_cache_clear(struct chunk_cache *cache)
{
    for (size_t i = 0; i < CHUNK_CACHE_SLOTS; i++)
        mem_free(atomic_exchange(&cache->slots[i], NULL));
}

ckpt_status stored_fetch(struct stored_file *file, void *buffer, size_t length, uint64_t offset,
                         bool direct, ckpt_error *err)
{
    if (!stored_is_plain(file, offset))
        return file->format->decode(file, buffer, length, offset, err);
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
    /* Strides would cut what is decoded in two, and cost a store a request each. */
    size_t stride = stored_is_local(file, offset) ? PIPELINE_STRIDE : length;
    struct os_file reopened = {0};
    ckpt_status status = CKPT_OK;
    for (size_t done = 0; status == CKPT_OK && done < length; done += stride) {
        char *part = (char *)buffer + done;
        size_t size = min_u64(length - done, stride);
        status = stored_is_plain(file, offset)
                     ? read_through(file, &reopened, part, size, offset + done, err)
                     : file->format->decode(file, part, size, offset + done, err);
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

ckpt_status stored_name_failure(const struct stored_file *file, ckpt_status status, ckpt_error *err)
{
    bool is_named = status == CKPT_OK || status == CKPT_IO || status == CKPT_NO_MEMORY;
    return is_named ? status : error_prepend(err, status, "%s: ", file->path);
}

ckpt_status stored_explain_absence(const char *path, ckpt_status status, ckpt_error *err)
{
    struct os_info info;
    if (status == CKPT_NOT_FOUND && os_lstat(path, &info, NULL) == CKPT_OK &&
        info.kind == OS_SYMLINK)
        return error_append(err, status, " (it is a symlink, and what it points to is gone)");
    return status;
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

void stored_close(struct stored_file *file)
{
    if (file->format && file->format->close)
        file->format->close(file);
    header_clear(&file->header);
    os_close(&file->disk);
    mem_free(file->parked_name);
    mem_free(file->parked_at);
}
