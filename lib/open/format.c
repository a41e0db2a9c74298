/* Telling the format of a file by its path. */
#include "base/checked.h"
#include "format/foreign/detect.h"
#include "format/safetensors/header.h"
#include "os/file.h"
#include "store/location.h"

static ckpt_status detect(const struct os_file *file, int32_t *format, ckpt_error *err)
{
    char head[HEADER_PROBE_BYTES], tail[DETECT_TAIL_BYTES] = {0};
    size_t length = min_u64(file->size, sizeof head);
    TRY(os_read(file, head, length, 0, err));
    if (file->size >= sizeof tail)
        TRY(os_read(file, tail, sizeof tail, file->size - sizeof tail, err));
    *format = detect_format(head, length, tail);
    return CKPT_OK;
}

ckpt_status ckpt_format_detect(const char *path, int32_t *format, ckpt_error *err)
{
    REQUIRE(format);
    *format = CKPT_FORMAT_UNKNOWN;
    REQUIRE(path);
    struct reading reading;
    struct os_file file = {0};
    TRY(reading_begin(&reading, path, NULL, err));
    ckpt_status status = os_open(&file, reading.path.text, err);
    if (status == CKPT_OK)
        status = detect(&file, format, err);
    os_close(&file);
    reading_end(&reading);
    return status;
}
