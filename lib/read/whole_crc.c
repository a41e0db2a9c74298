/* The CRC-32 that all the bytes of a recorded file should have, so that a copy can check them. */
#include "read/whole_crc.h"

#include "base/alloc.h"
#include "base/crc32.h"
#include "read/formats/formats.h"

/* The parts that follow the front lie back to back, and each has its checksum in the front. */
static uint32_t crc_of_parts(const struct stored_file *file)
{
    uint32_t crc = 0;
    for (size_t i = 0; stored_is_compressed(file) && i < file->table.count; i++) {
        const struct ckptz_chunk *chunk = &file->table.chunks[i];
        crc ^= crc32_contribution(chunk->crc, file->size - chunk->stored_at - chunk->stored_size);
    }
    for (size_t i = 0; !stored_is_compressed(file) && i < file->header.stored; i++) {
        const struct extent *extent = &file->header.extents[i];
        uint64_t end = extent->offset + ckpt_dict_at(file->header.dict, i)->bytes;
        crc ^= crc32_contribution(extent->crc, file->size - end);
    }
    return crc;
}

static ckpt_status combine(struct stored_file *file, const struct file_record *record,
                           uint32_t *crc, ckpt_error *err)
{
    if (file->size != record->size || file->header.crc != record->crc || !file->header.checksummed)
        return error_set(err, CKPT_DAMAGED, "%s: is not the file that was saved: its %s differs",
                         file->path, file->size != record->size ? "size" : "header");
    uint64_t length =
        stored_is_compressed(file) ? ckptz_front_bytes(&file->table) : file->header.data_start;
    char *front = mem_alloc(length);
    ckpt_status status = front ? stored_read(file, front, length, 0, err) : error_no_memory(err);
    if (status == CKPT_OK)
        *crc = crc32_contribution(crc32_update(0, front, length), file->size - length) ^
               crc_of_parts(file);
    mem_free(front);
    return status;
}

ckpt_status whole_crc(const char *path, const struct file_record *record, uint32_t *crc,
                      ckpt_error *err)
{
    *crc = record->crc;
    if (!record->tensors)
        return CKPT_OK;
    struct stored_file file = {0};
    ckpt_status status = stored_open(&file, path, CKPT_IO_BUFFERED, NULL, err);
    if (status == CKPT_OK)
        status = combine(&file, record, crc, err);
    stored_close(&file);
    return status == CKPT_WRONG_FORMAT || status == CKPT_LIMIT ? error_reclassify(err, CKPT_DAMAGED)
                                                               : status;
}
