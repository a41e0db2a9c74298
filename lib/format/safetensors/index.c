/* The index of a sharded model. */
#include "format/safetensors/index.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/json/json.h"

/* In the index's metadata: each shard's name, with its header checksum. */
#define CHECKSUMS_KEY "ckpt.header_crc32"

/* In its metadata too, but left out while it is 1. */
#define VERSION_KEY "ckpt.version"
#define INDEX_VERSION 1

bool index_is_name(const char *name)
{
    return text_ends_with(name, ".json");
}

const char *index_tensor_suffix(const char *name)
{
    if (text_ends_with(name, COMPRESSED_SUFFIX))
        return COMPRESSED_SUFFIX;
    return text_ends_with(name, TENSOR_SUFFIX) ? TENSOR_SUFFIX : NULL;
}

ckpt_status index_shard_name(struct path *name, const char *stem, const char *suffix, size_t number,
                             size_t count, ckpt_error *err)
{
    return path_format(name, err, "%s-%05zu-of-%05zu%s", stem, number, count, suffix);
}

/* What follows `before` and a shard's number at the start of `text`, or NULL. */
static const char *skip_number(const char *text, const char *before)
{
    if (!text || !text_starts_with(text, before))
        return NULL;
    text += strlen(before);
    size_t digits = strspn(text, "0123456789");
    return digits >= 5 ? text + digits : NULL;
}

bool index_is_shard_name(const char *name, const char *stem)
{
    if (!text_starts_with(name, stem))
        return false;
    const char *rest = skip_number(skip_number(name + strlen(stem), "-"), "-of-");
    return rest && (strcmp(rest, TENSOR_SUFFIX) == 0 || strcmp(rest, COMPRESSED_SUFFIX) == 0);
}

bool index_is_any_shard_name(const char *name)
{
    for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-')) {
        const char *rest = skip_number(skip_number(dash, "-"), "-of-");
        if (rest && *rest == '.' && index_tensor_suffix(rest))
            return true;
    }
    return false;
}

bool index_is_variant_name(const char *name)
{
    /* The second is how diffusers once named them. */
    return fnmatch("*" TENSOR_SUFFIX ".index.?*.json", name, FNM_PERIOD) == 0 ||
           fnmatch("*" TENSOR_SUFFIX ".?*" INDEX_SUFFIX, name, FNM_PERIOD) == 0;
}

static int compare_records(const void *a, const void *b)
{
    return strcmp(((const struct file_record *)a)->name, ((const struct file_record *)b)->name);
}

/* Checks the weight map, and collects its distinct file names as the keys of `files`. */
static ckpt_status collect_files(json_t *weight_map, const char *path, json_t *files,
                                 ckpt_error *err)
{
    const char *tensor;
    json_t *file;
    json_object_foreach(weight_map, tensor, file)
    {
        const char *name = json_string_value(file);
        if (!name)
            return error_set(err, CKPT_DAMAGED, "%s: the file of tensor \"%s\" is not a string",
                             path, tensor);
        if (!path_stays_inside(name))
            return error_set(err, CKPT_DAMAGED,
                             "%s: tensor \"%s\" is said to be in \"%s\", which is outside the "
                             "index's folder",
                             path, tensor, name);
        if (json_object_set_new(files, name, json_null()) != 0)
            return error_no_memory(err);
    }
    return CKPT_OK;
}

static ckpt_status read_shards(json_t *files, const char *path, struct index *index,
                               ckpt_error *err)
{
    json_t *checksums =
        json_object_get(json_object_get(index->document, "metadata"), CHECKSUMS_KEY);
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        struct file_record shard = {.name = (char *)json_object_iter_key(at)};
        json_t *checksum = json_object_get(checksums, shard.name);
        shard.tensors = checksum != NULL;
        if (checksum && !json_to_crc(checksum, &shard.crc))
            return error_set(err, CKPT_DAMAGED, "%s: the checksum of %s is malformed", path,
                             shard.name);
        TRY(file_records_add(&index->shards, &shard, err));
    }
    if (index->shards.count)
        qsort(index->shards.at, index->shards.count, sizeof *index->shards.at, compare_records);
    return CKPT_OK;
}

static ckpt_status read_entries(json_t *weight_map, struct index *index, ckpt_error *err)
{
    index->entries = mem_zeroed(json_object_size(weight_map), sizeof *index->entries);
    if (!index->entries)
        return error_no_memory(err);
    const char *tensor;
    json_t *file;
    json_object_foreach(weight_map, tensor, file)
    {
        struct file_record wanted = {.name = (char *)json_string_value(file)};
        const struct file_record *shard =
            bsearch(&wanted, index->shards.at, index->shards.count, sizeof wanted, compare_records);
        index->entries[index->entry_count++] =
            (struct index_entry){tensor, (size_t)(shard - index->shards.at)};
    }
    return CKPT_OK;
}

static ckpt_status read_document(const char *path, struct index *index, ckpt_error *err)
{
    const json_t *metadata = json_object_get(index->document, "metadata");
    if (json_integer_value(json_object_get(metadata, VERSION_KEY)) > INDEX_VERSION)
        return error_set(err, CKPT_TOO_NEW, "%s: was written by a later libckpt", path);
    json_t *weight_map = json_object_get(index->document, "weight_map");
    if (!json_is_object(weight_map))
        return error_set(err, CKPT_DAMAGED, "%s: has no \"weight_map\", so is no shard index",
                         path);
    json_t *files = json_object();
    ckpt_status status = files ? collect_files(weight_map, path, files, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = read_shards(files, path, index, err);
    json_decref(files);
    return status == CKPT_OK ? read_entries(weight_map, index, err) : status;
}

ckpt_status index_parse(const char *bytes, size_t length, const char *path, struct index *index,
                        ckpt_error *err)
{
    *index = (struct index){0};
    TRY(json_parse_object(bytes, length, path, CKPT_DAMAGED, &index->document, err));
    ckpt_status status = read_document(path, index, err);
    if (status != CKPT_OK)
        index_clear(index);
    return status;
}

static ckpt_status fill_document(const struct index *index, json_t *document, ckpt_error *err)
{
    json_t *checksums = json_object_get(json_object_get(document, "metadata"), CHECKSUMS_KEY);
    for (size_t i = 0; i < index->shards.count; i++) {
        const struct file_record *shard = &index->shards.at[i];
        if (!text_is_valid(shard->name))
            return error_set(err, CKPT_INVALID, "%s: a shard's name must be UTF-8", shard->name);
        if (shard->tensors &&
            json_object_set_new(checksums, shard->name, json_from_crc(shard->crc)) != 0)
            return error_no_memory(err);
    }
    json_t *weight_map = json_object_get(document, "weight_map");
    for (size_t i = 0; i < index->entry_count; i++) {
        const struct index_entry *entry = &index->entries[i];
        if (text_holds_nul(entry->tensor))
            return error_set(err, CKPT_INVALID,
                             "tensor \"%s\" has U+0000 in its name, which a shard index cannot "
                             "hold; rename it, or save one file",
                             entry->tensor);
        json_t *file = json_string(index->shards.at[entry->shard].name);
        if (json_object_set_new(weight_map, entry->tensor, file) != 0)
            return error_no_memory(err);
    }
    return CKPT_OK;
}

ckpt_status index_to_text(const struct index *index, char **text, ckpt_error *err)
{
    *text = NULL;
    json_t *document = json_pack("{s{sIsIs{}}s{}}", "metadata", "total_parameters",
                                 (json_int_t)index->total_parameters, "total_size",
                                 (json_int_t)index->total_size, CHECKSUMS_KEY, "weight_map");
    ckpt_status status = document ? fill_document(index, document, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = json_to_text(document, JSON_INDENT(2) | JSON_SORT_KEYS, text, err);
    json_decref(document);
    return status;
}

void index_clear(struct index *index)
{
    file_records_clear(&index->shards);
    mem_free(index->entries);
    json_decref(index->document);
    *index = (struct index){0};
}
