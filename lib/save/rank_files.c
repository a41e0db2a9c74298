/* How rank 0 learns what the other ranks have written into a staging folder, and checks it. */
#include "save/rank_files.h"

#include "os/folder.h"
#include "save/survey.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "write/writer.h"

#define NOT_SHARED                                                                                 \
    "; the ranks do not share the run's folder: put it on a filesystem that all mount"

/* An NFS client remembers that a name was absent until it next opens the folder above it. */
static ckpt_status refresh_nfs_cache(const struct workplace *workplace, ckpt_error *err)
{
    struct path parent;
    struct strings names = {0};
    TRY(path_parent(&parent, workplace->folder, err));
    ckpt_status status = os_list(parent.text, &names, err);
    if (status == CKPT_OK)
        status = os_list(workplace->folder, &names, err);
    if (status == CKPT_OK)
        status = workplace_list(workplace, WORKDIR_KIND, &names, err);
    strings_clear(&names);
    return status == CKPT_NO_MEMORY ? status : CKPT_OK;
}

ckpt_status rank_files_join(struct stage *stage, const char *name, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(workplace_path(&path, &stage->workplace, "", name, err));
    TRY(os_stat(path.text, &info, err));
    if (info.kind == OS_ABSENT) {
        TRY(refresh_nfs_cache(&stage->workplace, err));
        TRY(os_stat(path.text, &info, err));
    }
    if (info.kind != OS_FOLDER)
        return error_set(err, CKPT_INVALID, "%s, which rank 0 has made, is not there" NOT_SHARED,
                         path.text);
    return workdir_borrow(&stage->work, path.text, err);
}

/* The one file that a rank writes of an item. Its name follows from the rank. */
struct rank_file {
    uint64_t size;
    uint64_t header_crc;
};

static bool is_per_rank(const struct state_item *item)
{
    return item->flags & CKPT_ITEM_PER_RANK;
}

static bool has_rank_files(const struct stage *stage, const struct state_item *item)
{
    return is_per_rank(item) ? stage->group->ranks > 1 : dict_first_block(item->dict) != NULL;
}

/* The entry that has the file of `rank`, which must be in this rank's manifest. */
static struct manifest_entry *entry_of(struct stage *stage, const struct state_item *item,
                                       uint32_t rank)
{
    struct rank_name own = group_rank_name(item->name, rank);
    return (struct manifest_entry *)manifest_find(&stage->manifest,
                                                  is_per_rank(item) ? own.text : item->name, true);
}

static ckpt_status add_rank_files(struct stage *stage, const struct state_item *item,
                                  const struct io *io, ckpt_error *err)
{
    struct manifest_entry *entry = entry_of(stage, item, 0);
    for (uint32_t rank = 1; rank < stage->group->ranks; rank++) {
        const struct rank_file *written = group_part(stage->group, rank);
        struct rank_name stem = group_rank_name(item->name, rank);
        struct path name;
        TRY(path_format(&name, err, "%s%s", stem.text, writer_suffix(io)));
        if (is_per_rank(item))
            TRY(stage_add_item(stage, stem.text, item->flags & ROLE_MASK, &entry, err));
        struct file_record file = {.name = name.text,
                                   .size = written->size,
                                   .crc = (uint32_t)written->header_crc,
                                   .tensors = true};
        TRY(file_records_add(&entry->files, &file, err));
    }
    return CKPT_OK;
}

ckpt_status rank_files_collect(struct stage *stage, const ckpt_state *state, ckpt_status status,
                               const struct io *io, ckpt_error *err)
{
    struct group *group = stage->group;
    /* Rank 0 syncs the folder too, but that may not cover names that another machine has made. */
    if (status == CKPT_OK && group->rank > 0 && stage->manifest.entry_count && io_is_durable(io))
        status = os_sync_dir(stage->work.path, err);
    for (size_t i = 0; group->ranks > 1 && i < state->item_count; i++) {
        const struct state_item *item = &state->items[i];
        if (!has_rank_files(stage, item))
            continue;
        struct rank_file mine = {0};
        if (status == CKPT_OK) {
            const struct file_record *file = entry_of(stage, item, group->rank)->files.at;
            mine = (struct rank_file){file->size, file->crc};
        }
        TRY(group_gather(group, status, &mine, sizeof mine, err));
        if (group->rank == 0)
            status = add_rank_files(stage, item, io, err);
    }
    return group_agree(group, status, err);
}

static ckpt_status check_present(const struct stage *stage, const struct file_records *files,
                                 ckpt_error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        struct path path;
        struct os_info info;
        TRY(path_join(&path, stage->work.path, files->at[i].name, err));
        TRY(os_stat(path.text, &info, err));
        if (info.kind == OS_ABSENT)
            return error_set(err, CKPT_INVALID, "%s was written, but is not there" NOT_SHARED,
                             path.text);
    }
    return CKPT_OK;
}

/* The survey has proved that the stored blocks tile their tensors, but not that each has any. */
static ckpt_status record_shapes(struct manifest_entry *entry, const ckpt_dict *dict,
                                 const ckpt_dict *stored, ckpt_error *err)
{
    bool recordable = manifest_can_name_all(dict);
    for (size_t i = 0; i < ckpt_dict_count(dict); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(dict, i);
        if (!tensor_is_block(tensor))
            continue;
        const ckpt_tensor *whole = ckpt_dict_find(stored, tensor->name);
        if (!whole)
            return error_set(err, CKPT_INVALID,
                             "no rank saves any of tensor \"%s\": each block of it is empty or a "
                             "replica",
                             tensor->name);
        if (whole->bytes && recordable)
            TRY(manifest_set_shape(entry, whole, err));
    }
    return CKPT_OK;
}

static ckpt_status check_entry(const struct stage *stage, struct manifest_entry *entry,
                               const ckpt_dict *dict, ckpt_error *err)
{
    struct survey survey = {0};
    TRY(check_present(stage, &entry->files, err));
    ckpt_status status = survey_files(&survey, stage->work.path, &entry->files, err);
    if (status == CKPT_OK)
        status = record_shapes(entry, dict, survey.contents, err);
    if (status == CKPT_OK)
        status = survey_record(&survey, entry, err);
    survey_clear(&survey);
    if (status == CKPT_OK)
        return CKPT_OK;
    /* What would be damage in a checkpoint is, in files just written, a mistake in the blocks. */
    return error_prepend(err, status == CKPT_DAMAGED ? CKPT_INVALID : status,
                         "item \"%s\": ", entry->name);
}

ckpt_status rank_files_check(struct stage *stage, const ckpt_state *state, ckpt_error *err)
{
    for (size_t i = 0; i < state->item_count; i++) {
        const struct state_item *item = &state->items[i];
        if (!has_rank_files(stage, item))
            continue;
        uint32_t entries = is_per_rank(item) ? stage->group->ranks : 1;
        for (uint32_t rank = 0; rank < entries; rank++)
            TRY(check_entry(stage, entry_of(stage, item, rank), item->dict, err));
    }
    return CKPT_OK;
}
