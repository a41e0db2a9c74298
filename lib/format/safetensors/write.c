/* Writing a safetensors header. The same tensors and metadata give the same bytes, in any order. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/safetensors/checksums.h"
#include "tensor/block.h"

struct metadata_pair {
    const char *key;
    const char *value;
};

/* Widest first keeps every tensor aligned to its elements. */
static int by_stored_order(const void *left, const void *right)
{
    const ckpt_tensor *a = *(const ckpt_tensor *const *)left;
    const ckpt_tensor *b = *(const ckpt_tensor *const *)right;
    int wider =
        a->dtype == b->dtype ? 0 : (int)ckpt_dtype_bits(b->dtype) - (int)ckpt_dtype_bits(a->dtype);
    return wider ? wider : strcmp(a->name, b->name);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct alias *)a)->name, ((const struct alias *)b)->name);
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const struct metadata_pair *)a)->key, ((const struct metadata_pair *)b)->key);
}

static void add_pair(struct text *out, bool first, const char *key, const char *value)
{
    text_add(out, first ? "" : ",");
    text_add_quoted(out, key);
    text_add(out, ":");
    text_add_quoted(out, value);
}

/* By hand, since printf would take most of the time of a large header. */
static void add_numbers(struct text *out, const uint64_t *numbers, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        char digits[sizeof ",18446744073709551615"];
        size_t at = sizeof digits;
        uint64_t rest = numbers[i];
        do {
            digits[--at] = (char)('0' + rest % 10);
            rest /= 10;
        } while (rest);
        if (i > 0)
            digits[--at] = ',';
        text_add_bytes(out, digits + at, sizeof digits - at);
    }
}

static ckpt_status format_aliases(const struct header_request *request, char **json,
                                  ckpt_error *err)
{
    struct text out = {0};
    qsort(request->aliases, request->alias_count, sizeof *request->aliases, by_name);
    text_add(&out, "{");
    for (size_t i = 0; i < request->alias_count; i++)
        add_pair(&out, i == 0, request->aliases[i].name, request->aliases[i].stored_as->name);
    text_add(&out, "}");
    return text_finish(&out, json, err);
}

static void add_position(struct text *out, const char *name, const ckpt_tensor *tensor)
{
    if (!tensor_is_block(tensor))
        return;
    text_add(out, out->length ? "," : "{");
    text_add_quoted(out, name);
    text_add(out, ":{\"start\":[");
    add_numbers(out, tensor->start, tensor->rank);
    text_add(out, "],\"whole\":[");
    add_numbers(out, tensor->whole_shape, tensor->rank);
    text_add(out, "]}");
}

/* Once the tensors and the aliases are sorted. Without blocks it leaves `json` alone. */
static ckpt_status format_blocks(const struct header_request *request, char **json, ckpt_error *err)
{
    struct text out = {0};
    for (size_t i = 0; i < request->count; i++)
        add_position(&out, request->tensors[i]->name, request->tensors[i]);
    for (size_t i = 0; i < request->alias_count; i++)
        add_position(&out, request->aliases[i].name, request->aliases[i].stored_as);
    if (!out.length && !out.failed)
        return CKPT_OK;
    text_add(&out, "}");
    return text_finish(&out, json, err);
}

/* The user's metadata and the extras but for checksums, sorted. NULL without memory. */
static struct metadata_pair *collect_pairs(const ckpt_dict *dict, const char *aliases,
                                           const char *blocks, size_t *count)
{
    const char *format = ckpt_dict_metadata(dict, "format");
    const struct metadata_pair extras[] = {
        /* transformers 4 refuses a file without one. */
        {"format", format ? NULL : "pt"}, {KEY_ADDED, format ? NULL : "format"},
        {KEY_ALIASES, aliases},           {KEY_BLOCKS, blocks},
        {KEY_TREE, dict_tree(dict)},
    };
    for (*count = 0; ckpt_dict_metadata_key(dict, *count);)
        ++*count;
    struct metadata_pair *pairs = mem_zeroed(*count + COUNT_OF(extras), sizeof *pairs);
    if (!pairs)
        return NULL;
    for (size_t i = 0; i < *count; i++) {
        pairs[i].key = ckpt_dict_metadata_key(dict, i);
        pairs[i].value = ckpt_dict_metadata(dict, pairs[i].key);
    }
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (extras[i].value)
            pairs[(*count)++] = extras[i];
    qsort(pairs, *count, sizeof *pairs, by_key);
    return pairs;
}

static ckpt_status add_metadata(struct text *out, const struct header_request *request,
                                ckpt_error *err)
{
    char *aliases = NULL;
    if (request->alias_count)
        TRY(format_aliases(request, &aliases, err));
    char *blocks = NULL;
    ckpt_status status = format_blocks(request, &blocks, err);
    if (request->checksummed)
        checksums_leave_room(out, request->count);
    else
        text_add(out, HEADER_OPENING);
    size_t count = 0;
    struct metadata_pair *pairs = collect_pairs(request->metadata, aliases, blocks, &count);
    if (!pairs)
        status = error_no_memory(err);
    for (size_t i = 0; pairs && i < count; i++)
        add_pair(out, i == 0 && !request->checksummed, pairs[i].key, pairs[i].value);
    text_add(out, "}");
    mem_free(pairs);
    mem_free(blocks);
    mem_free(aliases);
    return status;
}

static void add_entry(struct text *out, const ckpt_tensor *tensor, uint64_t offset)
{
    text_add(out, ",");
    text_add_quoted(out, tensor->name);
    text_add(out, ":{\"dtype\":\"");
    text_add(out, ckpt_dtype_name(tensor->dtype));
    text_add(out, "\",\"shape\":[");
    add_numbers(out, tensor->shape, tensor->rank);
    text_add(out, "],\"data_offsets\":[");
    add_numbers(out, (uint64_t[]){offset, offset + tensor->bytes}, 2);
    text_add(out, "]}");
}

static ckpt_status compose(struct text *out, const struct header_request *request,
                           uint64_t *data_bytes, ckpt_error *err)
{
    text_add_bytes(out, (char[HEADER_PREFIX_BYTES]){0}, HEADER_PREFIX_BYTES);
    TRY(add_metadata(out, request, err));
    for (size_t i = 0; i < request->count; i++) {
        add_entry(out, request->tensors[i], *data_bytes);
        *data_bytes += request->tensors[i]->bytes;
        if (*data_bytes > INT64_MAX - HEADER_MAX_BYTES)
            return error_set(err, CKPT_LIMIT, "the tensors are too large for one file");
    }
    text_add(out, "}" HEADER_PADDING);
    text_format(out, "%*s", (int)(round_up(out->length, HEADER_ALIGNMENT) - out->length), "");
    if (out->length > HEADER_PREFIX_BYTES + HEADER_MAX_BYTES)
        return error_set(
            err, CKPT_LIMIT,
            "a header of %zu bytes is over the limit of %d; save in shards, or with less metadata",
            out->length - HEADER_PREFIX_BYTES, HEADER_MAX_BYTES);
    return CKPT_OK;
}

ckpt_status header_draft(const struct header_request *request, struct header_draft *draft,
                         ckpt_error *err)
{
    *draft = (struct header_draft){.checksummed = request->checksummed, .count = request->count};
    if (request->count)
        qsort(request->tensors, request->count, sizeof(const ckpt_tensor *), by_stored_order);
    struct text out = {0};
    uint64_t data_bytes = 0;
    ckpt_status status = compose(&out, request, &data_bytes, err);
    if (status != CKPT_OK) {
        text_clear(&out);
        return status;
    }
    draft->data_start = out.length;
    draft->file_size = out.length + data_bytes;
    TRY(text_finish(&out, &draft->bytes, err));
    for (int i = 0; i < HEADER_PREFIX_BYTES; i++)
        draft->bytes[i] = (char)((draft->data_start - HEADER_PREFIX_BYTES) >> 8 * i);
    return CKPT_OK;
}

void header_draft_clear(struct header_draft *draft)
{
    mem_free(draft->bytes);
    *draft = (struct header_draft){0};
}
