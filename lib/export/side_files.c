/* Choosing and copying the files that go with a model's weights. */
#include "export/side_files.h"

#include <fnmatch.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "checkpoint/checkpoint.h"
#include "format/foreign/detect.h"
#include "format/foreign/model_config.h"
#include "format/json/json.h"
#include "format/run/marker.h"
#include "format/safetensors/index.h"
#include "io/output.h"
#include "io/plain.h"
#include "io/walk.h"
#include "os/file.h"
#include "transform/pattern.h"

/* Besides what format/foreign/detect.h names. */
static const char *const weights_patterns[] = {
    "*.safetensors", "*.ckptz", "*.bin",       "*.h5",         "*.keras",
    "*.msgpack",     "*.onnx",  "*.onnx_data", "*.ot",         "*.tflite",
    "*.gguf",        "*.pb",    "*.meta",      "*.index.json", "*.index.*.json"};
static const char *const training_patterns[] = {"*.pdopt", "rng_state*", "trainer_state.json",
                                                "checkpoint", MANIFEST_NAME};

static bool matches_any(const char *const *patterns, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

bool side_files_is_weights(const char *name)
{
    return matches_any(weights_patterns, COUNT_OF(weights_patterns), name) ||
           detect_by_name(name) != NULL;
}

static bool is_never_copied(const char *name)
{
    return name[0] == '.' || side_files_is_weights(name) ||
           matches_any(training_patterns, COUNT_OF(training_patterns), name);
}

bool side_files_is_model(const char *name)
{
    return strcmp(name, MODEL_FILE) == 0 || strcmp(name, MODEL_FILE INDEX_SUFFIX) == 0 ||
           index_is_shard_name(name, MODEL_STEM);
}

static bool is_rewritten(const char *name)
{
    return side_files_is_model(name) || strcmp(name, MARKER_NAME) == 0;
}

/* Whether a file beside a model stays out of its export. */
static bool is_unwanted(const struct reader_origin *origin, const char *name)
{
    if (!origin->checkpoint)
        return is_never_copied(name);
    const struct manifest_entry *entry = manifest_find(&origin->checkpoint->manifest, name, false);
    if (entry && entry->role == CKPT_ITEM_TRAINING)
        return true;
    /* Without an item, the weights are among these files, in some other format. */
    return origin->item ? is_never_copied(name) : name[0] == '.';
}

static ckpt_status list_attached(struct side_files *side, const ckpt_checkpoint *checkpoint,
                                 ckpt_error *err)
{
    side->folder = checkpoint->info.path;
    side->recorded = true;
    for (size_t i = 0; i < checkpoint->manifest.entry_count; i++) {
        const struct manifest_entry *entry = &checkpoint->manifest.entries[i];
        if (entry->is_item || entry->role != CKPT_ITEM_WEIGHTS ||
            strcmp(entry->name, MARKER_NAME) == 0)
            continue;
        if (side_files_is_model(entry->name))
            return error_set(err, CKPT_INVALID,
                             "%s/%s is attached under a name that the exported model needs",
                             side->folder, entry->name);
        TRY(file_records_add(&side->files, &entry->files.at[0], err));
    }
    return CKPT_OK;
}

static ckpt_status add_regular_files(struct side_files *side, const struct strings *names,
                                     const struct reader_origin *origin, bool in_place,
                                     ckpt_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        struct path path;
        struct os_info info;
        if (in_place ? is_rewritten(names->at[i]) : is_unwanted(origin, names->at[i]))
            continue;
        TRY(path_join(&path, side->folder, names->at[i], err));
        TRY(os_stat(path.text, &info, err));
        if (info.kind == OS_ABSENT)
            return error_set(err, CKPT_NOT_FOUND,
                             "%s is gone, or is a symlink to what is; restore or remove it",
                             path.text);
        struct file_record file = {.name = names->at[i], .size = info.size};
        if (info.kind != OS_FILE)
            continue;
        TRY(manifest_check_name(file.name, "file", err));
        TRY(file_records_add(&side->files, &file, err));
    }
    return CKPT_OK;
}

static ckpt_status list_beside(struct side_files *side, const struct reader_origin *origin,
                               const char *destination, ckpt_error *err)
{
    struct os_info from, to;
    side->folder = origin->folder;
    TRY(os_stat(side->folder, &from, err));
    TRY(os_stat(destination, &to, err));
    /* An export that is converted onto itself must not lose any of its other files. */
    bool in_place = side->in_place = to.kind == OS_FOLDER && os_is_same_file(&to, &from);
    if (!in_place && !origin->whole_folder)
        return CKPT_OK;

    struct listing listing = {0};
    ckpt_status status = in_place ? walk_list(&listing, side->folder, err)
                                  : os_list(side->folder, &listing.files, err);
    if (status == CKPT_OK)
        status = add_regular_files(side, &listing.files, origin, in_place, err);
    walk_clear(&listing);
    return status;
}

static ckpt_status remove_excluded(struct file_records *files, const char *const *exclude,
                                   const struct io *io, ckpt_error *err)
{
    struct patterns patterns = {0};
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && exclude[i]; i++)
        status = patterns_add(&patterns, exclude[i], NULL, err);
    size_t count = files->count;
    files->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (status == CKPT_OK && patterns_match(&patterns, files->at[i].name).pattern)
            mem_free(files->at[i].name);
        else
            files->at[files->count++] = files->at[i];
    }
    for (size_t i = 0; status == CKPT_OK && i < patterns.count; i++)
        if (!patterns.at[i].used)
            io_log(io, CKPT_LOG_WARNING, "exclude: \"%s\" matches none of the files to be copied",
                   patterns.at[i].text);
    patterns_clear(&patterns);
    return status;
}

ckpt_status side_files_list(struct side_files *side, const struct reader_origin *origin,
                            const char *destination, const char *const *exclude,
                            const struct io *io, ckpt_error *err)
{
    if (origin->checkpoint && !checkpoint_is_foreign(origin->checkpoint))
        TRY(list_attached(side, origin->checkpoint, err));
    else if (origin->folder)
        TRY(list_beside(side, origin, destination, err));
    return exclude ? remove_excluded(&side->files, exclude, io, err) : CKPT_OK;
}

void side_files_leave_out(struct side_files *side, size_t index)
{
    struct file_records *files = &side->files;
    mem_free(files->at[index].name);
    memmove(&files->at[index], &files->at[index + 1], (--files->count - index) * sizeof *files->at);
}

struct side_copy {
    struct side_files *side;
    const char *folder;
    ckpt_dtype dtype;
    struct io *io;
    struct file_records *written;
};

static ckpt_status make_subfolders(const struct side_copy *job, struct path *file, ckpt_error *err)
{
    char *slash = file->text + strlen(job->folder);
    while ((slash = strchr(slash + 1, '/'))) {
        *slash = '\0';
        if (!strings_contain(&job->side->subfolders, file->text)) {
            TRY(os_make_dir(file->text, err));
            TRY(strings_add(&job->side->subfolders, file->text, err));
        }
        *slash = '/';
    }
    return CKPT_OK;
}

/* Like plain_copy, with the new dtype in the copy. `seen` describes what was read, and `made` the
 * copy. */
static ckpt_status copy_config(const struct side_copy *job, const char *from, const char *to,
                               struct file_record *seen, struct file_record *made, ckpt_error *err)
{
    char *bytes, *edited;
    size_t length;
    struct text text = {0};
    TRY(os_read_whole(from, JSON_MAX_BYTES, &bytes, &length, err));
    *seen = (struct file_record){.size = length, .crc = crc32_update(0, bytes, length)};
    model_config_set_dtype(bytes, length, job->dtype, &text);
    mem_free(bytes);

    length = text.length;
    TRY(text_finish(&text, &edited, err));
    ckpt_status status = plain_write(to, edited, length, job->io, made, err);
    mem_free(edited);
    TRY(status);
    return io_advance(job->io, seen->size, err);
}

static ckpt_status copy_file(const struct side_copy *job, const struct file_record *file,
                             ckpt_error *err)
{
    struct path from, to;
    struct file_record seen = *file, made = *file;
    TRY(path_join(&from, job->side->folder, file->name, err));
    TRY(path_join(&to, job->folder, file->name, err));
    TRY(make_subfolders(job, &to, err));
    bool edited = job->dtype && strcmp(file->name, MODEL_CONFIG_NAME) == 0;
    ckpt_status status = edited ? copy_config(job, from.text, to.text, &seen, &made, err)
                                : plain_copy(from.text, to.text, job->io, &seen, err);
    if (status == CKPT_NOT_FOUND && job->side->recorded)
        return error_reclassify(err, CKPT_DAMAGED);
    TRY(status);
    if (job->side->recorded && (seen.size != file->size || seen.crc != file->crc))
        return error_set(err, CKPT_DAMAGED, "%s fails its checksum", from.text);
    return file_records_add(job->written, edited ? &made : &seen, err);
}

ckpt_status side_files_copy(struct side_files *side, const char *folder, ckpt_dtype dtype,
                            struct io *io, struct file_records *written, ckpt_error *err)
{
    struct side_copy job = {side, folder, dtype, io, written};
    for (size_t i = 0; i < side->files.count; i++)
        TRY(copy_file(&job, &side->files.at[i], err));
    for (size_t i = 0; i < side->subfolders.count; i++)
        TRY(output_sync_folder(side->subfolders.at[i], io, err));
    return CKPT_OK;
}

void side_files_clear(struct side_files *side)
{
    file_records_clear(&side->files);
    strings_clear(&side->subfolders);
}
