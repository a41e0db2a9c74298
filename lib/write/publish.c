/*
 * Moving a staged model into place.
 *
 * New shards cannot simply replace old ones of the same names: a crash would leave a mixture. They
 * are first linked under interim names, and an index of those commits the save. The usual names are
 * then free to be replaced, and a second index switches back to them.
 */
#include "write/publish.h"

#include <stdio.h>
#include <string.h>

#include "format/safetensors/index.h"
#include "io/output.h"
#include "io/plain.h"
#include "os/folder.h"
#include "os/process.h"
#include "write/writer.h"

#define INTERIM_INDEX "interim-index"
#define INTERIM_ID_DIGITS 12

/* The destination's tag, a dash and a random part. */
struct interim_stem {
    char text[64];
};

static size_t shard_count(const struct publish_request *request)
{
    return request->files->count - 1;
}

static ckpt_status shard_path(struct path *path, const struct publish_request *request,
                              const char *stem, size_t shard, ckpt_error *err)
{
    struct path name;
    TRY(index_shard_name(&name, stem, request->to->suffix, shard + 1, shard_count(request), err));
    return path_join(path, request->to->folder, name.text, err);
}

static ckpt_status move_in(const struct publish_request *request, const char *staged_name,
                           const char *name, ckpt_error *err)
{
    struct path from;
    struct path to;
    TRY(path_join(&from, request->staging, staged_name, err));
    TRY(path_join(&to, request->to->folder, name, err));
    return os_rename(from.text, to.text, err);
}

static ckpt_status move_shards_in(const struct publish_request *request, ckpt_error *err)
{
    for (size_t i = 0; i < shard_count(request); i++)
        TRY(move_in(request, request->files->at[i].name, request->files->at[i].name, err));
    return CKPT_OK;
}

/* The shards' names reach the disk before the index that needs them. */
static ckpt_status move_index_in(const struct publish_request *request, const char *staged_name,
                                 ckpt_error *err)
{
    TRY(output_sync_folder(request->to->folder, request->io, err));
    return move_in(request, staged_name, path_name(request->to->index), err);
}

static bool is_interim_shard(const char *name, const char *tag)
{
    struct interim_stem stem;
    int length = (int)strlen(tag) + 1 + INTERIM_ID_DIGITS;
    snprintf(stem.text, sizeof stem.text, "%.*s", length, name);
    return text_starts_with(name, tag) && index_is_shard_name(name, stem.text);
}

static bool is_stale(const struct publish_request *request, const struct model_names *form,
                     const char *name)
{
    if (!text_ends_with(name, form->suffix))
        return false;
    if (!index_is_shard_name(name, form->stem))
        return is_interim_shard(name, form->tag);
    for (size_t i = 0; i < shard_count(request); i++)
        if (strcmp(name, request->files->at[i].name) == 0)
            return false;
    return true;
}

static ckpt_status remove_stale_shards(const struct publish_request *request,
                                       const struct model_names *form, ckpt_error *err)
{
    struct strings names = {0};
    struct path path;
    bool removed = request->after_crash;
    ckpt_status status = os_list(request->to->folder, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        if (!is_stale(request, form, names.at[i]))
            continue;
        status = path_join(&path, request->to->folder, names.at[i], err);
        if (status == CKPT_OK)
            status = os_remove_file(path.text, err);
        removed = true;
    }
    strings_clear(&names);
    /* A shard must not outlast the staging folder, which is the next save's sign to look for it. */
    return status == CKPT_OK && removed ? output_sync_folder(request->to->folder, request->io, err)
                                        : status;
}

static void warn_of_leftovers(const struct publish_request *request, const ckpt_error *failure)
{
    *request->left_shards = true;
    io_log(request->io, CKPT_LOG_WARNING, "%s/%s is saved, but files of an earlier form remain: %s",
           request->to->folder, request->to->name, failure->message);
}

/*
 * Listing a large folder is slow, so it is done only if an index or a crash suggests that there are
 * shards.
 */
static ckpt_status remove_sharded_form(const struct publish_request *request, ckpt_error *err)
{
    struct os_info index;
    TRY(os_lstat(request->to->index, &index, err));
    if (index.kind == OS_ABSENT && !request->after_crash)
        return CKPT_OK;
    TRY(os_remove_file(request->to->index, err));
    return remove_stale_shards(request, request->to, err);
}

static ckpt_status publish_single(const struct publish_request *request, ckpt_error *err)
{
    TRY(move_in(request, request->files->at[0].name, request->to->name, err));
    TRY(output_sync_published(request->to->folder, request->io, err));
    ckpt_error failure = ERROR_INIT;
    if (request->to->index && remove_sharded_form(request, &failure) != CKPT_OK)
        warn_of_leftovers(request, &failure);
    return CKPT_OK;
}

static ckpt_status any_shard_name_taken(const struct publish_request *request, bool *taken,
                                        ckpt_error *err)
{
    *taken = false;
    for (size_t i = 0; i < shard_count(request) && !*taken; i++) {
        struct path path;
        struct os_info info;
        TRY(path_join(&path, request->to->folder, request->files->at[i].name, err));
        TRY(os_lstat(path.text, &info, err));
        *taken = info.kind != OS_ABSENT;
    }
    return CKPT_OK;
}

/* All that needs room on the disk is done here, before the commit. */
static ckpt_status place_interim_shards(const struct publish_request *request, const char *stem,
                                        ckpt_error *err)
{
    struct path from;
    struct path to;
    struct io unwatched = *request->io; /* the progress has reached its end */
    unwatched.options.progress = NULL;
    for (size_t i = 0; i < shard_count(request); i++) {
        bool linked;
        TRY(path_join(&from, request->staging, request->files->at[i].name, err));
        TRY(shard_path(&to, request, stem, i, err));
        TRY(os_link(from.text, to.text, &linked, err));
        if (!linked)
            TRY(plain_copy(from.text, to.text, &unwatched, NULL, err));
    }
    TRY(path_join(&to, request->staging, INTERIM_INDEX, err));
    return writer_write_index(request->dict, request->files->at, stem, to.text, request->io, NULL,
                              err);
}

/* A single file hides an index, so where there is one, its removal is the commit. */
static ckpt_status commit_index(const struct publish_request *request, const char *staged_name,
                                ckpt_error *err)
{
    struct path single;
    struct os_info info;
    TRY(path_join(&single, request->to->folder, request->to->name, err));
    TRY(os_lstat(single.text, &info, err));
    TRY(move_index_in(request, staged_name, err));
    if (info.kind == OS_ABSENT)
        return CKPT_OK;

    ckpt_status status = output_sync_folder(request->to->folder, request->io, err);
    if (status == CKPT_OK)
        status = os_remove_file(single.text, err);
    if (status != CKPT_OK)
        (void)os_remove_file(request->to->index, NULL);
    return status;
}

/* Commits the shards under the names of `stem`, which are all free, or takes them back. */
static ckpt_status commit_shards(const struct publish_request *request, const char *stem,
                                 bool interim, ckpt_error *err)
{
    const char *index = interim ? INTERIM_INDEX : path_name(request->to->index);
    ckpt_status status =
        interim ? place_interim_shards(request, stem, err) : move_shards_in(request, err);
    if (status == CKPT_OK)
        status = commit_index(request, index, err);
    if (status == CKPT_OK)
        return output_sync_published(request->to->folder, request->io, err);

    struct path path;
    for (size_t i = 0; i < shard_count(request); i++)
        if (shard_path(&path, request, stem, i, NULL) == CKPT_OK)
            (void)os_remove_file(path.text, NULL);
    return status;
}

static ckpt_status take_usual_names(const struct publish_request *request, ckpt_error *err)
{
    TRY(move_shards_in(request, err));
    TRY(move_index_in(request, path_name(request->to->index), err));
    return output_sync_folder(request->to->folder, request->io, err);
}

static ckpt_status publish_shards(const struct publish_request *request, ckpt_error *err)
{
    bool taken;
    struct interim_stem interim;
    TRY(any_shard_name_taken(request, &taken, err));
    if (taken) {
        struct os_id id;
        TRY(os_random_id(&id, err));
        snprintf(interim.text, sizeof interim.text, "%s-%.*s", request->to->tag, INTERIM_ID_DIGITS,
                 id.text);
    }
    TRY(commit_shards(request, taken ? interim.text : request->to->stem, taken, err));

    ckpt_error failure = ERROR_INIT;
    if ((taken && take_usual_names(request, &failure) != CKPT_OK) ||
        remove_stale_shards(request, request->to, &failure) != CKPT_OK)
        warn_of_leftovers(request, &failure);
    return CKPT_OK;
}

/* The index goes first, so that the removal of a single file never uncovers an older model. */
static ckpt_status remove_other_form(const struct publish_request *request, ckpt_error *err)
{
    const struct model_names *other_form = request->to->other_form;
    struct path index, single;
    struct os_info index_info, single_info;
    TRY(path_join(&index, request->to->folder, path_name(other_form->index), err));
    TRY(path_join(&single, request->to->folder, other_form->name, err));
    TRY(os_lstat(index.text, &index_info, err));
    TRY(os_lstat(single.text, &single_info, err));
    bool has_index = index_info.kind != OS_ABSENT, has_single = single_info.kind != OS_ABSENT;
    bool removed = has_index || has_single;
    if (has_index)
        TRY(os_remove_file(index.text, err));
    ckpt_status status = has_index && has_single
                             ? output_sync_folder(request->to->folder, request->io, err)
                             : CKPT_OK;
    if (status == CKPT_OK && has_single)
        status = os_remove_file(single.text, err);
    if (status == CKPT_OK && removed)
        status = output_sync_published(request->to->folder, request->io, err);
    if (status != CKPT_OK) {
        *request->left_shards |= has_index;
        return status;
    }
    ckpt_error failure = ERROR_INIT;
    if ((removed || request->after_crash) &&
        remove_stale_shards(request, other_form, &failure) != CKPT_OK)
        warn_of_leftovers(request, &failure);
    return CKPT_OK;
}

ckpt_status publish_model(const struct publish_request *request, ckpt_error *err)
{
    TRY(request->files->count == 1 ? publish_single(request, err) : publish_shards(request, err));
    if (!request->to->other_form)
        return CKPT_OK;
    /* In a folder a plain model hides a compressed one, so there its removal is the commit. */
    if (io_compresses(request->io))
        return remove_other_form(request, err);
    ckpt_error failure = ERROR_INIT;
    if (remove_other_form(request, &failure) != CKPT_OK)
        warn_of_leftovers(request, &failure);
    return CKPT_OK;
}
