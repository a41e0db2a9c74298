/* Writing to a URL: the files are made in a work folder of the cache, and then uploaded. */
#include "store/outbox.h"

#include <string.h>

#include "format/safetensors/index.h"
#include "io/walk.h"
#include "store/cache.h"
#include "store/location.h"
#include "store/objects.h"
#include "store/transfer.h"

static ckpt_status open_work(struct outbox *outbox, ckpt_error *err)
{
    struct path folder;
    TRY(cache_root(&folder, err));
    TRY(path_join(&folder, folder.text, "outbox", err));
    TRY(os_make_dirs(folder.text, false, err));
    struct workplace workplace = {folder.text, "."};
    workdir_reap(&workplace, outbox->io);
    return workdir_open(&outbox->work, &workplace, err);
}

ckpt_status outbox_open(struct outbox *outbox, const char *url, struct io *io, ckpt_error *err)
{
    struct os_info info;
    outbox->io = io;
    io->options.flags |= CKPT_NO_SYNC;
    watch_begin_io(&outbox->watch, io);
    TRY(path_set(&outbox->url, url, err));
    TRY(location_check_destination(outbox->url.text, err));
    TRY(os_stat(outbox->url.text, &info, err));
    bool is_bucket = !strchr(strchr(outbox->url.text, '/') + 2, '/');
    outbox->to_folder = is_bucket || info.kind == OS_FOLDER || text_ends_with(url, "/");
    TRY(open_work(outbox, err));
    TRY(path_join(&outbox->local, outbox->work.path, path_name(outbox->url.text), err));
    return outbox->to_folder ? os_make_dir(outbox->local.text, err) : CKPT_OK;
}

void outbox_close(struct outbox *outbox)
{
    workdir_close(&outbox->work);
    if (outbox->io)
        watch_end(&outbox->watch);
}

static ckpt_status add_file(const char *folder, char *name, struct file_records *files,
                            ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, name, err));
    TRY(os_stat(path.text, &info, err));
    return file_records_add(files, &(struct file_record){.name = name, .size = info.size}, err);
}

ckpt_status outbox_list(const char *folder, struct file_records *files, ckpt_error *err)
{
    struct listing listing = {0};
    ckpt_status status = walk_list(&listing, folder, err);
    for (size_t i = 0; status == CKPT_OK && i < listing.files.count; i++)
        status = add_file(folder, listing.files.at[i], files, err);
    walk_clear(&listing);
    return status;
}

static ckpt_status send_file(const char *from, const char *to, const struct file_record *record,
                             struct io *io, ckpt_error *err)
{
    (void)record;
    return transfer_send(from, to, NULL, io, err);
}

ckpt_status outbox_send(struct outbox *outbox, const char *folder, const char *url,
                        const struct file_records *files, ckpt_error *err)
{
    struct file_records turns[2] = {0};
    ckpt_status status = CKPT_OK;
    io_expect(outbox->io, file_records_bytes(files, false));
    for (size_t i = 0; status == CKPT_OK && i < files->count; i++)
        status = file_records_add(&turns[index_is_name(path_name(files->at[i].name))],
                                  &files->at[i], err);
    for (int turn = 0; turn < 2; turn++) {
        if (status == CKPT_OK)
            status = transfer_files(folder, url, &turns[turn], send_file, outbox->io, err);
        file_records_clear(&turns[turn]);
    }
    return status;
}

/* A folder's model has both suffixes. A file has its own, which its shards may have shed. */
static bool is_form_of(const char *name, const char *stem, const char *only_suffix)
{
    const char *suffixes[] = {TENSOR_SUFFIX, COMPRESSED_SUFFIX};
    for (int i = 0; i < 2 && text_starts_with(name, stem); i++) {
        const char *rest = name + strlen(stem), *suffix = suffixes[i];
        if (only_suffix && strcmp(only_suffix, suffix) != 0)
            continue;
        if (text_ends_with(name, suffix) && index_is_shard_name(name, stem))
            return true;
        if (text_starts_with(rest, suffix) &&
            (!rest[strlen(suffix)] || strcmp(rest + strlen(suffix), INDEX_SUFFIX) == 0))
            return true;
    }
    return false;
}

static ckpt_status remove_other_forms(struct outbox *outbox, const char *folder,
                                      const struct file_records *sent, ckpt_error *err)
{
    const char *name = outbox->to_folder ? "model" TENSOR_SUFFIX : path_name(outbox->url.text);
    const char *suffix = index_tensor_suffix(name);
    if (!suffix)
        return CKPT_OK;
    struct path stem;
    struct strings names = {0};
    TRY(path_format(&stem, err, "%.*s", (int)(strlen(name) - strlen(suffix)), name));
    ckpt_status status = objects_list(folder, 0, &names, err);
    /* Backwards, so that an index goes before its shards. */
    for (size_t i = names.count; status == CKPT_OK && i-- > 0;)
        if (is_form_of(names.at[i], stem.text, outbox->to_folder ? NULL : suffix) &&
            !file_records_contain(sent, names.at[i]))
            status = object_remove(folder, names.at[i], err);
    strings_clear(&names);
    return status;
}

ckpt_status outbox_send_model(struct outbox *outbox, ckpt_error *err)
{
    struct path url = outbox->url;
    const char *folder = outbox->to_folder ? outbox->local.text : outbox->work.path;
    if (!outbox->to_folder)
        TRY(path_parent(&url, url.text, err));
    struct file_records files = {0};
    ckpt_status status = outbox_list(folder, &files, err);
    if (status == CKPT_OK)
        status = outbox_send(outbox, folder, url.text, &files, err);
    if (status == CKPT_OK)
        status = remove_other_forms(outbox, url.text, &files, err);
    file_records_clear(&files);
    return status;
}
