/* Growing strings, lists of strings, and UTF-8. */
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

#define DIGITS "0123456789"

/* Makes room for `more` bytes and a NUL. */
static bool make_room(struct text *text, size_t more)
{
    if (!text->failed)
        text->failed =
            MEM_RESERVE(text->bytes, text->capacity, text->length + more + 1, NULL) != CKPT_OK;
    return !text->failed;
}

void text_add(struct text *text, const char *string)
{
    text_add_bytes(text, string, strlen(string));
}

void text_add_bytes(struct text *text, const void *bytes, size_t length)
{
    if (!make_room(text, length))
        return;
    if (length)
        memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void text_format(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    text->failed |= length < 0;
    if (!make_room(text, (size_t)length))
        return;
    va_start(arguments, format);
    vsnprintf(text->bytes + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

/* In valid text, C0 can only start the spelling of U+0000. */
static bool needs_escape(unsigned char c)
{
    return c < ' ' || c == '"' || c == '\\' || c == 0xc0;
}

void text_add_quoted(struct text *text, const char *string)
{
    text_add(text, "\"");
    for (;;) {
        size_t plain = 0;
        while (!needs_escape((unsigned char)string[plain]))
            plain++;
        text_add_bytes(text, string, plain);
        string += plain;
        unsigned char c = (unsigned char)*string;
        if (c == '\0')
            break;
        if (c == '"' || c == '\\')
            text_add(text, c == '"' ? "\\\"" : "\\\\");
        else
            text_format(text, "\\u%04x", c == 0xc0 ? 0U : c);
        string += c == 0xc0 ? 2 : 1;
    }
    text_add(text, "\"");
}

ckpt_status text_finish(struct text *text, char **string, ckpt_error *err)
{
    text_add(text, "");
    if (text->failed) {
        *string = NULL;
        text_clear(text);
        return error_no_memory(err);
    }
    *string = text->bytes;
    *text = (struct text){0};
    return CKPT_OK;
}

void text_clear(struct text *text)
{
    mem_free(text->bytes);
    *text = (struct text){0};
}

ckpt_status strings_add(struct strings *list, const char *string, ckpt_error *err)
{
    TRY(MEM_RESERVE(list->at, list->capacity, list->count + 1, err));
    char *copy = mem_string(string);
    if (!copy)
        return error_no_memory(err);
    list->at[list->count++] = copy;
    return CKPT_OK;
}

bool strings_contain(const struct strings *list, const char *string)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->at[i], string) == 0)
            return true;
    return false;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *list)
{
    if (list->count)
        qsort(list->at, list->count, sizeof *list->at, compare_strings);
}

void strings_clear(struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        mem_free(list->at[i]);
    mem_free(list->at);
    *list = (struct strings){0};
}

bool text_starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *string, const char *suffix)
{
    size_t length = strlen(string);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(string + length - suffix_length, suffix) == 0;
}

static int ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool text_equals_in_any_case(const char *a, const char *b)
{
    for (; ascii_lower(*a) == ascii_lower(*b); a++, b++)
        if (!*a)
            return true;
    return false;
}

/* Compares the numbers that start `*a` and `*b`, of any length, and moves past them. */
static int compare_numbers(const char **a, const char **b)
{
    const char *first = *a + strspn(*a, "0"), *second = *b + strspn(*b, "0");
    size_t first_digits = strspn(first, DIGITS), second_digits = strspn(second, DIGITS);
    *a = first + first_digits;
    *b = second + second_digits;
    if (first_digits != second_digits)
        return first_digits < second_digits ? -1 : 1;
    return strncmp(first, second, first_digits);
}

int text_compare_naturally(const char *a, const char *b)
{
    const char *left = a, *right = b;
    int order = 0;
    while (!order && (*left || *right))
        order = strspn(left, DIGITS) && strspn(right, DIGITS)
                    ? compare_numbers(&left, &right)
                    : (unsigned char)*left++ - (unsigned char)*right++;
    return order ? order : strcmp(a, b);
}

struct figure text_figure(double number)
{
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%g", number);
    char *point = figure.text + strspn(figure.text, DIGITS "+-aefin");
    if (*point) {
        const char *fraction = point + strcspn(point, DIGITS);
        *point = '.';
        memmove(point + 1, fraction, strlen(fraction) + 1);
    }
    return figure;
}

size_t utf8_character_length(const char *bytes, size_t available)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)bytes;
    if (available == 0)
        return 0;
    if (at[0] < 0x80)
        return 1;
    size_t length = 2 + (at[0] >= 0xE0) + (at[0] >= 0xF0);
    if (at[0] < 0xC0 || at[0] > 0xF4 || length > available)
        return 0;
    uint32_t point = at[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3F);
    }
    bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point < least[length] || point > 0x10FFFF || surrogate ? 0 : length;
}

bool text_is_valid(const char *string)
{
    const char *end = string + strlen(string);
    while (string < end) {
        bool nul = string[0] == '\xC0' && string[1] == '\x80';
        size_t length = nul ? 2 : utf8_character_length(string, (size_t)(end - string));
        if (length == 0)
            return false;
        string += length;
    }
    return true;
}

bool text_holds_nul(const char *string)
{
    return strstr(string, "\xC0\x80") != NULL;
}
