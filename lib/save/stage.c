/* Filling a staging folder, and its manifest, without the run's lock. */
#include "save/stage.h"

#include <string.h>

#include "base/alloc.h"
#include "io/plain.h"
#include "io/share.h"
#include "io/walk.h"
#include "os/process.h"
#include "state/metrics.h"
#include "tensor/dict.h"
#include "write/writer.h"

ckpt_status stage_add_file(struct stage *stage, const char *name, uint32_t role,
                           struct file_record record, ckpt_error *err)
{
    struct manifest_entry *entry;
    TRY(manifest_add_entry(&stage->manifest, name, role, false, &entry, err));
    record.name = entry->name;
    return file_records_add(&entry->files, &record, err);
}

static ckpt_status check_item_is_new(const struct stage *stage, const char *name, ckpt_error *err)
{
    if (manifest_find(&stage->manifest, name, true))
        return error_set(err, CKPT_EXISTS, "the checkpoint would have two items called \"%s\"",
                         name);
    return CKPT_OK;
}

ckpt_status stage_add_item(struct stage *stage, const char *name, uint32_t role,
                           struct manifest_entry **entry, ckpt_error *err)
{
    TRY(check_item_is_new(stage, name, err));
    return manifest_add_entry(&stage->manifest, name, role, true, entry, err);
}

/* Lists an attached folder, except for the run if that is in it. A file gives only listing->bytes.
 */
static ckpt_status list_attached(const char *root, const char *path, struct listing *listing,
                                 bool *is_folder, ckpt_error *err)
{
    struct os_info source, run;
    TRY(os_stat(path, &source, err));
    TRY(os_stat(root, &run, err));
    if (source.kind == OS_ABSENT)
        return error_set(err, CKPT_NOT_FOUND, "cannot attach %s: it does not exist", path);
    if (os_is_same_file(&source, &run))
        return error_set(err, CKPT_INVALID, "cannot attach %s: it is the run itself", path);
    *is_folder = source.kind == OS_FOLDER;
    if (!*is_folder) {
        listing->bytes = source.size;
        return CKPT_OK;
    }
    *listing = (struct listing){.follow_symlinks = true, .except = &run};
    ckpt_status status = walk_list(listing, path, err);
    listing->except = NULL;
    if (status == CKPT_OK && listing->others.count > 0)
        return error_set(err, CKPT_INVALID,
                         "cannot attach %s/%s: it is a broken symlink or a special file", path,
                         listing->others.at[0]);
    return status;
}

static ckpt_status measure_item(const struct state_item *item, uint32_t rank, const struct io *io,
                                uint64_t *bytes, ckpt_error *err)
{
    *bytes = 0;
    if (item->flags & CKPT_ITEM_PER_RANK)
        return writer_measure(item->dict, io, bytes, err);
    if (dict_first_block(item->dict))
        return writer_measure_rank(item->dict, rank, io, bytes, err);
    return rank == 0 ? writer_measure(item->dict, io, bytes, err) : CKPT_OK;
}

ckpt_status stage_measure(const struct stage *stage, const ckpt_state *state, const struct io *io,
                          uint64_t *bytes, ckpt_error *err)
{
    *bytes = 0;
    for (size_t i = 0; i < state->item_count; i++) {
        uint64_t item_bytes;
        ckpt_status status =
            measure_item(&state->items[i], stage->group->rank, io, &item_bytes, err);
        if (status != CKPT_OK)
            return error_prepend(err, status, "item \"%s\": ", state->items[i].name);
        *bytes += item_bytes;
    }
    for (size_t i = 0; stage->group->rank == 0 && i < state->file_count; i++) {
        if (!state->files[i].path)
            continue;
        struct listing listing = {0};
        bool is_folder;
        ckpt_status status =
            list_attached(stage->workplace.folder, state->files[i].path, &listing, &is_folder, err);
        *bytes += listing.bytes;
        walk_clear(&listing);
        TRY(status);
    }
    return CKPT_OK;
}

const struct file_records *stage_old_files(const struct stage *stage, const char *name,
                                           bool is_item)
{
    static const struct file_records none;
    const struct manifest_entry *entry =
        stage->previous ? manifest_find(&stage->previous->manifest, name, is_item) : NULL;
    return entry && !entry->shapes ? &entry->files : &none;
}

static ckpt_status share_file(const struct stage *stage, const struct state_file *file,
                              const char *to, struct io *io, struct file_record *record,
                              ckpt_error *err)
{
    const struct file_records *files = stage_old_files(stage, file->name, false);
    if (!files->count)
        return CKPT_OK;
    struct old_file old = {stage->previous->info.path, files->at};
    enum share_outcome outcome;
    return file->path ? share_copy(old, file->path, to, io, record, &outcome, err)
                      : share_bytes(old, file->bytes, file->length, to, io, record, &outcome, err);
}

struct file_writing {
    struct stage *stage;
    struct io *io;
};

static ckpt_status write_file(void *context, const struct state_file *file, ckpt_error *err)
{
    const struct file_writing *writing = context;
    struct stage *stage = writing->stage;
    struct io *io = writing->io;
    struct path to, parent;
    struct file_record record = {0};
    TRY(path_join(&to, stage->work.path, file->name, err));
    TRY(path_parent(&parent, to.text, err));
    TRY(os_make_dirs(parent.text, false, err));
    TRY(share_file(stage, file, to.text, io, &record, err));
    if (!record.shared)
        TRY(file->path ? plain_copy(file->path, to.text, io, &record, err)
                       : plain_write(to.text, file->bytes, file->length, io, &record, err));
    return stage_add_file(stage, file->name, file->role, record, err);
}

static ckpt_status visit_folder(const struct state_file *folder, const struct listing *listing,
                                stage_file_fn visit, void *context, ckpt_error *err)
{
    for (size_t i = 0; i < listing->files.count; i++) {
        struct path name, from;
        TRY(path_join(&name, folder->name, listing->files.at[i], err));
        TRY(path_join(&from, folder->path, listing->files.at[i], err));
        struct state_file file = {.name = name.text, .path = from.text, .role = folder->role};
        TRY(visit(context, &file, err));
    }
    return CKPT_OK;
}

static ckpt_status visit_attached(const char *root, const struct state_file *file,
                                  stage_file_fn visit, void *context, ckpt_error *err)
{
    if (!file->path)
        return file->bytes ? visit(context, file, err) : CKPT_OK;
    struct listing listing = {0};
    bool is_folder = false;
    ckpt_status status = list_attached(root, file->path, &listing, &is_folder, err);
    if (status == CKPT_OK)
        status = is_folder ? visit_folder(file, &listing, visit, context, err)
                           : visit(context, file, err);
    walk_clear(&listing);
    return status;
}

ckpt_status stage_each_file(const char *root, const ckpt_state *state, stage_file_fn visit,
                            void *context, ckpt_error *err)
{
    for (size_t i = 0; i < state->file_count; i++)
        TRY(visit_attached(root, &state->files[i], visit, context, err));
    return CKPT_OK;
}

static ckpt_status write_whole(struct stage *stage, const struct state_item *item, struct io *io,
                               ckpt_error *err)
{
    const char *name = item->name;
    struct manifest_entry *entry;
    TRY(stage_add_item(stage, name, item->flags & ROLE_MASK, &entry, err));
    if (!stage->incremental)
        return writer_write(item->dict, stage->work.path, name, io, &entry->files, err);
    struct old_item old = {stage->previous ? stage->previous->info.path : NULL,
                           stage_old_files(stage, name, true)};
    return writer_write_changes(item->dict, old, stage->work.path, name, io, &entry->files, err);
}

/* It is one file, however large, so that what a rank has to tell rank 0 has a fixed size. */
static ckpt_status write_own(struct stage *stage, const struct state_item *item, struct io *io,
                             ckpt_error *err)
{
    TRY(check_item_is_new(stage, item->name, err));
    struct rank_name name = group_rank_name(item->name, stage->group->rank);
    struct manifest_entry *entry;
    TRY(stage_add_item(stage, name.text, item->flags & ROLE_MASK, &entry, err));
    uint64_t shard_size = io->options.max_shard_size;
    io->options.max_shard_size = 0;
    ckpt_status status =
        writer_write(item->dict, stage->work.path, name.text, io, &entry->files, err);
    io->options.max_shard_size = shard_size;
    return status;
}

static ckpt_status write_item(struct stage *stage, const struct state_item *item, struct io *io,
                              ckpt_error *err)
{
    uint32_t rank = stage->group->rank;
    if (item->flags & CKPT_ITEM_PER_RANK && stage->group->ranks > 1)
        return write_own(stage, item, io, err);
    if (!dict_first_block(item->dict))
        return rank == 0 ? write_whole(stage, item, io, err) : CKPT_OK;
    struct manifest_entry *entry;
    TRY(stage_add_item(stage, item->name, item->flags & ROLE_MASK, &entry, err));
    return writer_write_rank(item->dict, rank, stage->work.path, item->name, io, &entry->files,
                             err);
}

ckpt_status stage_describe(struct stage *stage, const ckpt_state *state, int64_t last_step,
                           ckpt_error *err)
{
    struct manifest *manifest = &stage->manifest;
    for (size_t i = 0; i < state->metric_count; i++) {
        const struct state_metric *metric = &state->metrics[i];
        if (metric_is_for(metric, manifest->step, last_step))
            TRY(manifest_append_metric(manifest, metric->name, metric->value, err));
    }
    return metadata_copy(&manifest->metadata, &state->metadata, err);
}

ckpt_status stage_write(struct stage *stage, const ckpt_state *state, struct io *io,
                        ckpt_error *err)
{
    if (stage->group->rank == 0)
        TRY(stage_each_file(stage->workplace.folder, state, write_file,
                            &(struct file_writing){stage, io}, err));
    for (size_t i = 0; i < state->item_count; i++)
        TRY(write_item(stage, &state->items[i], io, err));
    return CKPT_OK;
}

void stage_resolve_averages(struct stage *stage)
{
    struct manifest_entry *entries = stage->manifest.entries;
    bool has_weights = false;
    for (size_t i = 0; i < stage->manifest.entry_count; i++)
        has_weights |= entries[i].is_item && entries[i].role == CKPT_ITEM_WEIGHTS;
    for (size_t i = 0; i < stage->manifest.entry_count; i++) {
        if (entries[i].role != CKPT_ITEM_AVERAGE)
            continue;
        entries[i].role = has_weights ? CKPT_ITEM_WEIGHTS : CKPT_ITEM_TRAINING;
        entries[i].is_average = has_weights && entries[i].is_item;
    }
}

ckpt_status stage_sync(const struct stage *stage, const struct io *io, ckpt_error *err)
{
    /* Listed even without syncing: what is nested too deep to list could never be pruned. */
    struct listing listing = {0};
    ckpt_status status = walk_list(&listing, stage->work.path, err);
    if (status == CKPT_OK && io_is_durable(io))
        status = walk_sync_folders(&listing, stage->work.path, err);
    walk_clear(&listing);
    return status;
}

ckpt_status stage_seal(struct stage *stage, const struct io *io, ckpt_error *err)
{
    struct os_id id;
    TRY(os_random_id(&id, err));
    memcpy(stage->manifest.id, id.text, sizeof stage->manifest.id);
    stage->manifest.time = os_time();

    struct path path;
    char *text;
    TRY(path_join(&path, stage->work.path, MANIFEST_NAME, err));
    TRY(manifest_to_text(&stage->manifest, &text, err));
    ckpt_status status = plain_write(path.text, text, strlen(text), io, NULL, err);
    mem_free(text);
    stage->sealed = status == CKPT_OK;
    return status;
}
