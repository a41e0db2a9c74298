/* jansson, made safe to embed: independent of the locale, and with errors that name the place. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* The largest JSON document, other than a safetensors header, that is read. */
#define JSON_MAX_BYTES (256u << 20)

/*
 * Parses a document that must be an object, after any byte order mark. Duplicate keys are refused.
 * Bad text gives `failure`, and text past the limits in parse.h gives CKPT_LIMIT. Both messages
 * start with `path`.
 */
MUST_CHECK ckpt_status json_parse_object(const char *bytes, size_t length, const char *path,
                                         ckpt_status failure, json_t **object, ckpt_error *err);

/*
 * Writes `value` with jansson's `flags`, and a newline. Free `text` with mem_free. What could not
 * be read back is CKPT_LIMIT.
 */
MUST_CHECK ckpt_status json_to_text(const json_t *value, size_t flags, char **text,
                                    ckpt_error *err);

/* Converts the number that starts `text`. One that is too large becomes an infinity. */
MUST_CHECK ckpt_status json_read_double(const char *text, double *value, ckpt_error *err);

/* Whether `value` is the string `text`. A NULL `text` stands for an absent value. */
bool json_has_text(const json_t *value, const char *text);

/* A score as JSON: a number, or one of the strings "NaN", "Infinity" and "-Infinity". */
json_t *json_from_score(double score);
bool json_to_score(const json_t *value, double *score);

/* A checksum as JSON: a string of eight hexadecimal digits. */
json_t *json_from_crc(uint32_t crc);
bool json_to_crc(const json_t *value, uint32_t *crc);

/* The rest are for documents that people type. A list of words ends with NULL. */

/* The position of `word` counted from 1, or 0. */
int32_t json_find_word(const char *const *words, const char *word);

/* Adds the allowed `words` to a failure that is recorded, and yields CKPT_INVALID. */
ckpt_status json_suggest(const char *const *words, ckpt_error *err);

MUST_CHECK ckpt_status json_check_keys(json_t *object, const char *const *known, ckpt_error *err);

/* A null counts as absent, because Python's `None` and Lua's `nil` are written as null. */
json_t *json_member(const json_t *object, const char *key);

/* Borrows the text under `key`, or gives NULL if it is absent. */
MUST_CHECK ckpt_status json_read_text(const json_t *object, const char *key, const char **text,
                                      ckpt_error *err);
