/* jansson, made safe to embed: independent of the locale, and with errors that name the place. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* The largest JSON document, other than a safetensors header, that is read. */
#define JSON_MAX_BYTES (256u << 20)

/*
 * Parses a document that must be an object, after any byte order mark. Duplicate keys are refused.
 * Bad text gives `failure`, with a message that starts with `path`.
 */
MUST_CHECK ckpt_status json_parse_object(const char *bytes, size_t length, const char *path,
                                         ckpt_status failure, json_t **object, ckpt_error *err);

/* Writes `value` with jansson's `flags`, and a newline. Free `text` with mem_free. */
MUST_CHECK ckpt_status json_to_text(const json_t *value, size_t flags, char **text,
                                    ckpt_error *err);

/* A score as JSON: a number, or one of the strings "NaN", "Infinity" and "-Infinity". */
json_t *json_from_score(double score);
bool json_to_score(const json_t *value, double *score);

/* A checksum as JSON: a string of eight hexadecimal digits. */
json_t *json_from_crc(uint32_t crc);
bool json_to_crc(const json_t *value, uint32_t *crc);
