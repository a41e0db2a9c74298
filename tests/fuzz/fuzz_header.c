/* A safetensors header says what jansson finds in it, and what loads can be saved and loaded. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "format/safetensors/checksums.h"
#include "fuzz.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "write/layout.h"

/* The last two are JSON alone, for which the rest of a file is made to fit. */
enum { WHOLE_FILE, BARE, SEALED, KINDS };

#define MOST_DATA 4096

static void seed_header(const ckpt_dict *dict, uint32_t flags)
{
    size_t size;
    char *file = serialized(dict, flags, &size);
    char *json = file + HEADER_PREFIX_BYTES;
    size_t padded = header_length(file), length = padded;
    while (json[length - 1] == ' ')
        length--;
    seed_of_kind(flags & CKPT_NO_CHECKSUM ? BARE : SEALED, json, length);
    memmove(json + length, json + padded, size - HEADER_PREFIX_BYTES - padded);
    set_header_length(file, length);
    seed_of_kind(WHOLE_FILE, file, size - padded + length);
    free(file);
}

/* The header of a rank's file, with a block, an alias of it and a whole tensor. */
static void seed_blocks(uint32_t flags)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_sample(dict, "whole", CKPT_F4, 2, 4);
    ckpt_tensor block = *ckpt_dict_at(dict, 0);
    block.flags = 0;
    block.whole_shape = (const uint64_t[]){5, 8};
    block.start = (const uint64_t[]){3, 2};
    block.name = "block";
    CHECK_OK(ckpt_dict_add_tensor(dict, &block, &err));
    block.name = "tied";
    CHECK_OK(ckpt_dict_add_tensor(dict, &block, &err));
    struct layout layout;
    struct header_draft draft;
    CHECK_OK(layout_init_rank(&layout, dict, 0, OPTIONS(flags | CKPT_DEDUPE), &err));
    CHECK_OK(header_draft(layout_request(&layout, 0), &draft, &err));
    const char *json = draft.bytes + HEADER_PREFIX_BYTES;
    seed_of_kind(flags & CKPT_NO_CHECKSUM ? BARE : SEALED, json,
                 (size_t)(strrchr(json, '}') + 1 - json));
    header_draft_clear(&draft);
    layout_clear(&layout);
    ckpt_dict_free(dict);
}

void fuzz_start(void)
{
    seed_blocks(0);
    seed_blocks(CKPT_NO_CHECKSUM);
    ckpt_dict *dict = ckpt_dict_new();
    seed_header(dict, 0);
    add_sample(dict, "w", CKPT_F32, 2, 3);
    seed_header(dict, CKPT_NO_CHECKSUM);
    add_sample(dict, "\xC3\xA9\n\"", CKPT_F4, 1, 2);
    add_sample(dict, "empty", CKPT_BF16, 0, 5);
    const ckpt_tensor *w = ckpt_dict_find(dict, "w");
    CHECK_OK(ckpt_dict_add(dict, "x", w->dtype, w->rank, w->shape, w->data, &err));
    CHECK_OK(ckpt_dict_set_metadata(dict, "note", "a\tb\xC0\x80", &err));
    CHECK_OK(ckpt_dict_set_origin(dict, "torch", &err));
    seed_header(dict, CKPT_DEDUPE);
    seed_header(dict, CKPT_DEDUPE | CKPT_NO_CHECKSUM);
    ckpt_dict_free(dict);
    static const char unusual[] =
        "{\"a\":[{\"U8\":null},[2],[0,2]],\"__metadata__\":null,\"b\":{\"more\":[-1.5e3,{},true],"
        "\"dtype\":\"I8\",\"shape\":[],\"data_offsets\":[2,3]}}";
    seed_of_kind(BARE, unusual, strlen(unusual));
}

static json_t *field(const json_t *entry, const char *key, size_t position)
{
    return json_is_array(entry) ? json_array_get(entry, position) : json_object_get(entry, key);
}

static uint64_t number_at(const json_t *array, size_t position)
{
    return (uint64_t)json_integer_value(json_array_get(array, position));
}

static uint64_t data_bytes(json_t *root)
{
    uint64_t most = 0;
    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at)) {
        uint64_t end = number_at(field(json_object_iter_value(at), "data_offsets", 2), 1);
        most = end > most ? end : most;
    }
    return min_u64(most, INT64_MAX - HEADER_MAX_BYTES);
}

static void compare_tensor(const struct header *header, size_t i, const json_t *root)
{
    const ckpt_tensor *tensor = ckpt_dict_at(header->dict, i);
    const json_t *entry = json_object_get(root, tensor->name);
    const json_t *dtype = field(entry, "dtype", 0), *shape = field(entry, "shape", 1);
    const json_t *offsets = field(entry, "data_offsets", 2);
    const char *name = ckpt_dtype_name(tensor->dtype);
    CHECK(same_text(json_string_value(dtype), name) || json_object_get(dtype, name));
    CHECK(json_is_array(shape) && json_array_size(shape) == tensor->rank);
    uint64_t bits = ckpt_dtype_bits(tensor->dtype);
    for (uint32_t d = 0; d < tensor->rank; d++) {
        CHECK(number_at(shape, d) == tensor->shape[d]);
        bits *= tensor->shape[d];
    }
    CHECK(bits == tensor->bytes * 8);
    CHECK(header->data_start + number_at(offsets, 0) == header->extents[i].offset);
    CHECK(number_at(offsets, 1) - number_at(offsets, 0) == tensor->bytes);
}

static bool spells(const char *ours, const json_t *theirs)
{
    const char *bytes = json_string_value(theirs);
    for (size_t i = 0; ours && i < json_string_length(theirs); i++)
        if (bytes[i] ? *ours++ != bytes[i] : *ours++ != '\xC0' || *ours++ != '\x80')
            return false;
    return ours && bytes && !*ours;
}

static void compare_metadata(const ckpt_dict *dict, json_t *metadata)
{
    bool added = spells("format", json_object_get(metadata, KEY_ADDED));
    size_t shown = 0;
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (text_starts_with(key, KEY_PREFIX) ||
            (added && same_text(key, "format") && spells("pt", value)))
            continue;
        CHECK(spells(ckpt_dict_metadata(dict, key), value));
        shown++;
    }
    CHECK(!ckpt_dict_metadata_key(dict, shown));
}

static void compare_blocks(const struct header *header, const json_t *metadata)
{
    CHECK(!dict_first_block(header->dict));
    json_t *places = json_loads(json_string_value(json_object_get(metadata, KEY_BLOCKS)), 0, NULL);
    for (size_t i = 0; i < ckpt_dict_count(header->blocks); i++) {
        const ckpt_tensor *block = ckpt_dict_at(header->blocks, i);
        const ckpt_tensor *tensor = ckpt_dict_find(header->dict, block->name);
        const json_t *place = json_object_get(places, block->name);
        CHECK(tensor && shape_equal(tensor, block) && tensor->bytes == block->bytes);
        for (uint32_t d = 0; d < block->rank; d++) {
            uint64_t end = 0;
            CHECK(checked_add(block->start[d], block->shape[d], &end));
            CHECK(end <= block->whole_shape[d]);
            if (!places) /* beyond jansson */
                continue;
            CHECK(number_at(json_object_get(place, "start"), d) == block->start[d]);
            CHECK(number_at(json_object_get(place, "whole"), d) == block->whole_shape[d]);
        }
    }
    json_decref(places);
}

static void compare(const struct header *header, json_t *root, uint64_t file_size)
{
    json_t *metadata = json_object_get(root, METADATA_NAME);
    CHECK(json_object_size(root) == header->stored + (metadata != NULL));
    uint64_t end = header->data_start;
    for (size_t i = 0; i < header->stored; i++) {
        compare_tensor(header, i, root);
        CHECK(header->extents[i].offset == end);
        end += ckpt_dict_at(header->dict, i)->bytes;
    }
    CHECK(end == file_size);
    compare_metadata(header->dict, metadata);
    compare_blocks(header, metadata);
}

static ckpt_status load(const char *file, size_t size, uint32_t flags, ckpt_dict **dict)
{
    ckpt_reader *reader;
    ckpt_status status = ckpt_reader_open_memory(file, size, NULL, OPTIONS(flags), &reader, &err);
    if (status == CKPT_OK)
        CHECK_OK(ckpt_reader_load(reader, dict, &err));
    ckpt_reader_free(reader);
    return status;
}

/* False if the file is refused. */
static bool survives_a_rewrite(const char *file, size_t size)
{
    ckpt_dict *first, *second;
    if (!accepted(load(file, size, CKPT_NO_VERIFY, &first)))
        return false;
    char *again = serialized(first, 0, &size);
    CHECK_OK(load(again, size, 0, &second));
    CHECK(ckpt_dict_count(first) == ckpt_dict_count(second));
    for (size_t i = 0; i < ckpt_dict_count(first); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(first, i);
        CHECK(same_tensor(tensor, ckpt_dict_find(second, tensor->name)));
    }
    size_t keys = 0;
    for (const char *key; (key = ckpt_dict_metadata_key(first, keys)); keys++)
        CHECK(same_text(ckpt_dict_metadata(first, key), ckpt_dict_metadata(second, key)));
    CHECK(!ckpt_dict_metadata_key(second, keys));
    CHECK(same_text(dict_tree(first), dict_tree(second)));
    ckpt_dict_free(first);
    ckpt_dict_free(second);
    free(again);
    return true;
}

static char *frame(const char *json, size_t length, bool sealed, size_t *data_start)
{
    *data_start = HEADER_PREFIX_BYTES + length;
    if (sealed)
        *data_start = round_up(*data_start + strlen(HEADER_PADDING), HEADER_ALIGNMENT);
    char *bytes = memset(copy_of("", 0, *data_start), ' ', *data_start);
    set_header_length(bytes, *data_start - HEADER_PREFIX_BYTES);
    memcpy(bytes + HEADER_PREFIX_BYTES, json, length);
    if (sealed)
        header_seal(&(struct header_draft){bytes, *data_start, .checksummed = true}, NULL);
    return bytes;
}

static void try_json(const char *json, size_t length, bool sealed)
{
    size_t start;
    char *bytes = frame(json, length, sealed, &start);
    json_error_t problem;
    json_t *root = json_loadb(bytes + HEADER_PREFIX_BYTES, start - HEADER_PREFIX_BYTES,
                              JSON_ALLOW_NUL, &problem);
    uint64_t data = data_bytes(root);
    char *scratch = copy_of(bytes, start, 1);
    struct header header;
    if (accepted(header_parse(scratch, start, start + data, "fuzz", &header, &err))) {
        CHECK(header.checksummed || !sealed);
        if (root)
            compare(&header, root, start + data);
        else /* Sound JSON, but beyond jansson. */
            CHECK(json_error_code(&problem) == json_error_numeric_overflow ||
                  json_error_code(&problem) == json_error_null_byte_in_key);
        if (data <= MOST_DATA) {
            char *file = copy_of(bytes, start, data);
            for (size_t i = 0; i < data; i++)
                file[start + i] = (char)(i % 251);
            CHECK(survives_a_rewrite(file, start + data));
            free(file);
        }
    }
    header_clear(&header);
    json_decref(root);
    free(scratch);
    free(bytes);
}

void fuzz_one(const char *bytes, size_t size)
{
    int kind = (unsigned char)*bytes % KINDS;
    if (kind == WHOLE_FILE)
        survives_a_rewrite(bytes + 1, size - 1);
    else
        try_json(bytes + 1, size - 1, kind == SEALED);
}
