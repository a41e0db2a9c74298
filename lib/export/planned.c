/* Following an item's export plan: reading it, and writing the files that it describes. */
#include "export/planned.h"

#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "format/json/json.h"
#include "format/safetensors/index.h"
#include "os/file.h"
#include "read/reader.h"
#include "tensor/dict.h"
#include "transform/evaluation.h"
#include "write/writer.h"

/* A thread that gathers a view holds up to two more buffers. */
#define MOST_GATHERING_THREADS 4

static ckpt_status read_plan(struct planned *planned, const struct file_record *record,
                             ckpt_error *err)
{
    char *bytes;
    size_t length;
    ckpt_status status = os_read_whole(planned->path, JSON_MAX_BYTES, &bytes, &length, err);
    if (status == CKPT_NOT_FOUND)
        return error_reclassify(err, CKPT_DAMAGED);
    TRY(status);
    if (length != record->size || crc32_update(0, bytes, length) != record->crc)
        status = error_set(err, CKPT_DAMAGED, "%s fails its checksum", planned->path);
    else
        status = export_plan_parse(bytes, length, planned->path, &planned->plan, err);
    mem_free(bytes);
    return status;
}

static void keep_sources(const struct expression *expression, const ckpt_dict *tensors,
                         bool *dropped)
{
    size_t index = dict_index(tensors, expression->source);
    if (index != DICT_ABSENT)
        dropped[index] = false;
    for (size_t i = 0; i < expression->part_count; i++)
        keep_sources(&expression->parts[i], tensors, dropped);
}

void planned_find_dropped(const struct planned *planned, const ckpt_dict *tensors, bool *dropped)
{
    const struct export_plan *plan = &planned->plan;
    for (size_t i = 0; i < ckpt_dict_count(tensors); i++)
        dropped[i] = plan->file_count && !planned->only_names_file;
    for (size_t i = 0; i < plan->file_count; i++) {
        const struct planned_file *file = &plan->files[i];
        for (size_t j = 0; j < file->count; j++)
            keep_sources(&file->tensors[j].expression, tensors, dropped);
        for (size_t j = 0; file->aliases && j < ckpt_dict_count(tensors); j++)
            dropped[j] &= !json_object_get(file->aliases, ckpt_dict_at(tensors, j)->name);
    }
}

/* Whether the plan is for one file of just these tensors, under their own names. */
static bool changes_nothing(const struct export_plan *plan, const ckpt_dict *tensors)
{
    const struct planned_file *file = plan->files;
    const char *format = ckpt_dict_metadata(tensors, "format");
    if (plan->file_count != 1 || file->count != ckpt_dict_count(tensors) ||
        json_object_size(file->aliases) || (format && strcmp(format, "pt") != 0))
        return false;
    for (const struct planned_tensor *at = file->tensors; at < file->tensors + file->count; at++)
        if (!ckpt_dict_find(tensors, at->expression.source) ||
            strcmp(at->name, at->expression.source) != 0)
            return false;
    return true;
}

/* Gives a tensor of `stored` that the plan needs and that is not `kept`, if there is one. */
static ckpt_status find_left_out(const struct planned *planned, const ckpt_dict *stored,
                                 const ckpt_dict *kept, const char **name, ckpt_error *err)
{
    bool *dropped = mem_zeroed(ckpt_dict_count(stored), sizeof *dropped);
    if (!dropped)
        return error_no_memory(err);
    planned_find_dropped(planned, stored, dropped);
    for (size_t i = 0; !*name && i < ckpt_dict_count(stored); i++)
        if (!dropped[i] && !ckpt_dict_find(kept, ckpt_dict_at(stored, i)->name))
            *name = ckpt_dict_at(stored, i)->name;
    mem_free(dropped);
    return CKPT_OK;
}

/* Whoever gives rules gets the names that those make, and not a plan's. */
static ckpt_status yield_to_rules(struct planned *planned, const ckpt_dict *stored,
                                  const ckpt_dict *kept, bool renamed, struct filling *to,
                                  ckpt_error *err)
{
    const char *left_out = NULL;
    if (!renamed)
        TRY(find_left_out(planned, stored, kept, &left_out, err));
    if (!renamed && !left_out)
        return CKPT_OK;
    export_plan_drop_files(&planned->plan);
    return filling_warn(to,
                        mem_format("%s does not have the names that the model's library expects, "
                                   "since the rules %s%s%s; to get those, export the checkpoint, "
                                   "and convert the export",
                                   to->shown, renamed ? "rename tensors" : "leave out \"",
                                   renamed ? "" : left_out, renamed ? "" : "\""),
                        err);
}

const struct manifest_entry *planned_find(const ckpt_reader *source)
{
    const struct reader_origin *origin = reader_origin(source);
    if (!origin->checkpoint || checkpoint_is_foreign(origin->checkpoint))
        return NULL;
    return export_plan_find(&origin->checkpoint->manifest, origin->item);
}

ckpt_status planned_open(struct planned *planned, const ckpt_reader *source,
                         const ckpt_dict *tensors, bool renamed, struct filling *to,
                         ckpt_error *err)
{
    const struct reader_origin *origin = reader_origin(source);
    const ckpt_checkpoint *checkpoint = origin->checkpoint;
    const struct manifest_entry *entry = planned_find(source);
    if (!entry)
        return CKPT_OK;
    if (!(planned->path = mem_format("%s/%s", checkpoint->info.path, entry->name)))
        return error_no_memory(err);
    TRY(read_plan(planned, &entry->files.at[0], err));

    struct export_plan *plan = &planned->plan;
    if (plan->refusal)
        return error_set(err, CKPT_INVALID, "cannot make a model folder of \"%s\" in %s: %s",
                         origin->item, checkpoint->info.path, plan->refusal);
    for (size_t i = 0; i < json_array_size(plan->warnings); i++) {
        const char *warning = json_string_value(json_array_get(plan->warnings, i));
        TRY(filling_warn(to, mem_format("%s: %s", to->shown, warning), err));
    }
    const ckpt_dict *stored = ckpt_reader_contents(source);
    planned->only_names_file = changes_nothing(plan, stored);
    return planned->only_names_file ? CKPT_OK
                                    : yield_to_rules(planned, stored, tensors, renamed, to, err);
}

/* Loaders look for shards only at the top of a folder. */
static ckpt_status write_file(const struct planned_file *file, struct weights weights,
                              struct filling *to, ckpt_error *err)
{
    struct path stem;
    TRY(path_format(&stem, err, "%.*s", (int)(strlen(file->name) - strlen(TENSOR_SUFFIX)),
                    file->name));
    weights.stem = stem.text;
    weights.one_file = strchr(file->name, '/') != NULL;
    return weights_write(&weights, to, err);
}

static ckpt_status fill_dict(struct evaluation *evaluation, const struct planned_file *file,
                             ckpt_dict *dict, ckpt_error *err)
{
    for (const struct planned_tensor *at = file->tensors; at < file->tensors + file->count; at++)
        TRY(evaluation_add(evaluation, &at->expression, at->name, dict, err));
    json_t *aliases = file->aliases;
    for (void *at = json_object_iter(aliases); at; at = json_object_iter_next(aliases, at))
        TRY(writer_add_alias(dict, json_object_iter_key(at),
                             json_string_value(json_object_iter_value(at)), err));
    TRY(dict_copy_metadata(dict, evaluation->sources, err));
    /* The writer then says "pt". */
    TRY(ckpt_dict_set_metadata(dict, "format", NULL, err));
    return dict_set_tree(dict, NULL, err);
}

static ckpt_status write_evaluated(const struct export_plan *plan, struct evaluation *evaluation,
                                   ckpt_dict **dicts, struct filling *to, ckpt_error *err)
{
    for (size_t i = 0; i < plan->file_count; i++) {
        if (!(dicts[i] = ckpt_dict_new()))
            return error_no_memory(err);
        TRY(fill_dict(evaluation, &plan->files[i], dicts[i], err));
    }
    if (evaluation->gathers && to->io.options.threads > MOST_GATHERING_THREADS)
        to->io.options.threads = MOST_GATHERING_THREADS;
    TRY(evaluation_verify(evaluation, &to->io, err));
    for (size_t i = 0; i < plan->file_count; i++)
        TRY(write_file(&plan->files[i], (struct weights){.tensors = dicts[i]}, to, err));
    return CKPT_OK;
}

static ckpt_status evaluate(void *context, const ckpt_dict *tensors, struct filling *to,
                            ckpt_error *err)
{
    struct planned *planned = context;
    TRY(export_plan_fit(&planned->plan, tensors, planned->path, err));
    ckpt_dict **dicts = mem_zeroed(planned->plan.file_count, sizeof(ckpt_dict *));
    if (!dicts)
        return error_no_memory(err);
    struct evaluation evaluation = {.sources = tensors, .scratch = to->folder};
    /* The tensors are cast already, and one that was spared must not be under its new name. */
    ckpt_dtype dtype = to->dtype;
    to->dtype = 0;
    ckpt_status status = write_evaluated(&planned->plan, &evaluation, dicts, to, err);
    to->dtype = dtype;
    for (size_t i = 0; i < planned->plan.file_count; i++)
        ckpt_dict_free(dicts[i]);
    mem_free((void *)dicts);
    evaluation_clear(&evaluation);
    return status;
}

ckpt_status planned_write(struct planned *planned, const struct weights *weights,
                          struct filling *to, ckpt_error *err)
{
    if (!planned->plan.file_count)
        return weights_write(weights, to, err);
    if (planned->only_names_file)
        return write_file(planned->plan.files, *weights, to, err);
    struct weights through_plan = *weights;
    through_plan.write = evaluate;
    through_plan.context = planned;
    return weights_write(&through_plan, to, err);
}

void planned_clear(struct planned *planned)
{
    export_plan_clear(&planned->plan);
    mem_free(planned->path);
}
