/* A model's tensors in the order people expect, and their totals by dotted prefix. */
#include "outline.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"

#define DIGITS "0123456789"

/* Enough for "model", "model.layers" and "model.layers.0". */
enum { MAX_DEPTH = 3 };

uint64_t parameter_count(const ckpt_tensor *tensor)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

/* Compares two runs of digits by value, and then by length: only equal text ties. */
static int compare_numbers(const char *a, const char *b)
{
    size_t a_zeros = strspn(a, "0"), a_length = strspn(a + a_zeros, DIGITS);
    size_t b_zeros = strspn(b, "0"), b_length = strspn(b + b_zeros, DIGITS);
    if (a_length != b_length)
        return a_length < b_length ? -1 : 1;
    int order = memcmp(a + a_zeros, b + b_zeros, a_length);
    return order ? order : (a_zeros > b_zeros) - (a_zeros < b_zeros);
}

static int compare_tensors(const void *left, const void *right)
{
    const char *a = (*(const ckpt_tensor *const *)left)->name;
    const char *b = (*(const ckpt_tensor *const *)right)->name;
    for (;;) {
        size_t length = 1;
        int order = (unsigned char)*a - (unsigned char)*b;
        if (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)) {
            length = strspn(a, DIGITS);
            order = compare_numbers(a, b);
        }
        if (order || !*a)
            return order;
        a += length;
        b += length;
    }
}

static struct totals add_up(const ckpt_tensor *const *tensors, size_t count)
{
    struct totals totals = {.tensors = count};
    for (size_t i = 0; i < count; i++) {
        totals.parameters += parameter_count(tensors[i]);
        totals.bytes += tensors[i]->bytes;
    }
    return totals;
}

/* How many of the sorted `tensors` start as the first one does. */
static size_t count_sharing(const ckpt_tensor *const *tensors, size_t count, size_t length)
{
    size_t sharing = 1;
    while (sharing < count && strncmp(tensors[0]->name, tensors[sharing]->name, length) == 0)
        sharing++;
    return sharing;
}

/* The length of the longest start that `a` and `b` share and that ends with a dot. */
static size_t shared_prefix_length(const char *a, const char *b)
{
    size_t length = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        if (a[i] == '.')
            length = i + 1;
    return length;
}

/* Lists the prefixes among `tensors`, which all share their first `known` bytes. */
static ckpt_status add_prefixes(struct outline *outline, const ckpt_tensor *const *tensors,
                                size_t count, size_t known, int depth, ckpt_error *err)
{
    for (size_t i = 0, members = 0; i < count; i += members) {
        const char *name = tensors[i]->name;
        const char *dot = strchr(name + known, '.');
        members = dot ? count_sharing(tensors + i, count - i, dot + 1 - name) : 1;
        if (!dot)
            continue;

        /* A numbered layer is listed whole. Elsewhere, a chain of only children takes one line. */
        bool is_layer = name + known + strspn(name + known, DIGITS) == dot;
        size_t length = is_layer ? (size_t)(dot + 1 - name)
                                 : shared_prefix_length(name, tensors[i + members - 1]->name);
        char *prefix = strndup(name, length - 1);
        if (!prefix)
            return fail_no_memory(err);
        outline->prefixes[outline->prefix_count++] =
            (struct prefix){prefix, depth, add_up(tensors + i, members)};
        if (!is_layer && depth + 1 < MAX_DEPTH)
            TRY(add_prefixes(outline, tensors + i, members, length, depth + 1, err));
    }
    return CKPT_OK;
}

ckpt_status outline_make(const ckpt_dict *dict, struct outline *outline, ckpt_error *err)
{
    size_t count = ckpt_dict_count(dict);
    *outline = (struct outline){
        .tensors = calloc(count + 1, sizeof(const ckpt_tensor *)),
        .prefixes = calloc(count + 1, MAX_DEPTH * sizeof(struct prefix)),
    };
    if (!outline->tensors || !outline->prefixes)
        return fail_no_memory(err);
    for (size_t i = 0; i < count; i++)
        outline->tensors[i] = ckpt_dict_at(dict, i);
    qsort(outline->tensors, count, sizeof(const ckpt_tensor *), compare_tensors);
    outline->totals = add_up(outline->tensors, count);
    return add_prefixes(outline, outline->tensors, count, 0, 0, err);
}

void outline_clear(struct outline *outline)
{
    for (size_t i = 0; i < outline->prefix_count; i++)
        free(outline->prefixes[i].name);
    free(outline->prefixes);
    free(outline->tensors);
}
