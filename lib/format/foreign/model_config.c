/*
 * Edits a model's config as text. Python writes NaN, Infinity and integers of any size into these
 * files, none of which would survive a round trip through jansson.
 */
#include "format/foreign/model_config.h"

#include <string.h>

#include "base/checked.h"

static const char *const torch_names[] = {
    [CKPT_F16] = "\"float16\"",
    [CKPT_BF16] = "\"bfloat16\"",
    [CKPT_F32] = "\"float32\"",
    [CKPT_F64] = "\"float64\"",
};

/* A string with its quotes, or one other character. */
struct token {
    const char *start;
    size_t length;
};

static struct token token_at(const char *start, const char *end)
{
    size_t available = (size_t)(end - start), length = 1;
    if (*start == '"') {
        while (length < available && start[length] != '"')
            length += start[length] == '\\' ? 2 : 1;
        length++;
    }
    return (struct token){start, min_u64(length, available)};
}

static bool token_is(struct token token, const char *text)
{
    return text && token.length == strlen(text) && memcmp(token.start, text, token.length) == 0;
}

static bool names_float_dtype(struct token token)
{
    for (size_t i = 0; i < COUNT_OF(torch_names); i++)
        if (token_is(token, torch_names[i]))
            return true;
    return false;
}

void model_config_set_dtype(const char *bytes, size_t length, ckpt_dtype dtype, struct text *edited)
{
    struct token key = {bytes, 0}, colon = {bytes, 0};
    for (const char *at = bytes, *end = bytes + length; at < end;) {
        struct token token = token_at(at, end);
        bool keyed = token_is(key, "\"dtype\"") || token_is(key, "\"torch_dtype\"");
        if (keyed && token_is(colon, ":") && names_float_dtype(token))
            text_add(edited, torch_names[dtype]);
        else
            text_add_bytes(edited, token.start, token.length);
        if (!strchr(" \t\r\n", *at)) {
            key = colon;
            colon = token;
        }
        at += token.length;
    }
}
