/* Finding the length of a header, or else naming the kind of file that this really is. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "format/header_checksums.h"

#define CONVERT "convert it to safetensors first"
#define PICKLE "a torch pickle, which libckpt never loads; " CONVERT
#define LFS_POINTER "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"

/* The first that fits names the file. */
static const struct kind {
    const char *starts;
    const char *holds;
    const char *what;
} kinds[] = {
    {"version https://git-lfs", "", LFS_POINTER},
    {"PK\3\4", ".npy", "a NumPy .npz archive; " CONVERT},
    {"PK\3\4", ".pkl", PICKLE},
    {"PK\3\4", "", "a zip archive, such as a torch pickle; " CONVERT},
    {"\x80\2", "", PICKLE},
    {"\x80\3", "", PICKLE},
    {"\x80\4", "", PICKLE},
    {"\x80\5", "", PICKLE},
    {"GGUF", "", "a GGUF file; " CONVERT},
    {"\x93NUMPY", "", "a NumPy .npy file; " CONVERT},
    {"\x89HDF\r\n", "", "an HDF5 file; " CONVERT},
};

static bool starts_with(const char *bytes, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

/* The first character past a byte order mark and white space, or NUL. */
static char first_mark(const char *bytes, size_t length)
{
    for (size_t at = starts_with(bytes, length, "\xef\xbb\xbf") ? 3 : 0; at < length; at++)
        if (!bytes[at] || !strchr(" \t\r\n", bytes[at]))
            return bytes[at];
    return '\0';
}

static const char *name_other_kind(const char *bytes, size_t length)
{
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (starts_with(bytes, length, kind->starts) &&
            memmem(bytes, length, kind->holds, strlen(kind->holds)))
            return kind->what;
    if (memchr(bytes, '\0', length))
        return NULL;
    char mark = first_mark(bytes, length);
    if (mark == '<')
        return "an HTML page; the download probably failed, so check its address and your access";
    return mark == '{' || mark == '[' ? "JSON text, not a safetensors file" : NULL;
}

static ckpt_status explain_length(const char *bytes, size_t length, uint64_t claimed,
                                  uint64_t file_size, ckpt_error *err)
{
    const char *kind = name_other_kind(bytes, length);
    if (kind)
        return error_set(err, CKPT_WRONG_FORMAT, "this is %s", kind);
    if (length < HEADER_PREFIX_BYTES)
        return error_set(err, CKPT_DAMAGED,
                         "the file is cut off: it has only %zu bytes; copy or download it again",
                         length);
    const char *json = bytes + HEADER_PREFIX_BYTES;
    length -= HEADER_PREFIX_BYTES;
    /* libckpt writes no header over the limit, so in one of its files the length is damaged. */
    if (claimed <= file_size - HEADER_PREFIX_BYTES && first_mark(json, length) == '{' &&
        !starts_with(json, length, CHECKSUMS_OPENING))
        return error_set(err, CKPT_LIMIT, "its header of %" PRIu64 " bytes is over the limit of %d",
                         claimed, HEADER_MAX_BYTES);
    return error_set(err, CKPT_DAMAGED,
                     "its header cannot be %" PRIu64
                     " bytes long; it is damaged, or not a safetensors file",
                     claimed);
}

static ckpt_status measure(const char *bytes, size_t length, uint64_t file_size,
                           uint64_t *data_start, ckpt_error *err)
{
    if (length == 0)
        return error_set(err, CKPT_DAMAGED, "the file is empty; copy or download it again");
    uint64_t claimed = 0;
    for (size_t i = min_u64(length, HEADER_PREFIX_BYTES); i-- > 0;)
        claimed = claimed << 8 | (unsigned char)bytes[i];
    /* The first bytes of each other kind of file read as a length that is out of range. */
    if (length < HEADER_PREFIX_BYTES || claimed == 0 || claimed > HEADER_MAX_BYTES)
        return explain_length(bytes, length, claimed, file_size, err);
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
        measure(start, min_u64(length, HEADER_PROBE_BYTES), file_size, data_start, err);
    return status == CKPT_OK ? status : error_prepend(err, status, "%s: ", path);
}
