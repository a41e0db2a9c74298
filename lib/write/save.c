/*
 * ckpt_dict_save: finding the destination, staging beside it, and publishing.
 *
 * All saves of one name stage inside one hidden folder that is named after it and exists only while
 * there is work in it. What a killed save left is thus found without listing the folder around it.
 */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "base/text.h"
#include "format/foreign/model_files.h"
#include "format/safetensors/index.h"
#include "io/wait.h"
#include "io/workdir.h"
#include "os/folder.h"
#include "os/process.h"
#include "store/location.h"
#include "store/outbox.h"
#include "write/publish.h"
#include "write/writer.h"

#define PUBLISH_LOCK "publish"
#define PLAIN_MODEL "model" TENSOR_SUFFIX
#define COMPRESSED_MODEL "model" COMPRESSED_SUFFIX

/* Each retry means that another save ended at just the wrong moment. */
#define STAGING_ATTEMPTS 100

struct save {
    const ckpt_dict *dict;
    struct io io;
    struct path path;
    struct path folder;
    struct path index;
    char stem[NAME_MAX + 1];
    char tag[16];
    struct model_names to;
    struct model_names other_form;
    bool to_folder;
    struct path hidden; /* the folder that holds the staging */
    bool hidden_existed;
    bool
        left_shards; /* old shards remain, so the hidden folder stays as a sign for the next save */
};

static ckpt_status find_path(struct save *save, const char *given, ckpt_error *err)
{
    struct os_info info;
    TRY(path_set(&save->path, given, err));
    TRY(os_stat(save->path.text, &info, err));
    save->to_folder = info.kind == OS_FOLDER || text_ends_with(given, "/");
    if (save->to_folder)
        TRY(path_join(&save->path, save->path.text,
                      io_compresses(&save->io) ? COMPRESSED_MODEL : PLAIN_MODEL, err));

    TRY(path_parent(&save->folder, save->path.text, err));
    TRY(os_stat(save->folder.text, &info, err));
    if (info.kind != OS_FOLDER)
        return error_from_os(err, info.kind == OS_ABSENT ? ENOENT : ENOTDIR,
                             "cannot save %s: there is no folder %s", save->path.text,
                             save->folder.text);
    return CKPT_OK;
}

static ckpt_status choose_form(struct save *save, ckpt_error *err)
{
    if (text_ends_with(save->path.text, COMPRESSED_SUFFIX))
        save->io.options.flags |= CKPT_COMPRESS;
    if (text_ends_with(save->path.text, TENSOR_SUFFIX) && io_compresses(&save->io))
        return error_set(err, CKPT_INVALID,
                         "cannot save %s with CKPT_COMPRESS: a " TENSOR_SUFFIX
                         " file is never compressed; end the name in " COMPRESSED_SUFFIX,
                         save->path.text);
    return CKPT_OK;
}

static void name_other_form(struct save *save)
{
    bool plain = io_compresses(&save->io);
    save->other_form = save->to;
    save->other_form.name = plain ? PLAIN_MODEL : COMPRESSED_MODEL;
    save->other_form.index = plain ? PLAIN_MODEL INDEX_SUFFIX : COMPRESSED_MODEL INDEX_SUFFIX;
    save->other_form.suffix = index_tensor_suffix(save->other_form.name);
    save->to.other_form = &save->other_form;
}

static ckpt_status name_destination(struct save *save, ckpt_error *err)
{
    const char *name = path_name(save->path.text);
    if (index_is_name(name))
        return error_set(err, CKPT_INVALID,
                         "cannot save %s: that name would be read as a shard index; save to its "
                         "folder, or to a name that ends in " TENSOR_SUFFIX,
                         save->path.text);
    size_t length = strlen(name);
    const char *suffix = writer_suffix(&save->io);
    /* The two forms of a folder's model replace each other, so their saves must take turns. */
    const char *tagged = strcmp(name, COMPRESSED_MODEL) == 0 ? PLAIN_MODEL : name;
    snprintf(save->tag, sizeof save->tag, "ckpt-%08" PRIx32,
             crc32_update(0, tagged, strlen(tagged)));
    save->to = (struct model_names){
        .folder = save->folder.text, .name = name, .suffix = suffix, .tag = save->tag};
    if (!text_ends_with(name, suffix) || length + strlen(INDEX_SUFFIX) > NAME_MAX)
        return CKPT_OK;

    snprintf(save->stem, sizeof save->stem, "%.*s", (int)(length - strlen(suffix)), name);
    save->to.stem = save->stem;
    save->to.index = save->index.text;
    if (save->to_folder)
        name_other_form(save);
    return path_format(&save->index, err, "%s" INDEX_SUFFIX, save->path.text);
}

static ckpt_status inspect_other_form(const struct save *save, struct os_info *old, ckpt_error *err)
{
    const char *names[] = {save->other_form.name, save->other_form.index};
    for (size_t i = 0; i < COUNT_OF(names) && old->kind == OS_ABSENT; i++) {
        struct path path;
        TRY(path_join(&path, save->folder.text, names[i], err));
        TRY(os_stat(path.text, old, err));
    }
    return CKPT_OK;
}

/* Refuses to replace anything but a model, and has the new files take the mode of the old. */
static ckpt_status inspect_old(struct save *save, ckpt_error *err)
{
    struct os_info old;
    TRY(os_stat(save->path.text, &old, err));
    if (old.kind == OS_FOLDER || old.kind == OS_SPECIAL)
        return error_set(err, CKPT_INVALID, "cannot save %s: it is not a regular file",
                         save->path.text);
    if (old.kind == OS_ABSENT && save->to.index)
        TRY(os_stat(save->to.index, &old, err));
    if (old.kind == OS_ABSENT && save->to.other_form)
        TRY(inspect_other_form(save, &old, err));
    save->io.keeps_mode = old.kind == OS_FILE;
    save->io.mode = old.mode;
    return CKPT_OK;
}

static ckpt_status measure(struct save *save, ckpt_error *err)
{
    uint64_t bytes;
    uint64_t limit = save->io.options.max_shard_size;
    TRY(writer_measure(save->dict, &save->io, &bytes, err));
    if (limit && bytes > limit && !save->to.stem)
        return error_set(
            err, CKPT_INVALID,
            "cannot save %s in shards: its name must end in %s and leave room for their numbers",
            save->path.text, save->to.suffix);
    io_expect(&save->io, bytes);
    return CKPT_OK;
}

static struct workplace workplace_of(const struct save *save)
{
    return (struct workplace){.folder = save->hidden.text, .prefix = ""};
}

static ckpt_status try_staging(struct save *save, const char *suffix, struct workdir *work,
                               ckpt_error *err)
{
    TRY(path_format(&save->hidden, err, "%s/.%s%s", save->folder.text, save->tag, suffix));
    ckpt_status status = os_make_dir(save->hidden.text, err);
    save->hidden_existed = status == CKPT_EXISTS;
    struct workplace workplace = workplace_of(save);
    if (save->hidden_existed) {
        struct os_info info;
        TRY(os_lstat(save->hidden.text, &info, err));
        if (info.kind != OS_FOLDER)
            return error_from_os(err, info.kind == OS_ABSENT ? ENOENT : EACCES, "%s",
                                 save->hidden.text);
        /* First, since this save may need the room. */
        workdir_reap(&workplace, &save->io);
    } else {
        TRY(status);
    }
    status = workdir_open(work, &workplace, err);
    if (status != CKPT_OK)
        (void)os_remove_empty_dir(save->hidden.text, NULL);
    return status;
}

static ckpt_status open_staging(struct save *save, struct workdir *work, ckpt_error *err)
{
    ckpt_status status = CKPT_NOT_FOUND;
    for (int i = 0; i < STAGING_ATTEMPTS && status == CKPT_NOT_FOUND; i++)
        status = try_staging(save, "", work, err);
    if (status == CKPT_OK || !save->hidden_existed || err->os_error != EACCES)
        return status;

    /* What another user left under the shared name must not cost this one a save. */
    struct os_id id;
    TRY(os_random_id(&id, err));
    return try_staging(save, id.text, work, err);
}

static ckpt_status publish_in_turn(struct save *save, const char *staging,
                                   const struct file_records *files, ckpt_error *err)
{
    struct path lock_path;
    struct os_lock *lock;
    enum os_lock_result result;
    TRY(path_join(&lock_path, save->hidden.text, PUBLISH_LOCK, err));
    TRY(wait_for_lock(lock_path.text, &save->io, &lock, &result, err));
    struct publish_request request = {
        .to = &save->to,
        .dict = save->dict,
        .staging = staging,
        .files = files,
        .io = &save->io,
        .after_crash = save->hidden_existed,
        .left_shards = &save->left_shards,
    };
    ckpt_status status = publish_model(&request, err);
    (void)os_remove_file(lock_path.text, NULL);
    os_unlock(lock);
    return status;
}

/* `err` is not NULL. */
static ckpt_status stage_and_publish(struct save *save, ckpt_error *err)
{
    struct workdir work = {0};
    struct file_records files = {0};
    TRY(open_staging(save, &work, err));
    const char *stem = save->to.stem ? save->to.stem : "staged";
    ckpt_status status = writer_write(save->dict, work.path, stem, &save->io, &files, err);
    if (status == CKPT_OK)
        status = publish_in_turn(save, work.path, &files, err);
    file_records_clear(&files);
    workdir_close(&work);
    /* This fails while another save is at work in it, and that one removes it. */
    if (!save->left_shards)
        (void)os_remove_empty_dir(save->hidden.text, NULL);
    return status;
}

/* The Lightning plug-in has to use Lightning's ending. */
static void warn_if_misnamed(const struct save *save, const char *shown)
{
    const char *suffix = model_file_foreign_suffix(save->to.name);
    if (suffix && strcmp(suffix, ".ckpt") != 0)
        io_log(&save->io, CKPT_LOG_WARNING,
               "%s is saved in libckpt's format, which what reads %s files cannot open; end the "
               "name in %s",
               shown, suffix, save->to.suffix);
}

static ckpt_status save_locally(struct save *save, const char *path, ckpt_error *err)
{
    TRY(find_path(save, path, err));
    TRY(choose_form(save, err));
    TRY(name_destination(save, err));
    TRY(inspect_old(save, err));
    TRY(measure(save, err));

    ckpt_error failure = ERROR_INIT;
    ckpt_status status = stage_and_publish(save, &failure);
    if (status == CKPT_OK)
        return CKPT_OK;
    (void)error_copy(err, &failure);
    return error_prepend(err, status, "saving %s: ", save->path.text);
}

static ckpt_status save_to_store(struct save *save, const char *url, ckpt_error *err)
{
    struct outbox outbox = {0};
    ckpt_status status = outbox_open(&outbox, url, &save->io, err);
    if (status == CKPT_OK)
        status = save_locally(save, outbox.local.text, err);
    if (status == CKPT_OK)
        status = outbox_send_model(&outbox, err);
    outbox_close(&outbox);
    return status;
}

ckpt_status ckpt_dict_save(const ckpt_dict *dict, const char *path, const ckpt_options *options,
                           ckpt_error *err)
{
    REQUIRE(dict);
    REQUIRE_LOCATION(path);
    ckpt_options resolved;
    TRY(io_resolve(&resolved, options, err));
    struct save save = {.dict = dict, .io = io_start(&resolved)};
    TRY(path_is_url(path) ? save_to_store(&save, path, err) : save_locally(&save, path, err));
    warn_if_misnamed(&save, path_is_url(path) ? path : save.path.text);
    return CKPT_OK;
}
