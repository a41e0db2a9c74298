/*
 * Mutations that keep JSON well-formed. jansson is not instrumented, so flipping bytes alone would
 * seldom get past it. They work on text, as some inputs have a prefix, NaN or several lines.
 */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "fuzz.h"

#define MOST_BYTES 1024

/* With a space after each. */
static const char oddities[] =
    "0 1 2 -1 -0 -0.0 0.5 20 255 256 1e3 1e308 1e999 1e-999 4294967296 9007199254740993 "
    "2305843009213693952 9223372036854775807 9223372036854775808 18446744073709551615 "
    "null true false NaN -Infinity [] {} [[]] [0] [0,0] {\"a\":{}} \"\" \"NaN\" \"Infinity\" "
    "\"\\u0000\" \"\\ud83d\\ude00\" \"\\ud800\" \"\xC3\xA9\" \"..\" \"a/../b\" \"/a\" \"*\" "
    "\"*.*\" \"[!a-c]?\" \"__metadata__\" \"ckpt.json\" \"best_metric\" ";

struct span {
    size_t start, end;
};

static bool is_among(uint8_t byte, const char *set)
{
    return byte && strchr(set, byte);
}

/* A key, a value or a whole member: from a mark at or after `at`, up to one of `ends`. */
static struct span span_after(const uint8_t *text, size_t size, size_t at, const char *ends)
{
    while (at < size && !is_among(text[at++], strchr(ends, ':') ? "{[,:" : "{[,"))
        ;
    struct span span = {at, at};
    bool quoted = false;
    for (int depth = 0; at < size; at++) {
        if (text[at] == '"')
            quoted = !quoted;
        else if (quoted)
            at += text[at] == '\\';
        else if (depth == 0 && is_among(text[at], ends))
            break;
        else
            depth += is_among(text[at], "{[") - is_among(text[at], "}]");
    }
    span.end = min_u64(at, size);
    return span;
}

static size_t take(uint8_t *piece, const void *text, struct span span)
{
    size_t length = min_u64(span.end - span.start, MOST_BYTES - 1);
    memcpy(piece, (const char *)text + span.start, length);
    return length;
}

static size_t take_oddity(uint8_t *piece, size_t at)
{
    while (at && oddities[at - 1] != ' ')
        at--;
    return take(piece, oddities, (struct span){at, at + strcspn(oddities + at, " ")});
}

enum { ODDITY, OTHER_VALUE, INSIDE, REMOVE_MEMBER, ADD_MEMBER, ANY_BYTES, WAYS = ANY_BYTES + 3 };

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned choice)
{
    int way = rand_r(&choice) % WAYS;
    if (way >= ANY_BYTES || size == 0)
        return LLVMFuzzerMutate(data, size, room);
    const char *ends = way < REMOVE_MEMBER ? ",:]}" : ",]}";
    struct span old = span_after(data, size, (size_t)rand_r(&choice) % size, ends);
    struct span other = span_after(data, size, (size_t)rand_r(&choice) % size, ends);
    uint8_t piece[MOST_BYTES];
    size_t length = 0;
    if (way == ODDITY) {
        length = take_oddity(piece, (size_t)rand_r(&choice) % strlen(oddities));
    } else if (way == OTHER_VALUE) {
        length = take(piece, data, other);
    } else if (way == INSIDE) {
        const uint8_t *quote = memchr(data + old.start, '"', old.end - old.start);
        if (quote && quote + 1 < data + old.end)
            old = (struct span){(size_t)(quote + 1 - data), old.end - 1};
        length = take(piece, data, old);
        length = LLVMFuzzerMutate(piece, length, min_u64(length + 8, MOST_BYTES));
    } else if (way == REMOVE_MEMBER) {
        if (old.end < size && data[old.end] == ',')
            old.end++;
        else
            old.start -= data[old.start - 1] == ',';
    } else {
        length = take(piece, data, other);
        piece[length++] = ',';
        old.end = old.start;
    }
    size_t rest = size - old.end;
    if (old.start + length + rest > room)
        return LLVMFuzzerMutate(data, size, room);
    memmove(data + old.start + length, data + old.end, rest);
    memcpy(data + old.start, piece, length);
    return old.start + length + rest;
}
