/* Taking the files that a caller wrote into a staging folder into its manifest. */
#include "save/adopt.h"

#include <string.h>

#include "base/checked.h"
#include "format/safetensors/index.h"
#include "io/plain.h"
#include "io/walk.h"
#include "read/reader.h"
#include "state/state.h"
#include "write/writer.h"

struct adoption {
    struct stage *stage;
    const ckpt_state *state;
    struct io *io;
    struct strings taken; /* the caller's files that belong to items */
};

/* The role declared for `name`, or else for the nearest folder around it; `otherwise` if none. */
static uint32_t role_of(const ckpt_state *state, const char *name, uint32_t otherwise)
{
    size_t longest = 0;
    for (size_t i = 0; i < state->file_count; i++) {
        const struct state_file *file = &state->files[i];
        size_t length = strlen(file->name);
        if (!file->path && !file->bytes && length > longest && text_starts_with(name, file->name) &&
            (name[length] == '\0' || name[length] == '/')) {
            longest = length;
            otherwise = file->role;
        }
    }
    return otherwise;
}

static ckpt_status swap_files(const char *folder, const struct file_records *old,
                              const char *scratch, const struct file_records *new, ckpt_error *err)
{
    struct path from, to;
    for (size_t i = 0; i < old->count; i++) {
        TRY(path_join(&to, folder, old->at[i].name, err));
        TRY(os_remove_file(to.text, err));
    }
    for (size_t i = 0; i < new->count; i++) {
        TRY(path_join(&from, scratch, new->at[i].name, err));
        TRY(path_join(&to, folder, new->at[i].name, err));
        TRY(os_rename_new(from.text, to.text, err));
    }
    return CKPT_OK;
}

/* Writes an item again, with checksums. A sharded one stays in shards of about the same size. */
static ckpt_status add_checksums(const struct adoption *adoption, const ckpt_reader *reader,
                                 const struct file_records *old, struct manifest_entry *entry,
                                 ckpt_error *err)
{
    struct io *io = adoption->io;
    uint64_t shard_size = io->options.max_shard_size;
    for (size_t i = 0; shard_size == 0 && old->count > 1 && i < old->count; i++)
        io->options.max_shard_size = max_u64(io->options.max_shard_size, old->at[i].size);

    struct workdir scratch = {0};
    ckpt_dict *dict = NULL;
    ckpt_status status = workdir_open(&scratch, &adoption->stage->workplace, err);
    if (status == CKPT_OK)
        status = reader_stream(reader, &dict, err);
    if (status == CKPT_OK)
        status = writer_write(dict, scratch.path, entry->name, io, &entry->files, err);
    if (status == CKPT_OK)
        status = swap_files(adoption->stage->work.path, old, scratch.path, &entry->files, err);
    ckpt_dict_free(dict);
    workdir_close(&scratch);
    io->options.max_shard_size = shard_size;
    return status;
}

/* Adds the records of the item that `reader` opened at `path`, and takes its files. */
static ckpt_status record_item(struct adoption *adoption, const ckpt_reader *reader,
                               const char *path, struct file_records *files, ckpt_error *err)
{
    TRY(reader_records(reader, files, err));
    TRY(io_advance(adoption->io, file_records_bytes(files, true) - reader_bytes(reader), err));
    if (text_ends_with(path, INDEX_SUFFIX)) {
        struct file_record index = {.name = (char *)path_name(path)};
        TRY(plain_measure(path, adoption->io, &index, err));
        TRY(file_records_add(files, &index, err));
    }
    for (size_t i = 0; i < files->count; i++) {
        if (strings_contain(&adoption->taken, files->at[i].name))
            return error_set(err, CKPT_INVALID, "%s: its shard %s belongs to another index too",
                             path, files->at[i].name);
        TRY(strings_add(&adoption->taken, files->at[i].name, err));
    }
    return CKPT_OK;
}

static ckpt_status adopt_item(struct adoption *adoption, const char *file, const char *suffix,
                              ckpt_error *err)
{
    struct path name, path;
    struct manifest_entry *entry;
    TRY(path_format(&name, err, "%.*s", (int)(strlen(file) - strlen(suffix)), file));
    TRY(path_join(&path, adoption->stage->work.path, file, err));
    TRY(state_check_item_name(name.text, err));
    uint32_t role = role_of(adoption->state, name.text, ckpt_item_default_role(name.text));
    TRY(stage_add_item(adoption->stage, name.text, role_of(adoption->state, file, role), &entry,
                       err));

    ckpt_reader *reader;
    TRY(reader_open_own(path.text, &adoption->io->options, &reader, err));
    struct file_records unchecked = {0};
    bool sound = ckpt_reader_has_checksums(reader);
    ckpt_status status =
        record_item(adoption, reader, path.text, sound ? &entry->files : &unchecked, err);
    /* A damaged file must not become the checkpoint that the others are pruned in favour of. */
    if (status == CKPT_OK)
        status = sound ? reader_verify(reader, adoption->io, err)
                       : add_checksums(adoption, reader, &unchecked, entry, err);
    file_records_clear(&unchecked);
    ckpt_reader_free(reader);
    return status;
}

static ckpt_status adopt_items(struct adoption *adoption, const struct strings *files,
                               const char *suffix, ckpt_error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        const char *file = files->at[i];
        if (text_ends_with(file, suffix) && !strchr(file, '/') &&
            !strings_contain(&adoption->taken, file))
            TRY(adopt_item(adoption, file, suffix, err));
    }
    return CKPT_OK;
}

static ckpt_status adopt_file(const struct adoption *adoption, const char *name, ckpt_error *err)
{
    struct path path;
    struct file_record record = {0};
    TRY(path_join(&path, adoption->stage->work.path, name, err));
    TRY(plain_measure(path.text, adoption->io, &record, err));
    return stage_add_file(adoption->stage, name, role_of(adoption->state, name, CKPT_ITEM_WEIGHTS),
                          record, err);
}

static ckpt_status adopt_all(struct adoption *adoption, struct listing *listing, ckpt_error *err)
{
    const char *folder = adoption->stage->work.path;
    TRY(walk_list(listing, folder, err));
    if (listing->others.count > 0)
        return error_set(err, CKPT_INVALID,
                         "%s/%s is a symlink or a special file; a checkpoint holds its own bytes",
                         folder, listing->others.at[0]);
    if (strings_contain(&listing->files, MANIFEST_NAME))
        return error_set(err, CKPT_INVALID,
                         "%s/" MANIFEST_NAME " has the manifest's name; rename it", folder);
    io_expect(adoption->io, listing->bytes);
    if (io_is_durable(adoption->io))
        TRY(walk_sync_files(listing, folder, err));

    /* Indexes go first, so that their shards are not taken for items. */
    TRY(adopt_items(adoption, &listing->files, TENSOR_SUFFIX INDEX_SUFFIX, err));
    TRY(adopt_items(adoption, &listing->files, COMPRESSED_SUFFIX INDEX_SUFFIX, err));
    TRY(adopt_items(adoption, &listing->files, TENSOR_SUFFIX, err));
    TRY(adopt_items(adoption, &listing->files, COMPRESSED_SUFFIX, err));
    for (size_t i = 0; i < listing->files.count; i++)
        if (!strings_contain(&adoption->taken, listing->files.at[i]))
            TRY(adopt_file(adoption, listing->files.at[i], err));
    return CKPT_OK;
}

ckpt_status adopt_staged(struct stage *stage, const ckpt_state *state, struct io *io,
                         ckpt_error *err)
{
    struct adoption adoption = {.stage = stage, .state = state, .io = io};
    struct listing listing = {0};
    ckpt_status status = adopt_all(&adoption, &listing, err);
    walk_clear(&listing);
    strings_clear(&adoption.taken);
    return status;
}
