/* The marker of an export, to and from bytes. */
#include "format/run/marker.h"

#include <string.h>

#include "base/checked.h"
#include "format/json/json.h"

#define MARKER_VERSION 1

static json_int_t shard_size_of(const ckpt_export_options *options)
{
    return (json_int_t)min_u64(options->max_shard_size, INT64_MAX);
}

/* These return false when memory is short. */
static bool add_source(json_t *marker, const struct manifest *source, const char *item)
{
    json_t *fields = json_pack("{s:I, s:s, s:s}", "step", (json_int_t)source->step, "id",
                               source->id, "item", item);
    bool added = fields &&
                 json_object_set_new(fields, "metrics", manifest_metrics_to_json(source)) == 0 &&
                 json_object_update(marker, fields) == 0;
    json_decref(fields);
    return added;
}

static bool add_files(json_t *records, const struct file_records *files)
{
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->at[i].name;
        if (json_object_set_new(records, name, json_object()) ||
            !file_record_to_json(&files->at[i], json_object_get(records, name)))
            return false;
    }
    return true;
}

static bool add_options(json_t *marker, const ckpt_export_options *options)
{
    if (options->max_shard_size &&
        json_object_set_new(marker, "max_shard_size", json_integer(shard_size_of(options))))
        return false;
    for (size_t i = 0; options->exclude && options->exclude[i]; i++)
        if ((!i && json_object_set_new(marker, "exclude", json_array())) ||
            json_array_append_new(json_object_get(marker, "exclude"),
                                  json_string(options->exclude[i])))
            return false;
    return true;
}

ckpt_status marker_to_text(const struct manifest *source, const char *item,
                           const ckpt_export_options *options, const struct file_records *files,
                           char **text, ckpt_error *err)
{
    /* Not "s*", which also leaves a member out when there is no memory for it. */
    json_t *marker = options->dtype ? json_pack("{s:i, s:s, s:{}}", "version", MARKER_VERSION,
                                                "dtype", ckpt_dtype_name(options->dtype), "files")
                                    : json_pack("{s:i, s:{}}", "version", MARKER_VERSION, "files");
    bool built = marker && (!source || add_source(marker, source, item)) &&
                 add_options(marker, options) && add_files(json_object_get(marker, "files"), files);
    ckpt_status status =
        built ? json_to_text(marker, JSON_INDENT(2), text, err) : error_no_memory(err);
    json_decref(marker);
    return status;
}

static ckpt_status read_files(const json_t *marker, const char *path, struct file_records *records,
                              ckpt_error *err)
{
    json_int_t version = json_integer_value(json_object_get(marker, "version"));
    json_t *files = json_object_get(marker, "files");
    if (version > MARKER_VERSION)
        return error_set(err, CKPT_TOO_NEW, "%s: was written by a later libckpt", path);
    if (version < 1 || !json_is_object(files))
        return error_set(err, CKPT_DAMAGED, "%s: lacks its version or its list of files", path);
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        struct file_record record = {.name = (char *)json_object_iter_key(at)};
        if (!file_record_from_json(&record, json_object_iter_value(at)))
            return error_set(err, CKPT_DAMAGED, "%s: lacks the size or checksum of %s", path,
                             record.name);
        TRY(file_records_add(records, &record, err));
    }
    return CKPT_OK;
}

ckpt_status marker_parse(const char *bytes, size_t length, const char *path, struct marker *marker,
                         ckpt_error *err)
{
    TRY(json_parse_object(bytes, length, path, CKPT_DAMAGED, &marker->json, err));
    return read_files(marker->json, path, &marker->files, err);
}

void marker_clear(struct marker *marker)
{
    json_decref(marker->json);
    marker->json = NULL;
    file_records_clear(&marker->files);
}

const char *marker_id(const struct marker *marker)
{
    const char *id = json_string_value(json_object_get(marker->json, "id"));
    return id ? id : "";
}

int64_t marker_step(const struct marker *marker)
{
    const json_t *step = json_object_get(marker->json, "step");
    return json_is_integer(step) ? json_integer_value(step) : -1;
}

bool marker_is_of(const struct marker *marker, const struct manifest *source)
{
    return json_has_text(json_object_get(marker->json, "id"), source->id);
}

bool marker_has_options(const struct marker *marker, const char *item,
                        const ckpt_export_options *options)
{
    const json_t *json = marker->json, *exclude = json_object_get(json, "exclude");
    size_t count = 0;
    for (; options->exclude && options->exclude[count]; count++)
        if (!json_has_text(json_array_get(exclude, count), options->exclude[count]))
            return false;
    return count == json_array_size(exclude) &&
           json_has_text(json_object_get(json, "item"), item) &&
           json_has_text(json_object_get(json, "dtype"), ckpt_dtype_name(options->dtype)) &&
           json_integer_value(json_object_get(json, "max_shard_size")) == shard_size_of(options);
}

bool marker_score(const struct marker *marker, const char *metric, double *score)
{
    return json_to_score(json_object_get(json_object_get(marker->json, "metrics"), metric), score);
}

bool marker_has_scores(const struct marker *marker, const struct manifest *source)
{
    json_t *scores = manifest_metrics_to_json(source);
    bool same = json_equal(scores, json_object_get(marker->json, "metrics"));
    json_decref(scores);
    return same;
}

ckpt_status marker_set_scores(struct marker *marker, json_t *scores, ckpt_error *err)
{
    return json_object_set_new(marker->json, "metrics", scores) == 0 ? CKPT_OK
                                                                     : error_no_memory(err);
}
