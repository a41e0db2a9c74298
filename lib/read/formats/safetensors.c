/* Reading a safetensors file, whose tensors lie in it as they are. */
#include "base/alloc.h"
#include "read/formats/formats.h"

/* It also gets every file that nothing else reads, and says what that is. */
static ckpt_status open_safetensors(struct stored_file *file, const struct stored_opening *opening,
                                    ckpt_error *err)
{
    uint64_t data_start = 0;
    TRY(header_measure(opening->probe, opening->probed, file->size, file->path, &data_start, err));
    file->data_bytes = file->size - data_start;
    char *bytes = mem_alloc(data_start + 1);
    if (!bytes)
        return error_no_memory(err);
    ckpt_status status = stored_read(file, bytes, data_start, 0, err);
    if (status == CKPT_OK)
        status = header_parse(bytes, data_start, file->size, file->path, &file->header, err);
    mem_free(bytes);
    return status;
}

const struct stored_format safetensors_format = {
    .id = CKPT_FORMAT_SAFETENSORS,
    .open = open_safetensors,
};
