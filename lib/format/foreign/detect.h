/* Telling what a file is, and what to do about one of another tool or a failed download. */
#pragma once

#include <stddef.h>

#include "base/text.h"

/* The first character past a byte order mark and white space, or NUL. */
char detect_first_character(const char *bytes, size_t length);

#define DETECT_TAIL_BYTES 8

/* The ckpt_format of a file with this `head`. `tail` is its last bytes, or zeros if it is shorter.
 */
int32_t detect_format(const char *head, size_t length, const char tail[DETECT_TAIL_BYTES]);

/* Whether it is another tool's format that a reader opens. */
static inline bool detect_is_imported(int32_t format)
{
    return format == CKPT_FORMAT_ZIP || format == CKPT_FORMAT_PICKLE ||
           format == CKPT_FORMAT_TORCH_PICKLE || format == CKPT_FORMAT_NPY;
}

/* What a file that starts with `bytes` is, or NULL. Its `path` tells look-alikes apart. */
const char *detect_by_contents(const char *path, const char *bytes, size_t length);

/* What a file is if its name is to be believed, or NULL. */
const char *detect_by_name(const char *path);

/* Of the `names` in a folder, the one most likely to be another framework's weights, or NULL. */
const char *detect_likeliest_weights(const struct strings *names);

/* Whether `tail`, the last bytes of a file, ends with the record that closes a zip archive. */
bool detect_zip_end(const char *tail, size_t length);

/* These files start with no signature, so only their names give them away. */
bool detect_is_tensorflow(const char *path);

static inline ckpt_status detect_refuse(const char *path, const char *what, ckpt_error *err)
{
    return error_set(err, CKPT_WRONG_FORMAT, "%s: this is %s", path, what);
}
