/* The marker of an export, to and from bytes. */
#include "format/marker.h"

#include "format/json.h"

#define MARKER_VERSION 1

/* These return false when memory is short. */
static bool add_metrics(json_t *metrics, const struct manifest *source)
{
    for (size_t i = 0; i < source->metric_count; i++)
        if (json_object_set_new(metrics, source->metric_names[i],
                                json_from_score(source->metric_values[i])))
            return false;
    return true;
}

static bool add_source(json_t *marker, const struct manifest *source, const char *item)
{
    json_t *fields = json_pack("{s:I, s:s, s:s, s:{}}", "step", (json_int_t)source->step, "id",
                               source->id, "item", item, "metrics");
    bool added = fields && add_metrics(json_object_get(fields, "metrics"), source) &&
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

ckpt_status marker_to_text(const struct manifest *source, const char *item, ckpt_dtype dtype,
                           const struct file_records *files, char **text, ckpt_error *err)
{
    json_t *marker = json_pack("{s:i, s:s*, s:{}}", "version", MARKER_VERSION, "dtype",
                               ckpt_dtype_name(dtype), "files");
    bool built = marker && (!source || add_source(marker, source, item)) &&
                 add_files(json_object_get(marker, "files"), files);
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

ckpt_status marker_parse_files(const char *bytes, size_t length, const char *path,
                               struct file_records *records, ckpt_error *err)
{
    json_t *marker;
    TRY(json_parse_object(bytes, length, path, CKPT_DAMAGED, &marker, err));
    ckpt_status status = read_files(marker, path, records, err);
    json_decref(marker);
    return status;
}
