/* A checkpoint's manifest in memory: building it, changing it and asking it. */
#include "format/run/manifest.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

/* The manifest's key for the files that have left its entries but maybe not yet the disk. */
#define STRIPPING "stripping"

ckpt_status manifest_check_name(const char *name, const char *what, ckpt_error *err)
{
    if (!*name)
        return error_set(err, CKPT_INVALID, "the name of %s is empty", what);
    if (!text_is_valid(name) || text_holds_nul(name))
        return error_set(err, CKPT_INVALID, "the name of %s must be UTF-8 without U+0000: \"%s\"",
                         what, name);
    return CKPT_OK;
}

ckpt_status manifest_append_metric(struct manifest *manifest, const char *name, double value,
                                   ckpt_error *err)
{
    size_t count = manifest->metric_count;
    size_t name_capacity = count;
    size_t value_capacity = count;
    TRY(MEM_RESERVE(manifest->metric_names, name_capacity, count + 1, err));
    TRY(MEM_RESERVE(manifest->metric_values, value_capacity, count + 1, err));
    manifest->metric_names[count] = mem_string(name);
    if (!manifest->metric_names[count])
        return error_no_memory(err);
    manifest->metric_values[count] = value;
    manifest->metric_count++;
    return CKPT_OK;
}

ckpt_status manifest_set_metric(struct manifest *manifest, const char *name, double value,
                                ckpt_error *err)
{
    TRY(manifest_check_name(name, "a metric", err));
    for (size_t i = 0; i < manifest->metric_count; i++) {
        if (strcmp(manifest->metric_names[i], name) == 0) {
            manifest->metric_values[i] = value;
            return CKPT_OK;
        }
    }
    return manifest_append_metric(manifest, name, value, err);
}

bool manifest_scores_are_finite(const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->metric_count; i++)
        if (!isfinite(manifest->metric_values[i]))
            return false;
    return true;
}

void manifest_forget_metrics(struct manifest *manifest)
{
    while (manifest->metric_count)
        mem_free(manifest->metric_names[--manifest->metric_count]);
}

ckpt_status manifest_add_entry(struct manifest *manifest, const char *name, uint32_t role,
                               bool is_item, struct manifest_entry **entry, ckpt_error *err)
{
    TRY(manifest_check_name(name, is_item ? "an item" : "a file", err));
    TRY(MEM_RESERVE(manifest->entries, manifest->entry_capacity, manifest->entry_count + 1, err));
    char *copy = mem_string(name);
    if (!copy)
        return error_no_memory(err);
    *entry = &manifest->entries[manifest->entry_count++];
    **entry = (struct manifest_entry){.name = copy, .role = role, .is_item = is_item};
    return CKPT_OK;
}

void manifest_remove_entry(struct manifest *manifest, size_t index)
{
    struct manifest_entry *entry = &manifest->entries[index];
    mem_free(entry->name);
    file_records_clear(&entry->files);
    json_decref(entry->shapes);
    json_decref(entry->blocks);
    manifest->entry_count--;
    memmove(entry, entry + 1, (manifest->entry_count - index) * sizeof(*entry));
}

const struct manifest_entry *manifest_find(const struct manifest *manifest, const char *name,
                                           bool is_item)
{
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        if (entry->is_item == is_item && strcmp(entry->name, name) == 0)
            return entry;
    }
    return NULL;
}

bool manifest_can_name_all(const ckpt_dict *dict)
{
    for (uint64_t i = 0; i < ckpt_dict_count(dict); i++) {
        if (text_holds_nul(ckpt_dict_at(dict, i)->name))
            return false;
    }
    return true;
}

ckpt_status manifest_set_shape(struct manifest_entry *entry, const ckpt_tensor *whole,
                               ckpt_error *err)
{
    if (!entry->shapes)
        entry->shapes = json_object();
    json_t *shape = json_array();
    bool done = json_object_set_new(entry->shapes, whole->name, shape) == 0;
    for (uint32_t i = 0; done && i < whole->rank; i++)
        done = json_array_append_new(shape, json_integer((json_int_t)whole->shape[i])) == 0;
    return done ? CKPT_OK : error_no_memory(err);
}

static bool has_shape(const ckpt_tensor *tensor, const json_t *shape)
{
    bool same = tensor && json_is_array(shape) && json_array_size(shape) == tensor->rank;
    for (uint32_t i = 0; same && i < tensor->rank; i++)
        same = (uint64_t)json_integer_value(json_array_get(shape, i)) == tensor->shape[i];
    return same;
}

ckpt_status manifest_check_shapes(const struct manifest_entry *entry, const ckpt_dict *contents,
                                  ckpt_error *err)
{
    json_t *shapes = entry->shapes;
    for (void *at = json_object_iter(shapes); at; at = json_object_iter_next(shapes, at)) {
        const char *name = json_object_iter_key(at);
        if (!has_shape(ckpt_dict_find(contents, name), json_object_iter_value(at)))
            return error_set(err, CKPT_DAMAGED,
                             "the files of item \"%s\" do not hold tensor \"%s\" in the shape "
                             "that " MANIFEST_NAME " records",
                             entry->name, name);
    }
    return CKPT_OK;
}

ckpt_status manifest_copy_facts(struct manifest *to, const struct manifest *from, ckpt_error *err)
{
    memcpy(to->id, from->id, sizeof to->id);
    to->step = from->step;
    to->time = from->time;
    to->pinned = from->pinned;
    manifest_forget_metrics(to);
    for (size_t i = 0; i < from->metric_count; i++)
        TRY(manifest_append_metric(to, from->metric_names[i], from->metric_values[i], err));
    return CKPT_OK;
}

const double *manifest_score(const struct manifest *manifest, const char *metric)
{
    for (size_t i = 0; i < manifest->metric_count; i++)
        if (strcmp(manifest->metric_names[i], metric) == 0)
            return &manifest->metric_values[i];
    return NULL;
}

bool manifest_is_marked_alike(const struct manifest *a, const struct manifest *b)
{
    bool alike = a->pinned == b->pinned && a->metric_count == b->metric_count;
    for (size_t i = 0; alike && i < a->metric_count; i++) {
        const double *score = manifest_score(b, a->metric_names[i]);
        alike = score &&
                (*score == a->metric_values[i] || (isnan(*score) && isnan(a->metric_values[i])));
    }
    return alike;
}

bool manifest_was_stripped(const struct manifest *manifest, const char *item)
{
    return json_object_get(json_object_get(manifest->original, "stripped"), item) != NULL;
}

bool manifest_is_stripping(const struct manifest *manifest, const char *file)
{
    const json_t *names = json_object_get(manifest->original, STRIPPING);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && strcmp(name, file) == 0)
            return true;
    }
    return false;
}

ckpt_status manifest_begin_strip(struct manifest *manifest, ckpt_error *err)
{
    if (!json_is_array(json_object_get(manifest->original, STRIPPING)) &&
        json_object_set_new(manifest->original, STRIPPING, json_array()) != 0)
        return error_no_memory(err);
    json_t *names = json_object_get(manifest->original, STRIPPING);
    for (size_t i = manifest->entry_count; i-- > 0;) {
        const struct manifest_entry *entry = &manifest->entries[i];
        if (entry->role != CKPT_ITEM_TRAINING)
            continue;
        for (size_t j = 0; j < entry->files.count; j++)
            if (json_array_append_new(names, json_string(entry->files.at[j].name)) != 0)
                return error_no_memory(err);
        manifest_remove_entry(manifest, i);
    }
    return CKPT_OK;
}

bool manifest_is_mid_strip(const struct manifest *manifest)
{
    return json_object_get(manifest->original, STRIPPING) != NULL;
}

void manifest_end_strip(struct manifest *manifest)
{
    json_object_del(manifest->original, STRIPPING);
}

uint64_t manifest_bytes(const struct manifest *manifest, uint32_t roles)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        for (size_t j = 0; (entry->role & roles) && j < entry->files.count; j++)
            bytes += entry->files.at[j].size;
    }
    return bytes;
}

void manifest_clear(struct manifest *manifest)
{
    while (manifest->entry_count)
        manifest_remove_entry(manifest, manifest->entry_count - 1);
    manifest_forget_metrics(manifest);
    mem_free((void *)manifest->metric_names);
    mem_free(manifest->metric_values);
    metadata_clear(&manifest->metadata);
    mem_free(manifest->entries);
    json_decref(manifest->original);
    *manifest = (struct manifest){0};
}

ckpt_status manifest_flag_unsent(struct manifest *manifest, const char *metric, ckpt_error *err)
{
    json_t *note = json_object_get(manifest->original, MANIFEST_UPLOADED);
    json_t *holder = metric ? json_object_get(note, "metrics") : note;
    if (json_is_object(holder) &&
        json_object_set_new(holder, metric ? metric : "pinned", json_null()) != 0)
        return error_no_memory(err);
    return CKPT_OK;
}
