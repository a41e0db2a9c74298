/* Finding the length of a header, or else naming the kind of file that this really is. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign/detect.h"
#include "format/safetensors/checksums.h"

static const char *name_other_kind(const char *path, const char *bytes, size_t length)
{
    char mark = detect_first_character(bytes, length);
    if ((mark == '{' || mark == '[') && !memchr(bytes, '\0', length))
        return "JSON text, not a safetensors file";
    return detect_by_contents(path, bytes, length);
}

static bool opens_with_checksums(const char *json, size_t length)
{
    size_t opening = strlen(CHECKSUMS_OPENING);
    return length >= opening && memcmp(json, CHECKSUMS_OPENING, opening) == 0;
}

static ckpt_status explain_length(const char *path, const char *bytes, size_t length,
                                  uint64_t claimed, uint64_t file_size, ckpt_error *err)
{
    const char *kind = name_other_kind(path, bytes, length);
    if (kind)
        return error_set(err, CKPT_WRONG_FORMAT, "this is %s", kind);
    if (length < HEADER_PREFIX_BYTES)
        return error_set(err, CKPT_DAMAGED,
                         "the file is cut off: it has only %zu bytes; copy or download it again",
                         length);
    const char *json = bytes + HEADER_PREFIX_BYTES;
    length -= HEADER_PREFIX_BYTES;
    /* libckpt writes no header over the limit, so in one of its files the length is damaged. */
    if (claimed <= file_size - HEADER_PREFIX_BYTES && detect_first_character(json, length) == '{' &&
        !opens_with_checksums(json, length))
        return error_set(err, CKPT_LIMIT, "its header of %" PRIu64 " bytes is over the limit of %d",
                         claimed, HEADER_MAX_BYTES);
    return error_set(err, CKPT_DAMAGED,
                     "its header cannot be %" PRIu64
                     " bytes long; it is damaged, or not a safetensors file",
                     claimed);
}

/* Without a name and a time, as from `gzip -n`, it starts like a length. Its level comes next. */
static bool is_bare_gzip(const char *bytes, size_t length)
{
    return length > HEADER_PREFIX_BYTES && memcmp(bytes, "\x1f\x8b\x08\0\0\0\0\0", 8) == 0 &&
           (unsigned char)bytes[HEADER_PREFIX_BYTES] <= 4;
}

static ckpt_status measure(const char *path, const char *bytes, size_t length, uint64_t file_size,
                           uint64_t *data_start, ckpt_error *err)
{
    if (length == 0)
        return error_set(err, CKPT_DAMAGED, "the file is empty; copy or download it again");
    uint64_t claimed = 0;
    for (size_t i = min_u64(length, HEADER_PREFIX_BYTES); i-- > 0;)
        claimed = claimed << 8 | (unsigned char)bytes[i];
    /* The first bytes of any other kind of file read as a length that is out of range. */
    if (length < HEADER_PREFIX_BYTES || claimed == 0 || claimed > HEADER_MAX_BYTES ||
        is_bare_gzip(bytes, length))
        return explain_length(path, bytes, length, claimed, file_size, err);
    *data_start = HEADER_PREFIX_BYTES + claimed;
    if (*data_start > file_size)
        return error_set(err, CKPT_DAMAGED,
                         "the file is cut off inside its header: at least %" PRIu64
                         " bytes are missing; copy or download it again",
                         *data_start - file_size);
    return CKPT_OK;
}

ckpt_status header_measure(const void *start, size_t length, uint64_t file_size, const char *path,
                           uint64_t *data_start, ckpt_error *err)
{
    ckpt_status status =
        measure(path, start, min_u64(length, HEADER_PROBE_BYTES), file_size, data_start, err);
    return status == CKPT_OK ? status : error_prepend(err, status, "%s: ", path);
}
