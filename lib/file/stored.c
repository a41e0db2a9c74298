/* One tensor file that is being read: its header, and ranges of its bytes. */
#include "file/stored.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "file/pipeline.h"
#include "os/folder.h"

ckpt_status stored_read(struct stored_file *file, void *buffer, size_t length, uint64_t offset,
                        ckpt_error *err)
{
    if (!file->memory)
        return os_read(&file->disk, buffer, length, offset, err);
    memcpy(buffer, file->memory + offset, length);
    return CKPT_OK;
}

ckpt_status stored_fetch(struct stored_file *file, void *buffer, size_t length, uint64_t offset,
                         bool direct, ckpt_error *err)
{
    if (file->compressed)
        return unpack_fetch(file, buffer, length, offset, err);
    if (direct)
        return os_read_direct(&file->disk, buffer, length, offset, err);
    return stored_read(file, buffer, length, offset, err);
}

ckpt_status stored_fetch_summed(struct stored_file *file, void *buffer, size_t length,
                                uint64_t offset, uint32_t *crc, ckpt_error *err)
{
    if (!crc)
        return stored_fetch(file, buffer, length, offset, false, err);
    *crc = 0;
    /* Strides would cut a compressed file's chunks in two. */
    size_t stride = file->compressed ? length : PIPELINE_STRIDE;
    for (size_t done = 0; done < length; done += stride) {
        char *part = (char *)buffer + done;
        size_t size = min_u64(length - done, stride);
        TRY(stored_fetch(file, part, size, offset + done, false, err));
        *crc = crc32_update(*crc, part, size);
    }
    return CKPT_OK;
}

static ckpt_status read_header(struct stored_file *file, ckpt_error *err)
{
    char probe[HEADER_PROBE_BYTES];
    size_t probed = min_u64(file->size, sizeof probe);
    uint64_t data_start = 0;
    TRY(stored_read(file, probe, probed, 0, err));
    if (ckptz_has_magic(probe, probed))
        return unpack_open(file, probe, err);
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
    /* Direct reads take a second descriptor, which a small file does not repay. */
    if (io_mode == CKPT_IO_DIRECT || (io_mode == CKPT_IO_AUTO && file->size >= PIPELINE_CHUNK))
        file->direct = os_enable_direct(&file->disk, false);
    return read_header(file, err);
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
}
