/*
 * JSON written straight to stdout. A jansson tree cannot hold all that a report may: keys with
 * U+0000, dimensions past 2^63, or floats in their shortest form.
 */
#pragma once

#include <stdbool.h>

#include "libckpt.h"

enum { JSON_MAX_DEPTH = 8 };

/* Start from {0}. */
struct json {
    char closers[JSON_MAX_DEPTH];
    int depth;
    bool needs_comma;
};

/* In every function, `key` is NULL for the root and for the elements of an array. */
void json_open_object(struct json *json, const char *key);
void json_open_array(struct json *json, const char *key);
void json_close(struct json *json);

/* Closes all but the root, wherever a failure left off. */
void json_return_to_root(struct json *json);

/* NULL gives null. Each byte that is not UTF-8 gives U+FFFD. */
void json_put_text(struct json *json, const char *key, const char *text);
void json_put_null(struct json *json, const char *key);
void json_put_bool(struct json *json, const char *key, bool value);
void json_put_count(struct json *json, const char *key, uint64_t count);

/* For a value that is already JSON, on one line. */
void json_put_encoded(struct json *json, const char *key, const char *encoded);

/* What is not finite gives "NaN", "Infinity" or "-Infinity". */
void json_put_real(struct json *json, const char *key, double number);

/* An object with the status's name and the message, or null for CKPT_OK. */
void json_put_problem(struct json *json, const char *key, ckpt_status status, const char *message);
