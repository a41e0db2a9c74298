/* A shard index names only files inside its folder, and means the same once it is rewritten. */
#include <string.h>

#include "base/alloc.h"
#include "format/safetensors/index.h"
#include "fuzz.h"

void fuzz_start(void)
{
    struct file_record shards[] = {{"m-00001-of-00002.safetensors", .crc = 0xABC, .tensors = true},
                                   {.name = "sub/m-00002-of-00002.ckptz"}};
    struct index_entry entries[] = {{"a.weight", 0}, {"a.bias", 1}, {"\xC3\xA9", 0}};
    struct index index = {{shards, 2, 2}, entries, 3, .total_size = 96, .total_parameters = 24};
    char *text;
    CHECK_OK(index_to_text(&index, &text, &err));
    seed(text);
    mem_free(text);
}

static void check_shards(const struct file_records *shards, const struct file_records *again)
{
    CHECK(shards->count == again->count);
    for (size_t i = 0; i < shards->count; i++) {
        const struct file_record *a = &shards->at[i], *b = &again->at[i];
        char *wrapped = mem_format("/%s/", a->name);
        CHECK(wrapped && !strstr(wrapped, "/../") && !strstr(wrapped, "//"));
        mem_free(wrapped);
        CHECK(i == 0 || strcmp(a[-1].name, a->name) < 0);
        CHECK(same_text(a->name, b->name) && a->tensors == b->tensors && a->crc == b->crc);
        CHECK(!index_is_shard_name(a->name, "m") || index_tensor_suffix(a->name));
    }
}

static void check_entries(const struct index *index, const json_t *document)
{
    const json_t *map = json_object_get(document, "weight_map");
    CHECK(index->entry_count == json_object_size(map));
    for (size_t i = 0; i < index->entry_count; i++) {
        const struct index_entry *entry = &index->entries[i];
        CHECK(entry->shard < index->shards.count);
        CHECK(same_text(index->shards.at[entry->shard].name,
                        json_string_value(json_object_get(map, entry->tensor))));
    }
}

void fuzz_one(const char *bytes, size_t size)
{
    struct index index, again;
    char *text;
    if (!accepted(index_parse(bytes, size, "fuzz", &index, &err)))
        return;
    check_entries(&index, index.document);
    CHECK_OK(index_to_text(&index, &text, &err));
    CHECK_OK(index_parse(text, strlen(text), "again", &again, &err));
    check_shards(&index.shards, &again.shards);
    check_entries(&again, index.document);
    mem_free(text);
    index_clear(&index);
    index_clear(&again);
}
