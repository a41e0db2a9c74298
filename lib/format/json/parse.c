/* Building jansson's values from text, within limits on their number and nesting. */
#include "format/json/parse.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "format/json/scanner.h"

/* The functions with a `value` leave what they have built in it, also on failure. */
static ckpt_status read_value(struct scanner *in, json_t **value);

static ckpt_status set_value(const struct scanner *in, json_t **value, json_t *built)
{
    *value = built;
    return built ? CKPT_OK : error_no_memory(in->err);
}

static ckpt_status check_string(const struct scanner *in, const char *string)
{
    if (!strchr(string, '\xC0'))
        return CKPT_OK;
    error_fill(in->err, CKPT_DAMAGED, 0, "a string holds \\u0000");
    return scanner_locate_string(in, string);
}

static ckpt_status check_key(const struct scanner *in, const json_t *object, const char *key)
{
    TRY(check_string(in, key));
    if (!json_object_get(object, key))
        return CKPT_OK;
    error_fill(in->err, CKPT_DAMAGED, 0, "duplicate key \"%.100s\"", key);
    return scanner_locate_string(in, key);
}

static ckpt_status read_number(struct scanner *in, json_t **value)
{
    const char *start = in->at;
    TRY(scanner_skip(in));
    char *end;
    errno = 0;
    json_int_t integer = strtoll(start, &end, 10);
    if (end == in->at && errno == 0)
        return set_value(in, value, json_integer(integer));
    double real = strtod(start, NULL);
    if (end == in->at || !isfinite(real))
        return scanner_number_too_large(in, start);
    return set_value(in, value, json_real(real));
}

static ckpt_status read_child(struct scanner *in, const char *key, void *parent)
{
    if (key)
        TRY(check_key(in, parent, key));
    json_t *child = NULL;
    ckpt_status status = read_value(in, &child);
    if (status != CKPT_OK) {
        json_decref(child);
        return status;
    }
    int failed = key ? json_object_set_new_nocheck(parent, key, child)
                     : json_array_append_new(parent, child);
    return failed ? error_no_memory(in->err) : CKPT_OK;
}

static ckpt_status read_value(struct scanner *in, json_t **value)
{
    char next = scanner_peek(in);
    if (next == '"') {
        const char *string;
        TRY(scanner_string(in, &string));
        TRY(check_string(in, string));
        return set_value(in, value, json_string_nocheck(string));
    }
    if (next == '{' || next == '[') {
        TRY(set_value(in, value, next == '{' ? json_object() : json_array()));
        return (next == '{' ? scanner_object : scanner_array)(in, read_child, *value);
    }
    if (scanner_accept(in, "true"))
        return set_value(in, value, json_true());
    if (scanner_accept(in, "false"))
        return set_value(in, value, json_false());
    return scanner_accept(in, "null") ? set_value(in, value, json_null()) : read_number(in, value);
}

static ckpt_status count_one(size_t *count, ckpt_error *err)
{
    if (++*count <= JSON_MAX_VALUES)
        return CKPT_OK;
    return error_set(err, CKPT_LIMIT, "holds more JSON values than the limit of %d",
                     JSON_MAX_VALUES);
}

static ckpt_status count_value(struct scanner *in, const char *key, void *count)
{
    (void)key;
    TRY(count_one(count, in->err));
    char next = scanner_peek(in);
    if (next == '{' || next == '[')
        return (next == '{' ? scanner_object : scanner_array)(in, count_value, count);
    return scanner_skip(in);
}

/* Builds `value`, or only counts the values if that is NULL. */
static ckpt_status read_text(const char *bytes, size_t length, json_t **value, ckpt_error *err)
{
    struct scanner in;
    TRY(scanner_init(&in, bytes, length, err));
    in.original = bytes;
    in.document = "text";
    in.max_depth = JSON_MAX_NESTING;
    ckpt_status status = value ? read_value(&in, value) : count_value(&in, NULL, &(size_t){0});
    if (status == CKPT_OK)
        status = scanner_end(&in);
    scanner_clear(&in);
    return status;
}

ckpt_status json_parse(const char *bytes, size_t length, json_t **value, ckpt_error *err)
{
    *value = NULL;
    /*
     * A tree at the limit can take a gigabyte, so a text with too many values is refused before any
     * is built. A value and its comma take two bytes, so a shorter text cannot have too many.
     */
    if (length / 2 >= JSON_MAX_VALUES)
        TRY(read_text(bytes, length, NULL, err));
    ckpt_status status = read_text(bytes, length, value, err);
    if (status != CKPT_OK) {
        json_decref(*value);
        *value = NULL;
    }
    return status;
}

/* `depth` is the number of containers around `value`. */
static ckpt_status measure(json_t *value, unsigned depth, size_t *count, ckpt_error *err)
{
    TRY(count_one(count, err));
    if (depth == JSON_MAX_NESTING && (json_is_object(value) || json_is_array(value)))
        return error_set(err, CKPT_LIMIT, "is nested deeper than the limit of %d",
                         JSON_MAX_NESTING);
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(measure(json_array_get(value, i), depth + 1, count, err));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        TRY(measure(json_object_iter_value(at), depth + 1, count, err));
    return CKPT_OK;
}

ckpt_status json_check_limits(const json_t *value, ckpt_error *err)
{
    /* jansson's iterators take no const, although they change nothing. */
    return measure((json_t *)value, 0, &(size_t){0}, err);
}
