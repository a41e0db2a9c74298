/* Reading JSON in one pass. The NUL after the text stops every loop, as no token can hold one. */
#include "format/json/scanner.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/text.h"
#include "format/json/syntax_error.h"

#define DEFAULT_MAX_DEPTH 127

struct scanner scanner_in_place(char *text, size_t length, ckpt_error *err)
{
    text[length] = '\0';
    return (struct scanner){.start = text,
                            .at = text,
                            .end = text + length,
                            .err = err,
                            .max_depth = DEFAULT_MAX_DEPTH,
                            .document = "header"};
}

ckpt_status scanner_init(struct scanner *in, const void *text, size_t length, ckpt_error *err)
{
    char *copy = mem_alloc(length + 1);
    if (!copy)
        return error_no_memory(err);
    *in = scanner_in_place(memcpy(copy, text, length), length, err);
    return CKPT_OK;
}

void scanner_clear(struct scanner *in)
{
    mem_free(in->start);
    *in = (struct scanner){0};
}

/*
 * A byte offset tells where scanning stopped. A line and column tell where the bad token starts,
 * and are counted in the original, because decoding has changed the strings of the copy.
 */
static ckpt_status bad_token(const struct scanner *in, const char *start, const char *what)
{
    if (in->original)
        syntax_error_expected(in->original, (size_t)(in->end - in->start),
                              (size_t)(start - in->start), what, in->err);
    else
        error_fill(in->err, CKPT_DAMAGED, 0, "expected %s at byte %td of the %s", what,
                   in->at - in->start, in->document);
    return CKPT_DAMAGED;
}

static ckpt_status expected(const struct scanner *in, const char *what)
{
    return bad_token(in, in->at, what);
}

static ckpt_status locate(const struct scanner *in, const char *at)
{
    return syntax_error_locate(in->original, (size_t)(in->end - in->start),
                               (size_t)(at - in->start), in->err);
}

/* A string is decoded where it stands, so its opening quote is the byte before it. */
ckpt_status scanner_locate_string(const struct scanner *in, const char *string)
{
    return locate(in, string - 1);
}

ckpt_status scanner_number_too_large(const struct scanner *in, const char *start)
{
    int shown = (int)min_u64((uint64_t)(in->at - start), 100);
    error_fill(in->err, CKPT_DAMAGED, 0, "the number %.*s is too large", shown, start);
    return locate(in, start);
}

char scanner_peek(struct scanner *in)
{
    while (*in->at == ' ' || *in->at == '\n' || *in->at == '\t' || *in->at == '\r')
        in->at++;
    return *in->at;
}

bool scanner_accept(struct scanner *in, const char *token)
{
    scanner_peek(in);
    char *at = in->at;
    for (; *token; token++, at++)
        if (*at != *token)
            return false;
    in->at = at;
    return true;
}

/* Not inlined, so that its buffer costs scanner_expect nothing when the token is there. */
__attribute__((noinline)) static ckpt_status missing_token(const struct scanner *in,
                                                           const char *token)
{
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", token);
    return expected(in, quoted);
}

ckpt_status scanner_expect(struct scanner *in, const char *token)
{
    return scanner_accept(in, token) ? CKPT_OK : missing_token(in, token);
}

ckpt_status scanner_end(struct scanner *in)
{
    scanner_peek(in);
    return in->at == in->end ? CKPT_OK : expected(in, "only white space");
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Consumes one \uXXXX. */
static bool read_code_unit(struct scanner *in, uint32_t *unit)
{
    if (in->at[0] != '\\' || in->at[1] != 'u')
        return false;
    *unit = 0;
    for (int i = 2; i < 6; i++) {
        int lower = in->at[i] | 0x20;
        if (!is_digit(in->at[i]) && (lower < 'a' || lower > 'f'))
            return false;
        *unit = *unit << 4 | (uint32_t)(lower >= 'a' ? lower - 'a' + 10 : lower - '0');
    }
    in->at += 6;
    return true;
}

static bool read_code_point(struct scanner *in, uint32_t *code)
{
    if (!read_code_unit(in, code))
        return false;
    if (*code < 0xd800 || *code > 0xdfff)
        return true;
    uint32_t low = 0;
    if (*code > 0xdbff || !read_code_unit(in, &low) || low < 0xdc00 || low > 0xdfff)
        return false;
    *code = 0x10000 + ((*code - 0xd800) << 10) + (low - 0xdc00);
    return true;
}

/* U+0000 takes the two-byte form. */
static char *put_utf8(char *out, uint32_t code)
{
    static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int more = (code == 0 || code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[more] | code >> (6 * more));
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> (6 * more) & 0x3f));
    return out;
}

static ckpt_status decode_escape(struct scanner *in, char **out)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *start = in->at;
    const char *letter = memchr(letters, in->at[1], sizeof letters - 1);
    uint32_t code = 0;
    if (letter) {
        code = (uint32_t)meanings[letter - letters];
        in->at += 2;
    } else if (!read_code_point(in, &code)) {
        return bad_token(in, start, "an escape that stands for a whole character");
    }
    *out = put_utf8(*out, code);
    return CKPT_OK;
}

/* No character is longer decoded than encoded, so `out` never overtakes the scanner. */
static ckpt_status decode_character(struct scanner *in, char **out)
{
    if (*in->at == '\\')
        return decode_escape(in, out);
    if ((unsigned char)*in->at < ' ')
        return expected(in, "the end of a string");
    size_t length = utf8_character_length(in->at, (size_t)(in->end - in->at));
    if (length == 0)
        return expected(in, "UTF-8");
    while (length-- > 0)
        *(*out)++ = *in->at++;
    return CKPT_OK;
}

static bool is_plain(unsigned char c)
{
    return c >= ' ' && c < 0x80 && c != '"' && c != '\\';
}

ckpt_status scanner_string(struct scanner *in, const char **string)
{
    if (!scanner_accept(in, "\""))
        return expected(in, "a string");
    *string = in->at;
    char *out = in->at;
    while (is_plain((unsigned char)*out))
        out++;
    in->at = out;
    while (*in->at != '"')
        TRY(decode_character(in, &out));
    in->at++;
    *out = '\0';
    return CKPT_OK;
}

static bool starts_integer(const char *at)
{
    return is_digit(at[0]) && !(at[0] == '0' && is_digit(at[1]));
}

ckpt_status scanner_unsigned(struct scanner *in, uint64_t *number)
{
    scanner_peek(in);
    if (!starts_integer(in->at))
        return expected(in, "a whole number of 0 or more");
    for (*number = 0; is_digit(*in->at); in->at++)
        if (!checked_multiply(*number, 10, number) ||
            !checked_add(*number, (uint64_t)(*in->at - '0'), number))
            return expected(in, "a number that does not overflow 64 bits");
    if (*in->at == '.' || (*in->at | 0x20) == 'e')
        return expected(in, "a whole number");
    return CKPT_OK;
}

/* Roughly digits * 10^scale. Not strtod, which follows the locale. */
struct decimal {
    double digits;
    double scale;
};

static bool read_digits(struct scanner *in, struct decimal *number, bool fraction)
{
    const char *first = in->at;
    for (; is_digit(*in->at); in->at++) {
        bool significant = number->digits < 1e18;
        if (significant)
            number->digits = number->digits * 10 + (*in->at - '0');
        number->scale += !significant - fraction;
    }
    return in->at > first;
}

static ckpt_status skip_number(struct scanner *in)
{
    const char *start = in->at;
    struct decimal number = {0};
    struct decimal exponent = {0};
    in->at += *in->at == '-';
    bool valid = starts_integer(in->at) && read_digits(in, &number, false);
    if (valid && *in->at == '.') {
        in->at++;
        valid = read_digits(in, &number, true);
    }
    if (valid && (*in->at | 0x20) == 'e') {
        bool negative = *++in->at == '-';
        in->at += negative || *in->at == '+';
        valid = read_digits(in, &exponent, false);
        number.scale += negative ? -exponent.digits : exponent.digits;
    }
    if (!valid)
        return bad_token(in, start, "a value");
    if (!isinf(number.digits * pow(10, number.scale)))
        return CKPT_OK;
    return in->original ? scanner_number_too_large(in, start) : expected(in, "a finite number");
}

static ckpt_status scan_items(struct scanner *in, bool keyed, scanner_fn each, void *context)
{
    const char *close = keyed ? "}" : "]";
    TRY(scanner_expect(in, keyed ? "{" : "["));
    if (in->depth == in->max_depth)
        return error_set(in->err, CKPT_LIMIT, "the %s is nested deeper than the limit of %u",
                         in->document, in->max_depth);
    if (scanner_accept(in, close))
        return CKPT_OK;
    in->depth++;
    do {
        const char *key = NULL;
        if (keyed) {
            TRY(scanner_string(in, &key));
            TRY(scanner_expect(in, ":"));
        }
        TRY(each(in, key, context));
    } while (scanner_accept(in, ","));
    in->depth--;
    if (scanner_accept(in, close))
        return CKPT_OK;
    return expected(in, keyed ? "',' or '}'" : "',' or ']'");
}

ckpt_status scanner_object(struct scanner *in, scanner_fn each, void *context)
{
    return scan_items(in, true, each, context);
}

ckpt_status scanner_array(struct scanner *in, scanner_fn each, void *context)
{
    return scan_items(in, false, each, context);
}

static ckpt_status skip_item(struct scanner *in, const char *key, void *context)
{
    (void)key;
    (void)context;
    return scanner_skip(in);
}

ckpt_status scanner_skip(struct scanner *in)
{
    const char *string = NULL;
    char next = scanner_peek(in);
    if (next == '{' || next == '[')
        return scan_items(in, next == '{', skip_item, NULL);
    if (next == '"')
        return scanner_string(in, &string);
    if (scanner_accept(in, "true") || scanner_accept(in, "false") || scanner_accept(in, "null"))
        return CKPT_OK;
    return skip_number(in);
}
