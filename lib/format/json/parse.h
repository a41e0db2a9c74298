/*
 * Building jansson's values from text. Its own parser drops a character when an allocation fails,
 * and goes on: that gives a wrong value, passes a good file for damaged, or overruns a buffer.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* jansson takes up to 100 times the text's size for its tree, and recurses as it nests. */
#define JSON_MAX_VALUES 4000000
#define JSON_MAX_NESTING 255

/*
 * Bad text gives CKPT_DAMAGED with its line and column, and so do duplicate keys, U+0000 and
 * integers beyond 64 bits. Text past the limits gives CKPT_LIMIT. The caller is in the C locale.
 */
MUST_CHECK ckpt_status json_parse(const char *bytes, size_t length, json_t **value,
                                  ckpt_error *err);

/* Gives CKPT_LIMIT if the text of `value` would be past the limits of json_parse. */
MUST_CHECK ckpt_status json_check_limits(const json_t *value, ckpt_error *err);
