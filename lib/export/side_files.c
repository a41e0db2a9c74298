/* Choosing and copying the files that go with a model's weights. */
#include "export/side_files.h"

#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "checkpoint/checkpoint.h"
#include "export/belongings.h"
#include "format/foreign/detect.h"
#include "format/foreign/file_names.h"
#include "format/foreign/model_config.h"
#include "format/foreign/model_files.h"
#include "format/json/json.h"
#include "format/run/default_item.h"
#include "format/run/marker.h"
#include "format/safetensors/index.h"
#include "io/plain.h"
#include "io/walk.h"
#include "os/file.h"
#include "read/formats/formats.h"
#include "transform/pattern.h"

/* What a line of the log has room for, with some to spare. */
#define MOST_BYTES_OF_NAMES 1200

static bool has_stem(const char *name, const char *stem)
{
    struct tensor_name parsed;
    return model_file_parse(name, &parsed) && strcmp(parsed.stem.text, stem) == 0;
}

bool side_files_is_model(const char *name)
{
    return has_stem(name, MODEL_STEM);
}

void side_files_leave_out(struct side_files *side, size_t index)
{
    struct file_records *files = &side->files;
    mem_free(files->at[index].name);
    memmove(&files->at[index], &files->at[index + 1], (--files->count - index) * sizeof *files->at);
}

static ckpt_status list_item(struct side_files *side, const struct manifest_entry *item,
                             ckpt_error *err)
{
    const struct manifest *manifest = &side->origin->checkpoint->manifest;
    const char *exported = side->origin->item;
    struct path name;
    TRY(path_format(&name, err, "%s" TENSOR_SUFFIX, item->name));
    /* Without a default item, one that has no role may be the model. */
    if (!exported && !model_file_is_training(item->name, false))
        return strings_add(&side->left, name.text, err);
    if (!exported || strcmp(item->name, exported) == 0 || !model_file_is_librarys(item->name) ||
        !default_item_is_main(manifest, exported) || export_plan_writes(side->plan, item->name))
        return CKPT_OK;
    /* One with a plan of its own would not load as it is stored. */
    if (item->role != CKPT_ITEM_WEIGHTS || export_plan_find(manifest, item->name))
        return strings_add(&side->left, name.text, err);
    return file_records_add(&side->files, &(struct file_record){.name = name.text}, err);
}

const char *side_files_stored_name(const struct side_files *side, const char *name)
{
    if (!side->recorded || !side->origin->item)
        return name;
    const struct manifest *manifest = &side->origin->checkpoint->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        const char *own = export_plan_own_name(entry->name, side->origin->item);
        if (own && entry->role == CKPT_ITEM_WEIGHTS && strcmp(own, name) == 0)
            return entry->name;
    }
    return name;
}

/* The name that an attached file gets in the export, or NULL if it has no place there. */
static const char *name_in_export(const struct side_files *side, const char *name)
{
    const char *own = side->origin->item ? export_plan_own_name(name, side->origin->item) : NULL;
    if (own)
        return own;
    bool belongs = !export_plan_owns(&side->origin->checkpoint->manifest, name) &&
                   !export_plan_omits(side->plan, name) &&
                   side_files_stored_name(side, name) == name;
    return belongs ? name : NULL;
}

static ckpt_status list_file(struct side_files *side, const struct manifest_entry *entry,
                             ckpt_error *err)
{
    struct file_record file = entry->files.at[0];
    struct tensor_name parsed;
    file.name = (char *)name_in_export(side, entry->name);
    if (!file.name || strcmp(file.name, MARKER_NAME) == 0)
        return CKPT_OK;
    bool has_tensors = model_file_parse(file.name, &parsed);
    if (has_tensors && strcmp(parsed.stem.text, side->stem.text) == 0)
        return error_set(err, CKPT_INVALID,
                         "%s/%s is attached under a name that the exported model needs",
                         side->folder, entry->name);
    if (has_tensors && export_plan_writes(side->plan, parsed.stem.text))
        return CKPT_OK;
    return file_records_add(&side->files, &file, err);
}

static ckpt_status list_attached(struct side_files *side, const ckpt_checkpoint *checkpoint,
                                 ckpt_error *err)
{
    side->folder = checkpoint->info.path;
    side->recorded = true;
    for (size_t i = 0; i < checkpoint->manifest.entry_count; i++) {
        const struct manifest_entry *entry = &checkpoint->manifest.entries[i];
        if (entry->is_item)
            TRY(list_item(side, entry, err));
        else if (entry->role == CKPT_ITEM_WEIGHTS)
            TRY(list_file(side, entry, err));
    }
    return CKPT_OK;
}

static ckpt_status add_in_place(struct side_files *side, char *name, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    if (strcmp(name, MARKER_NAME) == 0)
        return CKPT_OK;
    TRY(path_join(&path, side->folder, name, err));
    TRY(os_stat(path.text, &info, err));
    TRY(manifest_check_name(name, "file", err));
    return file_records_add(&side->files, &(struct file_record){.name = name, .size = info.size},
                            err);
}

/* An export that is converted onto itself must not lose any of its other files. */
static ckpt_status list_in_place(struct side_files *side, ckpt_error *err)
{
    struct listing listing = {0};
    ckpt_status status = walk_list(&listing, side->folder, err);
    for (size_t i = 0; status == CKPT_OK && i < listing.files.count; i++)
        status = add_in_place(side, listing.files.at[i], err);
    walk_clear(&listing);
    return status;
}

/* What would get the main model's name is either its index or left over from another save. */
static ckpt_status leave_out_main(struct side_files *side, const struct file_records *read,
                                  const char *read_stem, ckpt_error *err)
{
    for (size_t i = side->files.count; i-- > 0;) {
        const char *name = side->files.at[i].name;
        bool is_own = has_stem(name, read_stem);
        bool is_read = file_records_contain(read, name) ||
                       (is_own && read->count > 1 && !index_tensor_suffix(name));
        if (!is_read && !is_own && !has_stem(name, side->stem.text))
            continue;
        if (!is_read && !side->in_place)
            TRY(strings_add(&side->left, name, err));
        side_files_leave_out(side, i);
    }
    return CKPT_OK;
}

/* Whether it is one of the pickles that were `read`, or the index of those. */
static bool was_read(const char *name, const struct file_records *read)
{
    const char *first = read->at[0].name, *index = strstr(name, ".index.");
    size_t stem = strcspn(name, ".");
    return file_records_contain(read, name) ||
           (index && strncmp(first, name, stem) == 0 && strstr(first + stem, "-of-"));
}

/*
 * What the model was made from is not left behind. Without the files that were `read`, as for a
 * reader of memory, that is a guess.
 */
static ckpt_status find_imported(struct side_files *side, const struct file_records *read,
                                 ckpt_error *err)
{
    struct strings *left = &side->left;
    size_t kept = 0;
    bool has_usual = false;
    for (size_t i = 0; i < left->count; i++)
        has_usual |= !strchr(left->at[i], '/') && model_file_is_pickled_model(left->at[i]);
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; i < left->count; i++) {
        char *name = left->at[i];
        bool is_source = read        ? was_read(name, read)
                         : has_usual ? model_file_is_pickled_model(name)
                                     : detect_by_name(name) != NULL;
        if (strchr(name, '/') || !is_source) {
            left->at[kept++] = name;
            continue;
        }
        if (status == CKPT_OK && model_file_is_librarys(name))
            status = path_format(&side->stem, err, "%.*s", (int)strcspn(name, "."), name);
        mem_free(name);
    }
    left->count = kept;
    return status;
}

/* A folder keeps the name of its model. Other sources do only if a library insists on it. */
static ckpt_status name_main(struct side_files *side, const struct file_records *read,
                             struct tensor_name *own, ckpt_error *err)
{
    if (!model_file_parse(read->at[0].name, own) ||
        (read->count > 1 && own->form != TENSOR_NAME_SHARD))
        TRY(path_set(&own->stem, MODEL_STEM, err));
    const char *stem = own->stem.text;
    bool is_variant = text_starts_with(stem, MODEL_STEM ".");
    bool keeps = model_file_is_librarys(stem) ||
                 (side->origin->whole_folder && (is_variant || !side->origin->checkpoint));
    return path_set(&side->stem, keeps ? stem : MODEL_STEM, err);
}

static ckpt_status list_folder(struct side_files *side, const char *destination, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = side->origin->checkpoint;
    struct os_info from, to;
    TRY(os_stat(side->folder, &from, err));
    TRY(os_stat(destination, &to, err));
    side->in_place = to.kind == OS_FOLDER && os_is_same_file(&to, &from);
    if (side->in_place)
        return list_in_place(side, err);
    struct belongings search = {.folder = side->folder,
                                .destination = destination,
                                .manifest = checkpoint ? &checkpoint->manifest : NULL,
                                .has_main = side->stem.text[0],
                                .any_format = checkpoint && !side->stem.text[0],
                                .files = &side->files,
                                .left = &side->left};
    return side->origin->whole_folder ? belongings_find(&search, err) : CKPT_OK;
}

static ckpt_status list_beside(struct side_files *side, const struct file_records *read,
                               bool imported, const char *destination, ckpt_error *err)
{
    struct tensor_name own;
    TRY(name_main(side, read, &own, err));
    if (!side->folder)
        return CKPT_OK;
    TRY(list_folder(side, destination, err));
    if (!index_tensor_suffix(read->at[0].name))
        TRY(find_imported(side, imported ? read : NULL, err));
    /* A pickle may hold more than was read, so a folder that is converted in place keeps it. */
    struct file_records none = {0};
    return leave_out_main(side, imported ? &none : read, own.stem.text, err);
}

ckpt_status side_files_list(struct side_files *side, const struct reader_origin *origin,
                            const ckpt_reader *source, const char *destination, ckpt_error *err)
{
    side->origin = origin;
    side->folder = origin->folder;
    if (origin->in_parts)
        source = NULL;
    if (origin->checkpoint && !checkpoint_is_foreign(origin->checkpoint)) {
        if (source)
            TRY(path_set(&side->stem,
                         model_file_is_librarys(origin->item) ? origin->item : MODEL_STEM, err));
        return list_attached(side, origin->checkpoint, err);
    }
    if (!source)
        return list_folder(side, destination, err);
    struct file_records read = {0};
    ckpt_status status = reader_records(source, &read, err);
    if (status == CKPT_OK)
        status = list_beside(side, &read, reader_is_imported(source), destination, err);
    file_records_clear(&read);
    return status;
}

/* "unet/model" is a pattern for the file "unet/model.safetensors", and so for its shards too. */
static bool is_excluded(struct patterns *patterns, const char *name)
{
    struct tensor_name parsed;
    struct path whole;
    return patterns_match(patterns, name).pattern ||
           (model_file_parse(name, &parsed) && parsed.form != TENSOR_NAME_WHOLE &&
            path_format(&whole, NULL, "%s" TENSOR_SUFFIX, parsed.stem.text) == CKPT_OK &&
            patterns_match(patterns, whole.text).pattern);
}

static void remove_matches(struct side_files *side, struct patterns *patterns)
{
    for (size_t i = side->files.count; i-- > 0;)
        if (is_excluded(patterns, side->files.at[i].name))
            side_files_leave_out(side, i);
    size_t count = side->left.count;
    side->left.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_excluded(patterns, side->left.at[i]))
            mem_free(side->left.at[i]);
        else
            side->left.at[side->left.count++] = side->left.at[i];
    }
}

ckpt_status side_files_exclude(struct side_files *side, const char *const *exclude,
                               const struct io *io, ckpt_error *err)
{
    struct patterns patterns = {0};
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && exclude && exclude[i]; i++)
        status = patterns_add(&patterns, exclude[i], NULL, err);
    if (status == CKPT_OK && patterns.count)
        remove_matches(side, &patterns);
    for (size_t i = 0; status == CKPT_OK && io && i < patterns.count; i++)
        if (!patterns.at[i].used)
            io_log(io, CKPT_LOG_WARNING, "exclude: \"%s\" matches none of the files to be copied",
                   patterns.at[i].text);
    patterns_clear(&patterns);
    return status;
}

/* Like plain_copy, with the new dtype in the copy. `seen` describes what was read, and `made` the
 * copy. */
static ckpt_status copy_config(struct filling *filling, const char *from, const char *to,
                               struct file_record *seen, struct file_record *made, ckpt_error *err)
{
    char *bytes, *edited;
    size_t length;
    struct text text = {0};
    TRY(os_read_whole(from, JSON_MAX_BYTES, &bytes, &length, err));
    *seen = (struct file_record){.size = length, .crc = crc32_update(0, bytes, length)};
    model_config_set_dtype(bytes, length, filling->dtype, &text);
    mem_free(bytes);

    length = text.length;
    TRY(text_finish(&text, &edited, err));
    ckpt_status status = plain_write(to, edited, length, &filling->io, made, err);
    mem_free(edited);
    TRY(status);
    return io_advance(&filling->io, seen->size, err);
}

static ckpt_status verify_archive(const char *from, const char *copy, const struct filling *filling,
                                  ckpt_error *err)
{
    struct io silent = io_without_progress(&filling->io);
    ckpt_status status = imported_verify_archive(copy, &silent, err);
    if (status != CKPT_DAMAGED)
        return status;
    return error_prepend(err, status, "%s is damaged, as its copy shows: ", from);
}

static ckpt_status copy_file(const struct side_files *side, const struct file_record *file,
                             struct filling *filling, ckpt_error *err)
{
    struct path from, to;
    struct file_record seen = *file, made = *file;
    TRY(path_join(&from, side->folder, side_files_stored_name(side, file->name), err));
    TRY(filling_place(filling, file->name, &to, err));
    bool edited = filling->dtype && strcmp(path_name(file->name), MODEL_CONFIG_NAME) == 0;
    ckpt_status status = edited ? copy_config(filling, from.text, to.text, &seen, &made, err)
                                : plain_copy(from.text, to.text, &filling->io, &seen, err);
    if (status == CKPT_NOT_FOUND && side->recorded)
        return error_reclassify(err, CKPT_DAMAGED);
    TRY(status);
    if (side->recorded && (seen.size != file->size || seen.crc != file->crc))
        return error_set(err, CKPT_DAMAGED, "%s fails its checksum", from.text);
    if (!side->recorded && file_name_is_archive(file->name))
        TRY(verify_archive(from.text, to.text, filling, err));
    if (filling->dtype && model_file_is_weights(file->name) && !model_file_is_text(file->name) &&
        !model_file_is_training(file->name, false))
        TRY(filling_warn(filling,
                         mem_format("%s/%s is copied as it is, since only safetensors can be cast",
                                    filling->shown, file->name),
                         err));
    return file_records_add(&filling->written, edited ? &made : &seen, err);
}

ckpt_status side_files_copy(const struct side_files *side, struct filling *to, ckpt_error *err)
{
    for (size_t i = 0; i < side->files.count; i++)
        TRY(copy_file(side, &side->files.at[i], to, err));
    return CKPT_OK;
}

/* The first shard of a model stands for the rest. */
static bool is_later_shard(const char *name, const char *before)
{
    const char *of = strstr(name, "-of-"), *number = of;
    if (!of || strlen(name) != strlen(before))
        return false;
    while (number > name && number[-1] >= '0' && number[-1] <= '9')
        number--;
    return strncmp(name, before, (size_t)(number - name)) == 0 &&
           strcmp(of, before + (of - name)) == 0;
}

/* It names no source, so that a run that keeps its best exported warns once, not at each step. */
ckpt_status side_files_report(const struct side_files *side, struct filling *to, ckpt_error *err)
{
    char *const *names = side->left.at;
    for (size_t i = 0; i < side->left.count;) {
        struct text text = {0};
        text_format(&text, "left out of %s: %s", to->shown, names[i++]);
        for (; i < side->left.count && text.length < MOST_BYTES_OF_NAMES; i++)
            if (!is_later_shard(names[i], names[i - 1]))
                text_format(&text, ", %s", names[i]);
        char *line;
        TRY(text_finish(&text, &line, err));
        TRY(filling_warn(to, line, err));
    }
    return CKPT_OK;
}

void side_files_clear(struct side_files *side)
{
    file_records_clear(&side->files);
    strings_clear(&side->left);
}
