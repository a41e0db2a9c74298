/*
 * A JSON object whose first key is its own "checksum". In every version it starts with the same
 * bytes and then eight digits: the CRC-32 of all the bytes after them. So it is checked before it
 * is parsed, and a bad version number is damage.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Messages start with `path`, and call it a `kind`, such as "manifest". */
MUST_CHECK ckpt_status sealed_parse(const char *bytes, size_t length, const char *path,
                                    const char *kind, json_t **object, ckpt_error *err);

/* CKPT_DAMAGED for another "format", and CKPT_TOO_NEW for a "version" above `latest`. */
MUST_CHECK ckpt_status sealed_check_version(const json_t *object, const char *format, int latest,
                                            ckpt_error *err);

/* The first key of `object` has any checksum. Free `text` with mem_free. */
MUST_CHECK ckpt_status sealed_to_text(const json_t *object, char **text, ckpt_error *err);
