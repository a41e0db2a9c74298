/* JSON written straight to stdout. */
#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "figures.h"
#include "text.h"

/* Escapes what could drive a terminal, and puts a backslash before the ASCII in `special`. */
static void write_escaped(const char *text, const char *special)
{
    while (*text) {
        const char *start = text;
        int32_t character = text_next_character(&text);
        if (character < 0)
            fputs("\\ufffd", stdout);
        else if (text_is_control(character))
            printf("\\u%04x", (unsigned)character);
        else if (character < 0x80 && strchr(special, character))
            printf("\\%c", (int)character);
        else
            fwrite(start, 1, (size_t)(text - start), stdout);
    }
}

static void write_string(const char *text)
{
    putchar('"');
    write_escaped(text, "\"\\");
    putchar('"');
}

static void begin_value(struct json *json, const char *key)
{
    if (json->needs_comma)
        fputs(", ", stdout);
    json->needs_comma = true;
    if (key) {
        write_string(key);
        fputs(": ", stdout);
    }
}

static void open_container(struct json *json, const char *key, const char brackets[2])
{
    begin_value(json, key);
    putchar(brackets[0]);
    json->closers[json->depth++] = brackets[1];
    json->needs_comma = false;
}

void json_open_object(struct json *json, const char *key)
{
    open_container(json, key, "{}");
}

void json_open_array(struct json *json, const char *key)
{
    open_container(json, key, "[]");
}

void json_close(struct json *json)
{
    putchar(json->closers[--json->depth]);
    json->needs_comma = true;
    if (json->depth == 0)
        putchar('\n');
}

void json_return_to_root(struct json *json)
{
    while (json->depth > 1)
        json_close(json);
}

void json_put_text(struct json *json, const char *key, const char *text)
{
    begin_value(json, key);
    if (text)
        write_string(text);
    else
        fputs("null", stdout);
}

void json_put_encoded(struct json *json, const char *key, const char *encoded)
{
    begin_value(json, key);
    write_escaped(encoded, "");
}

void json_put_null(struct json *json, const char *key)
{
    json_put_text(json, key, NULL);
}

void json_put_bool(struct json *json, const char *key, bool value)
{
    begin_value(json, key);
    fputs(value ? "true" : "false", stdout);
}

void json_put_count(struct json *json, const char *key, uint64_t count)
{
    begin_value(json, key);
    printf("%" PRIu64, count);
}

void json_put_real(struct json *json, const char *key, double number)
{
    if (isnan(number)) {
        json_put_text(json, key, "NaN");
    } else if (isinf(number)) {
        json_put_text(json, key, number > 0 ? "Infinity" : "-Infinity");
    } else {
        struct figure digits = figure_exact(number);
        begin_value(json, key);
        /* A reader that tells integers from floats then sees one type, and -0.0 keeps its sign. */
        printf("%s%s", digits.text, strpbrk(digits.text, ".e") ? "" : ".0");
    }
}

void json_put_problem(struct json *json, const char *key, ckpt_status status, const char *message)
{
    if (status == CKPT_OK) {
        json_put_null(json, key);
        return;
    }
    json_open_object(json, key);
    json_put_text(json, "status", ckpt_status_name(status));
    json_put_text(json, "message", message);
    json_close(json);
}
