/* Building jansson's values from text. */
#include "format/json/parse.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "format/json/scanner.h"

/* Each of these leaves what it has built in `value`, also on failure. */
static ckpt_status read_value(struct scanner *in, json_t **value);

static ckpt_status set_value(const struct scanner *in, json_t **value, json_t *built)
{
    *value = built;
    return built ? CKPT_OK : error_no_memory(in->err);
}

static ckpt_status read_string(struct scanner *in, const char **string)
{
    TRY(scan_string(in, string));
    return strchr(*string, '\xC0') ? error_set(in->err, CKPT_DAMAGED, "a string holds U+0000")
                                   : CKPT_OK;
}

static ckpt_status read_number(struct scanner *in, json_t **value)
{
    const char *start = in->at;
    TRY(scan_skip(in));
    char *end;
    errno = 0;
    json_int_t integer = strtoll(start, &end, 10);
    if (end == in->at && errno == 0)
        return set_value(in, value, json_integer(integer));
    double real = strtod(start, NULL);
    if (end == in->at || !isfinite(real))
        return error_set(in->err, CKPT_DAMAGED, "a number is too large");
    return set_value(in, value, json_real(real));
}

static ckpt_status read_child(struct scanner *in, json_t *parent)
{
    const char *key = NULL;
    if (json_is_object(parent)) {
        TRY(read_string(in, &key));
        TRY(scan_expect(in, ":"));
        if (json_object_get(parent, key))
            return error_set(in->err, CKPT_DAMAGED, "duplicate key \"%.100s\"", key);
    }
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

static ckpt_status read_children(struct scanner *in, json_t **value, json_t *empty,
                                 const char *close)
{
    TRY(set_value(in, value, empty));
    if (scan_accept(in, close))
        return CKPT_OK;
    do
        TRY(read_child(in, *value));
    while (scan_accept(in, ","));
    return scan_expect(in, close);
}

static ckpt_status read_value(struct scanner *in, json_t **value)
{
    if (scan_peek(in) == '"') {
        const char *string;
        TRY(read_string(in, &string));
        return set_value(in, value, json_string_nocheck(string));
    }
    if (scan_accept(in, "{"))
        return read_children(in, value, json_object(), "}");
    if (scan_accept(in, "["))
        return read_children(in, value, json_array(), "]");
    if (scan_accept(in, "true"))
        return set_value(in, value, json_true());
    if (scan_accept(in, "false"))
        return set_value(in, value, json_false());
    return scan_accept(in, "null") ? set_value(in, value, json_null()) : read_number(in, value);
}

ckpt_status json_parse(const char *bytes, size_t length, json_t **value, ckpt_error *err)
{
    struct scanner in;
    *value = NULL;
    TRY(scanner_init(&in, bytes, length, err));
    in.document = "text";
    ckpt_status status = read_value(&in, value);
    if (status == CKPT_OK)
        status = scan_end(&in);
    scanner_clear(&in);
    if (status != CKPT_OK) {
        json_decref(*value);
        *value = NULL;
    }
    return status;
}
