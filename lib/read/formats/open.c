/* Opening a tensor file in the format that its first bytes show. */
#include "base/checked.h"
#include "format/foreign/detect.h"
#include "io/pipeline.h"
#include "read/formats/formats.h"

static const struct stored_format *choose_format(const struct stored_opening *opening)
{
    if (ckptz_has_magic(opening->probe, opening->probed))
        return &compressed_format;
    return opening->import && detect_is_imported(opening->detected) ? opening->import->format
                                                                    : &safetensors_format;
}

static ckpt_status read_header(struct stored_file *file, const struct stored_import *import,
                               ckpt_error *err)
{
    static const char no_tail[DETECT_TAIL_BYTES];
    struct stored_opening opening = {.import = import,
                                     .probed = min_u64(file->size, sizeof opening.probe)};
    TRY(stored_read(file, opening.probe, opening.probed, 0, err));
    opening.detected = detect_format(opening.probe, opening.probed, no_tail);
    file->format = choose_format(&opening);
    file->plain_end = UINT64_MAX;
    return file->format->open(file, &opening, err);
}

ckpt_status stored_open(struct stored_file *file, const char *path, int32_t io_mode,
                        const struct stored_import *import, ckpt_error *err)
{
    TRY(stored_explain_absence(path, os_open(&file->disk, path, err), err));
    file->path = file->disk.path;
    file->size = file->disk.size;
    /* Direct reads take a second descriptor, which is not worth it for a small file. */
    if (io_mode == CKPT_IO_DIRECT || (io_mode == CKPT_IO_AUTO && file->size >= PIPELINE_CHUNK))
        file->direct = os_enable_direct(&file->disk, false);
    return read_header(file, import, err);
}

ckpt_status stored_open_memory(struct stored_file *file, const char *name, const void *bytes,
                               uint64_t length, const struct stored_import *import, ckpt_error *err)
{
    file->path = name;
    file->size = length;
    file->memory = bytes;
    return read_header(file, import, err);
}
