/* An item's export plan, from bytes. */
#include "format/run/export_plan.h"

#include <string.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"
#include "format/json/json.h"
#include "format/safetensors/index.h"
#include "tensor/import.h"

#define EXPORT_PLAN_VERSION 1

/* What follows an item's name in that of its plan, and in that of the folder of its own files. */
#define PLAN_SUFFIX ".export.json"
#define FOLDER_SUFFIX ".export/"

static bool read_number(const json_t *value, uint64_t *number)
{
    *number = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static ckpt_status read_view(const json_t *json, struct expression *view, ckpt_error *err)
{
    const json_t *shape = json_object_get(json, "shape");
    const json_t *strides = json_object_get(json, "strides");
    size_t rank = json_array_size(shape);
    if (rank > EXPRESSION_MAX_RANK)
        return error_set(err, CKPT_LIMIT, "a view has more than %d dimensions",
                         EXPRESSION_MAX_RANK);
    view->rank = (uint32_t)rank;
    view->shape = mem_zeroed(rank, sizeof *view->shape);
    view->strides = mem_zeroed(rank, sizeof *view->strides);
    if (!view->shape || !view->strides)
        return error_no_memory(err);
    bool sound = json_is_array(shape) && json_is_array(strides) &&
                 json_array_size(strides) == rank &&
                 read_number(json_object_get(json, "offset"), &view->offset);
    for (size_t d = 0; sound && d < rank; d++)
        sound = read_number(json_array_get(shape, d), &view->shape[d]) &&
                read_number(json_array_get(strides, d), &view->strides[d]);
    if (!sound)
        return error_set(err, CKPT_INVALID,
                         "a view needs an offset, and a shape and strides of one length, all "
                         "integers of 0 or more");
    return CKPT_OK;
}

static ckpt_status read_expression(const json_t *json, struct expression *expression,
                                   unsigned depth, ckpt_error *err)
{
    if ((expression->source = json_string_value(json)))
        return CKPT_OK;
    if (depth == EXPORT_PLAN_MAX_NESTING)
        return error_set(err, CKPT_LIMIT, "views and joins are nested more than %d deep",
                         EXPORT_PLAN_MAX_NESTING);
    const json_t *view = json_object_get(json, "view"), *join = json_object_get(json, "join");
    if (!view == !join)
        return error_set(err, CKPT_INVALID, "a tensor must be one of a name, a view and a join");
    expression->kind = view ? EXPRESSION_VIEW : EXPRESSION_JOIN;
    size_t count = view ? 1 : json_array_size(join);
    if (view)
        TRY(read_view(json, expression, err));
    else if (!count || !read_number(json_object_get(json, "dim"), &expression->dim))
        return error_set(err, CKPT_INVALID, "a join needs some tensors, and a dim of 0 or more");

    expression->parts = mem_zeroed(count, sizeof *expression->parts);
    if (!expression->parts)
        return error_no_memory(err);
    expression->part_count = count;
    for (size_t i = 0; i < count; i++)
        TRY(read_expression(view ? view : json_array_get(join, i), &expression->parts[i], depth + 1,
                            err));
    return CKPT_OK;
}

static ckpt_status name_tensor(ckpt_status status, const char *name, ckpt_error *err)
{
    return status == CKPT_OK ? status : error_prepend(err, status, "tensor \"%s\": ", name);
}

static ckpt_status name_file(ckpt_status status, const char *name, ckpt_error *err)
{
    return status == CKPT_OK ? status : error_prepend(err, status, "%s: ", name);
}

static ckpt_status check_aliases(json_t *aliases, const json_t *tensors, ckpt_error *err)
{
    if (aliases && !json_is_object(aliases))
        return error_set(err, CKPT_INVALID, "\"aliases\" must be an object");
    if (json_object_get(aliases, METADATA_NAME) || json_object_get(tensors, METADATA_NAME))
        return error_set(err, CKPT_INVALID, "no tensor can be called \"" METADATA_NAME "\"");
    for (void *at = json_object_iter(aliases); at; at = json_object_iter_next(aliases, at)) {
        const char *alias = json_object_iter_key(at);
        const char *stored_as = json_string_value(json_object_iter_value(at));
        if (json_object_get(tensors, alias))
            return error_set(err, CKPT_INVALID, "\"%s\" is both a tensor and an alias", alias);
        if (!stored_as || !json_object_get(tensors, stored_as))
            return error_set(err, CKPT_INVALID, "the alias \"%s\" is of none of its tensors",
                             alias);
    }
    return CKPT_OK;
}

static ckpt_status read_file(const json_t *json, struct planned_file *file, ckpt_error *err)
{
    if (!path_stays_inside(file->name) || file->name[0] == '.' || strstr(file->name, "/.") ||
        !text_ends_with(file->name, TENSOR_SUFFIX))
        return error_set(err, CKPT_INVALID,
                         "the name of a file must stay inside the folder, not be hidden, and end "
                         "in " TENSOR_SUFFIX);
    json_t *tensors = json_object_get(json, "tensors");
    if (!json_object_size(tensors))
        return error_set(err, CKPT_INVALID, "it has no \"tensors\"");
    file->aliases = json_member(json, "aliases");
    TRY(check_aliases(file->aliases, tensors, err));
    file->tensors = mem_zeroed(json_object_size(tensors), sizeof *file->tensors);
    if (!file->tensors)
        return error_no_memory(err);
    for (void *at = json_object_iter(tensors); at; at = json_object_iter_next(tensors, at)) {
        struct planned_tensor *tensor = &file->tensors[file->count++];
        tensor->name = json_object_iter_key(at);
        TRY(name_tensor(read_expression(json_object_iter_value(at), &tensor->expression, 0, err),
                        tensor->name, err));
    }
    return CKPT_OK;
}

static ckpt_status read_files(json_t *weights, struct export_plan *plan, ckpt_error *err)
{
    if (!json_object_size(weights))
        return error_set(err, CKPT_INVALID, "it has neither \"weights\" nor a \"refusal\"");
    plan->files = mem_zeroed(json_object_size(weights), sizeof *plan->files);
    if (!plan->files)
        return error_no_memory(err);
    for (void *at = json_object_iter(weights); at; at = json_object_iter_next(weights, at)) {
        struct planned_file *file = &plan->files[plan->file_count++];
        file->name = json_object_iter_key(at);
        TRY(name_file(read_file(json_object_iter_value(at), file, err), file->name, err));
    }
    return CKPT_OK;
}

static ckpt_status read_strings(const json_t *document, const char *key, json_t **strings,
                                ckpt_error *err)
{
    *strings = json_member(document, key);
    bool sound = !*strings || json_is_array(*strings);
    for (size_t i = 0; sound && i < json_array_size(*strings); i++)
        sound = json_is_string(json_array_get(*strings, i));
    return sound ? CKPT_OK : error_set(err, CKPT_INVALID, "\"%s\" must be a list of strings", key);
}

static ckpt_status read_document(struct export_plan *plan, ckpt_error *err)
{
    json_int_t version = json_integer_value(json_object_get(plan->document, "version"));
    if (version > EXPORT_PLAN_VERSION)
        return error_set(err, CKPT_TOO_NEW, "was written by a later libckpt; export with that");
    if (version < 1)
        return error_set(err, CKPT_INVALID, "lacks its version");
    TRY(read_strings(plan->document, "omit", &plan->omit, err));
    TRY(read_strings(plan->document, "warnings", &plan->warnings, err));
    TRY(json_read_text(plan->document, "refusal", &plan->refusal, err));
    if (plan->refusal)
        return CKPT_OK;
    return read_files(json_object_get(plan->document, "weights"), plan, err);
}

ckpt_status export_plan_parse(const char *bytes, size_t length, const char *path,
                              struct export_plan *plan, ckpt_error *err)
{
    TRY(json_parse_object(bytes, length, path, CKPT_INVALID, &plan->document, err));
    return name_file(read_document(plan, err), path, err);
}

static ckpt_status fit_file(struct planned_file *file, const ckpt_dict *sources, ckpt_error *err)
{
    for (struct planned_tensor *at = file->tensors; at < file->tensors + file->count; at++)
        TRY(name_tensor(expression_fit(&at->expression, sources, err), at->name, err));
    return CKPT_OK;
}

ckpt_status export_plan_fit(struct export_plan *plan, const ckpt_dict *sources, const char *path,
                            ckpt_error *err)
{
    for (size_t i = 0; i < plan->file_count; i++)
        TRY(name_file(fit_file(&plan->files[i], sources, err), path, err));
    return CKPT_OK;
}

/* What follows `start` and then `suffix` in `name`, or NULL. */
static const char *skip(const char *name, const char *start, const char *suffix)
{
    if (!text_starts_with(name, start) || !text_starts_with(name + strlen(start), suffix))
        return NULL;
    return name + strlen(start) + strlen(suffix);
}

static bool is_made_of(const char *name, const char *start, const char *suffix)
{
    const char *rest = skip(name, start, suffix);
    return rest && !*rest;
}

bool export_plan_writes(const struct export_plan *plan, const char *stem)
{
    for (size_t i = 0; i < plan->file_count; i++)
        if (is_made_of(plan->files[i].name, stem, TENSOR_SUFFIX))
            return true;
    return false;
}

bool export_plan_omits(const struct export_plan *plan, const char *name)
{
    for (size_t i = 0; i < json_array_size(plan->omit); i++)
        if (json_has_text(json_array_get(plan->omit, i), name))
            return true;
    return false;
}

void export_plan_drop_files(struct export_plan *plan)
{
    for (size_t i = 0; i < plan->file_count; i++) {
        for (size_t j = 0; j < plan->files[i].count; j++)
            expression_clear(&plan->files[i].tensors[j].expression);
        mem_free(plan->files[i].tensors);
    }
    mem_free(plan->files);
    plan->files = NULL;
    plan->file_count = 0;
}

void export_plan_clear(struct export_plan *plan)
{
    export_plan_drop_files(plan);
    json_decref(plan->document);
    *plan = (struct export_plan){0};
}

const struct manifest_entry *export_plan_find(const struct manifest *manifest, const char *item)
{
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        if (!entry->is_item && is_made_of(entry->name, item, PLAN_SUFFIX))
            return entry;
    }
    return NULL;
}

const char *export_plan_own_name(const char *name, const char *item)
{
    return skip(name, item, FOLDER_SUFFIX);
}

bool export_plan_owns(const struct manifest *manifest, const char *name)
{
    const char *end = strstr(name, FOLDER_SUFFIX);
    if (!end && text_ends_with(name, PLAN_SUFFIX))
        end = name + strlen(name) - strlen(PLAN_SUFFIX);
    struct path item;
    return end && path_format(&item, NULL, "%.*s", (int)(end - name), name) == CKPT_OK &&
           (manifest_find(manifest, item.text, true) || manifest_was_stripped(manifest, item.text));
}
