/* Messages about bad JSON. Lines are counted only after a failure, so good text pays nothing. */
#include "format/json/syntax_error.h"

#include <string.h>

#include "base/checked.h"
#include "base/text.h"

/* A word or string that was found is shown up to about this many bytes. */
enum { SHOWN_BYTES = 32 };

static bool has_prefix(const char *at, const char *end, const char *prefix)
{
    return (size_t)(end - at) >= strlen(prefix) && memcmp(at, prefix, strlen(prefix)) == 0;
}

static bool is_utf8(const char *at, const char *end)
{
    return at == end || utf8_character_length(at, (size_t)(end - at)) > 0;
}

ckpt_status syntax_error_locate(const char *text, size_t length, size_t offset, ckpt_error *err)
{
    const char *end = text + length;
    size_t line = 1, column = 1;
    /* An editor shows no byte order mark, and ends a line at LF, CRLF or CR. */
    for (size_t i = has_prefix(text, end, "\uFEFF") ? 3 : 0; i < offset; i++) {
        if (text[i] == '\n' || (text[i] == '\r' && !has_prefix(text + i, end, "\r\n"))) {
            line++;
            column = 1;
        } else if (((unsigned char)text[i] & 0xC0) != 0x80) {
            column++;
        }
    }
    return error_prepend(err, CKPT_DAMAGED, "line %zu, column %zu: bad JSON: ", line, column);
}

/* Words, numbers and escapes are made of these. */
static bool is_word_character(char c)
{
    int lower = c | 0x20;
    return (lower >= 'a' && lower <= 'z') || (c >= '0' && c <= '9') || (c && strchr("+-._", c));
}

/* The end of the string, word, number, escape or lone character that starts at `start`. */
static const char *token_end(const char *start, const char *end)
{
    bool quoted = *start == '"', word = *start == '\\' || is_word_character(*start);
    const char *at = start + utf8_character_length(start, (size_t)(end - start));
    while (at < end && at - start < SHOWN_BYTES && (unsigned char)*at >= ' ' && is_utf8(at, end)) {
        if (quoted && *at == '"' && at[-1] != '\\')
            return at + 1;
        if (!quoted && !(word && is_word_character(*at)))
            break;
        at += utf8_character_length(at, (size_t)(end - at));
    }
    return at;
}

static ckpt_status append_found(const char *at, const char *end, ckpt_error *err)
{
    if (at == end)
        return error_append(err, CKPT_DAMAGED, "the end of the text");
    if (*at == '\n' || *at == '\r')
        return error_append(err, CKPT_DAMAGED, "the end of the line");
    if (*at == '\t')
        return error_append(err, CKPT_DAMAGED, "a tab");
    if ((unsigned char)*at < ' ' || !is_utf8(at, end))
        return error_append(err, CKPT_DAMAGED, "the byte 0x%02X", (unsigned char)*at);
    const char *quote = *at == '"' ? "" : *at == '\'' ? "\"" : "'";
    return error_append(err, CKPT_DAMAGED, "%s%.*s%s", quote, (int)(token_end(at, end) - at), at,
                        quote);
}

static bool follows_comma(const char *text, const char *at)
{
    while (at > text && (unsigned char)at[-1] <= ' ')
        at--;
    return at > text && at[-1] == ',';
}

/* What the writer most likely did, judging by what stands at `at`. May be empty. */
static const char *hint(const char *text, const char *at, const char *end)
{
    static const char comment[] = "; JSON has no comments",
                      quotes[] = "; use straight double quotes",
                      word[] = "; write true, false or null";
    static const char *const hints[][2] = {
        {"/", comment},
        {"#", comment},
        {"'", quotes},
        {"\u2018", quotes},
        {"\u2019", quotes},
        {"\u201C", quotes},
        {"\u201D", quotes},
        {"\u201E", quotes},
        {"\u00A0", "; that is a no-break space"},
        {"\uFEFF", "; that is a byte order mark"},
        {"True", word},
        {"False", word},
        {"None", word},
    };
    /* UTF-16 and UTF-32 have a zero byte in their first characters. */
    if (memchr(text, 0, min_u64((size_t)(end - text), 4)) ||
        (at < end && !is_utf8(token_end(at, end), end)))
        return "; it is not UTF-8 text";
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (has_prefix(at, end, hints[i][0]))
            return hints[i][1];
    bool closes = at < end && (*at == '}' || *at == ']');
    return closes && follows_comma(text, at) ? "; remove the trailing comma" : "";
}

ckpt_status syntax_error_expected(const char *text, size_t length, size_t offset,
                                  const char *expected, ckpt_error *err)
{
    const char *at = text + offset, *end = text + length;
    error_fill(err, CKPT_DAMAGED, 0, "expected %s, found ", expected);
    append_found(at, end, err);
    error_append(err, CKPT_DAMAGED, "%s", hint(text, at, end));
    return syntax_error_locate(text, length, offset, err);
}
