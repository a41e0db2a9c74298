/* Matching names with patterns: plain ones by a lookup for each prefix, and globs one by one. */
#include "transform/pattern.h"

#include <string.h>

#include "base/alloc.h"

ckpt_status patterns_add(struct patterns *set, const char *text, const void *value, ckpt_error *err)
{
    if (patterns_find(set, text))
        return CKPT_OK;
    TRY(MEM_RESERVE(set->at, set->capacity, set->count + 1, err));
    TRY(MEM_RESERVE(set->scratch, set->scratch_size, strlen(text) + 1, err));
    TRY(names_reserve(&set->by_text, set->count + 1, err));
    if (strpbrk(text, "*?[")) {
        TRY(MEM_RESERVE(set->globs, set->glob_capacity, set->glob_count + 1, err));
        set->globs[set->glob_count++] = set->count;
    }
    names_set(&set->by_text, text, set->count);
    set->at[set->count++] = (struct pattern){.text = text, .value = value};
    return CKPT_OK;
}

const struct pattern *patterns_find(const struct patterns *set, const char *text)
{
    size_t index = names_find(&set->by_text, text);
    return index == NAME_ABSENT ? NULL : &set->at[index];
}

void patterns_clear(struct patterns *set)
{
    mem_free(set->at);
    mem_free(set->globs);
    mem_free(set->scratch);
    names_clear(&set->by_text);
    *set = (struct patterns){0};
}

/* Steps over one UTF-8 character, and gives a number that orders it as its code point would. */
static uint32_t next_character(const char **text)
{
    uint32_t bytes = (unsigned char)*(*text)++;
    while (((unsigned char)**text & 0xC0) == 0x80)
        bytes = bytes << 8 | (unsigned char)*(*text)++;
    return bytes;
}

/* The "]" of the class that starts at `glob`, or NULL if none does. */
static const char *class_end(const char *glob)
{
    if (*glob != '[')
        return NULL;
    const char *first = glob + 1 + (glob[1] == '!' || glob[1] == '^');
    return *first ? strchr(first + 1, ']') : NULL;
}

static bool class_has(const char *glob, const char *end, uint32_t character)
{
    bool negated = glob[1] == '!' || glob[1] == '^';
    for (const char *at = glob + 1 + negated; at < end;) {
        uint32_t low = next_character(&at);
        uint32_t high = low;
        if (*at == '-' && at + 1 < end) {
            at++;
            high = next_character(&at);
        }
        if (low <= character && character <= high)
            return !negated;
    }
    return negated;
}

/* How far a glob and a name have been found to agree. */
struct cursor {
    const char *glob;
    const char *name;
    size_t plain;
};

static bool step(struct cursor *at)
{
    if (!*at->glob || !*at->name)
        return false;
    const char *start = at->glob;
    const char *end = class_end(start);
    uint32_t character = next_character(&at->name);
    if (end) {
        at->glob = end + 1;
        return class_has(start, end, character);
    }
    bool same = next_character(&at->glob) == character;
    if (*start == '?')
        return true;
    at->plain += (size_t)(at->glob - start);
    return same;
}

static bool ends_in_separator(const char *text, size_t length)
{
    return length && is_separator(text[length - 1]);
}

/* Only the latest star is ever retried, so the work is at most the product of the two lengths. */
static bool match_glob(const char *glob, const char *name, struct hit *hit)
{
    bool ends_anywhere = ends_in_separator(glob, strlen(glob));
    struct cursor at = {glob, name, 0};
    struct cursor retry = {0};
    struct star spare;
    struct star *star = &spare;
    hit->star_count = 0;
    while (*at.glob || !(ends_anywhere || !*at.name || is_separator(*at.name))) {
        if (*at.glob == '*') {
            at.glob++;
            retry = at;
            star = hit->star_count < PATTERN_STARS ? &hit->stars[hit->star_count++] : &spare;
            star->begin = star->end = (size_t)(at.name - name);
        } else if (!step(&at)) {
            if (!retry.name || !*retry.name)
                return false;
            next_character(&retry.name);
            star->end = (size_t)(retry.name - name);
            at = retry;
        }
    }
    hit->length = (size_t)(at.name - name);
    hit->reach = hit->length - ends_anywhere;
    hit->plain = at.plain - ends_anywhere;
    return true;
}

int hit_compare(const struct hit *a, const struct hit *b)
{
    if (!a->pattern || !b->pattern)
        return (a->pattern != NULL) - (b->pattern != NULL);
    if (a->reach != b->reach)
        return a->reach > b->reach ? 1 : -1;
    return (a->plain > b->plain) - (a->plain < b->plain);
}

static void consider(struct hit *best, struct hit *hit, struct pattern *pattern)
{
    pattern->used = true;
    hit->pattern = pattern;
    int order = hit_compare(hit, best);
    if (order > 0)
        *best = *hit;
    else if (order == 0 && pattern != best->pattern)
        best->equal = pattern;
}

static void try_prefix(struct patterns *set, const char *name, size_t length, struct hit *best)
{
    memcpy(set->scratch, name, length);
    set->scratch[length] = '\0';
    size_t index = names_find(&set->by_text, set->scratch);
    if (index == NAME_ABSENT)
        return;
    size_t reach = length - ends_in_separator(name, length);
    consider(best, &(struct hit){.length = length, .reach = reach, .plain = reach},
             &set->at[index]);
}

struct hit patterns_match(struct patterns *set, const char *name)
{
    struct hit best = {0};
    size_t whole = strlen(name);
    for (size_t length = 0; length <= whole && length < set->scratch_size; length++)
        if (!length || length == whole || is_separator(name[length]) ||
            ends_in_separator(name, length))
            try_prefix(set, name, length, &best);
    struct hit hit = {0};
    for (size_t i = 0; i < set->glob_count; i++)
        if (match_glob(set->at[set->globs[i]].text, name, &hit))
            consider(&best, &hit, &set->at[set->globs[i]]);
    return best;
}
