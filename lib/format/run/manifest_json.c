/* ckpt.json, a checkpoint's manifest, to and from bytes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/path.h"
#include "format/json/json.h"
#include "format/json/sealed.h"
#include "format/run/manifest.h"

#define FORMAT_NAME "libckpt"
#define FORMAT_VERSION 1

static const char *role_name(uint32_t role)
{
    return role == CKPT_ITEM_WEIGHTS ? "weights" : "training";
}

/* Parsing. Messages get the path put before them at the end. */

static ckpt_status bad(const char *key, ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "\"%s\" is missing or malformed", key);
}

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static ckpt_status parse_facts(const json_t *root, struct manifest *manifest, ckpt_error *err)
{
    const json_t *id = json_object_get(root, "id");
    const json_t *step = json_object_get(root, "step");
    const json_t *time = json_object_get(root, "time");
    const json_t *pinned = json_object_get(root, "pinned");
    const json_t *ranks = json_object_get(root, "ranks");
    if (json_string_length(id) != sizeof(manifest->id) - 1)
        return bad("id", err);
    if (!is_count(step))
        return bad("step", err);
    if (!json_is_number(time))
        return bad("time", err);
    if (!json_is_boolean(pinned))
        return bad("pinned", err);
    if (ranks && (json_integer_value(ranks) < 1 || json_integer_value(ranks) > UINT32_MAX))
        return bad("ranks", err);
    manifest->ranks = (uint32_t)json_integer_value(ranks);
    memcpy(manifest->id, json_string_value(id), sizeof(manifest->id));
    manifest->step = json_integer_value(step);
    manifest->time = json_number_value(time);
    manifest->pinned = json_is_true(pinned);
    manifest->unsynced = json_is_true(json_object_get(root, "unsynced"));
    return CKPT_OK;
}

/* Calls `parse` for each member of the object that `parent` has under `key`. */
static ckpt_status parse_members(const json_t *parent, const char *key,
                                 ckpt_status (*parse)(const char *, const json_t *, void *,
                                                      ckpt_error *),
                                 void *into, ckpt_error *err)
{
    json_t *object = json_object_get(parent, key);
    if (!json_is_object(object))
        return bad(key, err);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *name = json_object_iter_key(at);
        TRY(*name ? parse(name, json_object_iter_value(at), into, err) : bad(key, err));
    }
    return CKPT_OK;
}

static ckpt_status parse_metric(const char *name, const json_t *value, void *manifest,
                                ckpt_error *err)
{
    double score = 0;
    if (!json_to_score(value, &score))
        return bad(name, err);
    return manifest_append_metric(manifest, name, score, err);
}

ckpt_status manifest_read_metrics(struct manifest *manifest, const json_t *parent, ckpt_error *err)
{
    return parse_members(parent, "metrics", parse_metric, manifest, err);
}

/* Only sizes depend on it, so a malformed one is no damage. */
static struct reflink parse_reflink(const json_t *value)
{
    const char *text = json_string_value(json_object_get(value, "reflink"));
    char *rest = NULL;
    uint64_t own = text ? strtoull(text, &rest, 16) : 0;
    if (!own || *rest != ':')
        return (struct reflink){0};
    return (struct reflink){own, strtoull(rest + 1, NULL, 16)};
}

static ckpt_status parse_record(const char *name, const json_t *value, void *files, ckpt_error *err)
{
    if (!path_stays_inside(name) || strcmp(name, MANIFEST_NAME) == 0)
        return error_set(err, CKPT_DAMAGED, "\"%s\" cannot be a file of a checkpoint", name);
    struct file_record record = {.name = (char *)name, .reflink = parse_reflink(value)};
    if (!file_record_from_json(&record, value))
        return bad(name, err);
    return file_records_add(files, &record, err);
}

static ckpt_status parse_role(const char *name, const json_t *value, uint32_t *role,
                              ckpt_error *err)
{
    const json_t *text = json_object_get(value, "role");
    if (!json_is_string(text))
        return bad(name, err);
    *role =
        json_has_text(text, role_name(CKPT_ITEM_WEIGHTS)) ? CKPT_ITEM_WEIGHTS : CKPT_ITEM_TRAINING;
    if (!json_has_text(text, role_name(*role)))
        return error_set(err, CKPT_TOO_NEW, "\"%s\" has the unknown role \"%s\"; upgrade libckpt",
                         name, json_string_value(text));
    return CKPT_OK;
}

static ckpt_status parse_item(const char *name, const json_t *value, void *manifest,
                              ckpt_error *err)
{
    uint32_t role = 0;
    struct manifest_entry *entry = NULL;
    TRY(parse_role(name, value, &role, err));
    TRY(manifest_add_entry(manifest, name, role, true, &entry, err));
    TRY(parse_members(value, "files", parse_record, &entry->files, err));
    entry->is_average = json_is_true(json_object_get(value, "average"));
    entry->shapes = json_incref(json_object_get(value, "shapes"));
    entry->blocks = json_incref(json_object_get(value, "blocks"));
    if (entry->shapes && !json_is_object(entry->shapes))
        return bad("shapes", err);
    return entry->files.count ? CKPT_OK : bad(name, err);
}

static ckpt_status parse_file(const char *name, const json_t *value, void *manifest,
                              ckpt_error *err)
{
    uint32_t role = 0;
    struct manifest_entry *entry = NULL;
    TRY(parse_role(name, value, &role, err));
    TRY(manifest_add_entry(manifest, name, role, false, &entry, err));
    TRY(parse_record(name, value, &entry->files, err));
    return entry->files.at[0].tensors ? bad(name, err) : CKPT_OK;
}

static ckpt_status parse_root(const json_t *root, struct manifest *manifest, ckpt_error *err)
{
    TRY(sealed_check_version(root, FORMAT_NAME, FORMAT_VERSION, err));
    TRY(parse_facts(root, manifest, err));
    TRY(manifest_read_metrics(manifest, root, err));
    TRY(metadata_from_json(&manifest->metadata, json_object_get(root, "metadata"), err));
    TRY(parse_members(root, "items", parse_item, manifest, err));
    return parse_members(root, "files", parse_file, manifest, err);
}

ckpt_status manifest_parse(const char *bytes, size_t length, const char *path,
                           struct manifest *manifest, ckpt_error *err)
{
    *manifest = (struct manifest){0};
    TRY(sealed_parse(bytes, length, path, "manifest", &manifest->original, err));
    ckpt_status status = parse_root(manifest->original, manifest, err);
    if (status == CKPT_OK)
        return CKPT_OK;
    manifest_clear(manifest);
    return error_prepend(err, status, "%s: ", path);
}

/* Writing. Each step returns false without memory. */

static bool put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

/* Gives `parent` a new object under `key`, which starts as a copy of `old` if that is one. */
static json_t *put_object(json_t *parent, const char *key, json_t *old)
{
    json_t *object = json_object();
    if (!put(parent, key, object) || (json_is_object(old) && json_object_update(object, old) != 0))
        return NULL;
    return object;
}

static bool put_record(json_t *object, const struct file_record *file)
{
    char keys[sizeof "0123456789abcdef:0123456789abcdef"];
    if (!file_record_to_json(file, object))
        return false;
    if (!file->reflink.own)
        return true;
    snprintf(keys, sizeof keys, "%016" PRIx64 ":%016" PRIx64, file->reflink.own,
             file->reflink.origin);
    return put(object, "reflink", json_string(keys));
}

static bool put_entry(json_t *group, const json_t *old_group, const struct manifest_entry *entry)
{
    json_t *old = json_object_get(old_group, entry->name);
    json_t *object = put_object(group, entry->name, old);
    if (!put(object, "role", json_string(role_name(entry->role))))
        return false;
    if (entry->is_average && !put(object, "average", json_true()))
        return false;
    if (!entry->is_item)
        return entry->files.count != 1 || put_record(object, &entry->files.at[0]);
    const json_t *old_files = json_object_get(old, "files");
    json_t *files = put_object(object, "files", NULL);
    bool done = files != NULL;
    for (size_t i = 0; done && i < entry->files.count; i++) {
        const struct file_record *file = &entry->files.at[i];
        done =
            put_record(put_object(files, file->name, json_object_get(old_files, file->name)), file);
    }
    return done && (!entry->shapes || put(object, "shapes", json_incref(entry->shapes))) &&
           (!entry->blocks || put(object, "blocks", json_incref(entry->blocks)));
}

static bool put_entries(json_t *root, const struct manifest *manifest, bool items)
{
    const char *key = items ? "items" : "files";
    json_t *group = put_object(root, key, NULL);
    bool done = group != NULL;
    for (size_t i = 0; done && i < manifest->entry_count; i++) {
        if (manifest->entries[i].is_item == items)
            done =
                put_entry(group, json_object_get(manifest->original, key), &manifest->entries[i]);
    }
    return done;
}

json_t *manifest_metrics_to_json(const struct manifest *manifest)
{
    json_t *metrics = json_object();
    for (size_t i = 0; i < manifest->metric_count; i++) {
        if (!put(metrics, manifest->metric_names[i], json_from_score(manifest->metric_values[i]))) {
            json_decref(metrics);
            return NULL;
        }
    }
    return metrics;
}

/* Names the items that this rewrite removes, so that a resume can say where they went. */
static bool put_stripped(json_t *root, const struct manifest *manifest)
{
    json_t *old_items = json_object_get(manifest->original, "items");
    json_t *stripped = NULL;
    for (void *at = json_object_iter(old_items); at; at = json_object_iter_next(old_items, at)) {
        const char *name = json_object_iter_key(at);
        if (manifest_find(manifest, name, true))
            continue;
        if (!stripped)
            stripped =
                put_object(root, "stripped", json_object_get(manifest->original, "stripped"));
        if (!put(stripped, name, json_true()))
            return false;
    }
    return true;
}

static bool put_root(json_t *root, const struct manifest *manifest)
{
    return put(root, "checksum", json_from_crc(0)) &&
           (!manifest->original || json_object_update(root, manifest->original) == 0) &&
           put(root, "format", json_string(FORMAT_NAME)) &&
           put(root, "version", json_integer(FORMAT_VERSION)) &&
           put(root, "id", json_string(manifest->id)) &&
           put(root, "step", json_integer(manifest->step)) &&
           put(root, "time", json_real(manifest->time)) &&
           put(root, "pinned", json_boolean(manifest->pinned)) &&
           (manifest->ranks <= 1 || put(root, "ranks", json_integer(manifest->ranks))) &&
           (!manifest->unsynced || put(root, "unsynced", json_true())) &&
           put(root, "metrics", manifest_metrics_to_json(manifest)) &&
           (manifest->original || !manifest->metadata.keys.count ||
            put(root, "metadata", metadata_to_json(&manifest->metadata))) &&
           put_entries(root, manifest, true) && put_entries(root, manifest, false) &&
           put_stripped(root, manifest);
}

/* Makes sure that no save succeeds with a manifest that is useless. */
static ckpt_status check_it_parses(const char *text, ckpt_error *err)
{
    size_t length = strlen(text);
    struct manifest again;
    ckpt_status status = manifest_parse(text, length, "cannot write " MANIFEST_NAME, &again, err);
    manifest_clear(&again);
    return status == CKPT_DAMAGED ? error_reclassify(err, CKPT_INVALID) : status;
}

ckpt_status manifest_to_text(const struct manifest *manifest, char **text, ckpt_error *err)
{
    *text = NULL;
    json_t *root = json_object();
    ckpt_status status =
        put_root(root, manifest) ? sealed_to_text(root, text, err) : error_no_memory(err);
    json_decref(root);
    if (status == CKPT_OK)
        status = check_it_parses(*text, err);
    if (status != CKPT_OK) {
        mem_free(*text);
        *text = NULL;
    }
    return status;
}

ckpt_status manifest_copy(struct manifest *to, const struct manifest *from, ckpt_error *err)
{
    char *text;
    *to = (struct manifest){0};
    TRY(manifest_to_text(from, &text, err));
    ckpt_status status = manifest_parse(text, strlen(text), MANIFEST_NAME, to, err);
    mem_free(text);
    return status;
}
