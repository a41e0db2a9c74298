/*
 * file://, a store in a folder. A put writes a hidden file beside its object and renames that. A
 * conditional one holds a lock in the object's folder while it compares and renames.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/run/head.h"
#include "io/output.h"
#include "io/pipeline.h"
#include "io/walk.h"
#include "os/lock.h"
#include "os/process.h"
#include "store/builtin.h"

#define HIDDEN ".ckpt-put-"
#define LOCK_NAME HIDDEN "lock"

/* A remove takes away the folder that it empties, which a put may just have made. */
#define MAX_CREATES 8
#define PAUSE_FOR_LOCK 0.002

struct version {
    char text[96];
};

static const char *path_of(const ckpt_store_request *request)
{
    return request->url + strlen("file://");
}

/* Inodes are reused and clocks tick slowly, but a head starts with its own checksum. */
static ckpt_status version_of(const struct os_file *file, struct version *version, ckpt_error *err)
{
    char start[64];
    size_t length = min_u64(sizeof start, file->size);
    TRY(os_read(file, start, length, 0, err));
    const struct os_identity *identity = &file->identity;
    snprintf(version->text, sizeof version->text, "%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx32,
             identity->inode, identity->size,
             (uint64_t)identity->modified_s * 1000000000 + (uint64_t)identity->modified_ns,
             crc32_update(0, start, length));
    return CKPT_OK;
}

static ckpt_status read_range(const struct os_file *file, const ckpt_store_request *request,
                              ckpt_error *err)
{
    struct version version;
    uint64_t length = min_u64(request->length, file->size - min_u64(file->size, request->offset));
    TRY(version_of(file, &version, err));
    TRY(os_read(file, request->buffer, length, request->offset, err));
    ckpt_object object = {sizeof object, CKPT_OBJECT_FILE, .version = version.text,
                          .bytes = file->size};
    return request->each(request->context, &object, err);
}

/* Its writer may have died before its last sync, and its reader may delete on its word. */
static ckpt_status sync_if_head(const char *path, ckpt_error *err)
{
    struct path folder;
    if (strcmp(path_name(path), HEAD_NAME) != 0)
        return CKPT_OK;
    TRY(path_parent(&folder, path, err));
    ckpt_status status = os_sync_dir(folder.text, err);
    return status != CKPT_OK && err->os_error == EROFS ? CKPT_OK : status;
}

static ckpt_status get(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    struct os_file file;
    ckpt_status status = os_open(&file, path_of(request), err);
    if (status != CKPT_OK)
        return err->os_error == EISDIR ? error_reclassify(err, CKPT_NOT_FOUND) : status;
    status = read_range(&file, request, err);
    os_close(&file);
    return status == CKPT_OK ? sync_if_head(path_of(request), err) : status;
}

static ckpt_status fill(struct output *output, const ckpt_store_request *request, ckpt_error *err)
{
    TRY(output_reserve(output, request->length, err));
    char *buffer =
        mem_aligned(OS_BLOCK, round_up(min_u64(request->length, PIPELINE_CHUNK) + 1, OS_BLOCK));
    ckpt_status status = buffer ? CKPT_OK : error_no_memory(err);
    for (uint64_t done = 0; status == CKPT_OK && done < request->length; done += PIPELINE_CHUNK) {
        size_t length = min_u64(request->length - done, PIPELINE_CHUNK);
        status = request->source(request->context, done, buffer, length, err);
        if (status == CKPT_OK)
            status = output_write_chunk(output, buffer, length, done, err);
    }
    mem_free(buffer);
    return status;
}

static ckpt_status stage(const char *staged, const char *folder, const ckpt_store_request *request,
                         ckpt_error *err)
{
    struct io io = {.options.io_mode = CKPT_IO_AUTO};
    struct output output;
    ckpt_status status = CKPT_NOT_FOUND;
    for (int i = 0; i < MAX_CREATES && status == CKPT_NOT_FOUND; i++) {
        status = os_make_dirs(folder, false, err);
        if (status == CKPT_OK)
            status = output_create(&output, staged, &io, err);
    }
    TRY(status);
    return output_finish(&output, fill(&output, request, err), err);
}

static ckpt_status check_condition(const ckpt_store_request *request, ckpt_error *err)
{
    struct os_file file;
    struct version version = {""};
    ckpt_status status = os_open(&file, path_of(request), err);
    if (status == CKPT_OK)
        status = version_of(&file, &version, err);
    os_close(&file);
    if (status != CKPT_NOT_FOUND)
        TRY(status);
    if (strcmp(version.text, request->version ? request->version : "") != 0)
        return error_set(err, CKPT_MISMATCH, "%s has been written meanwhile", request->url);
    return CKPT_OK;
}

static ckpt_status take_lock(const char *path, const ckpt_store_request *request,
                             struct os_lock **lock, ckpt_error *err)
{
    enum os_lock_result result;
    TRY(os_lock_try(path, lock, &result, err));
    while (!*lock) {
        if (request->stop(request->context))
            return error_set(err, CKPT_CANCELLED, "cancelled while waiting for %s", path);
        os_sleep(PAUSE_FOR_LOCK);
        TRY(os_lock_try(path, lock, &result, err));
    }
    if (result == OS_LOCK_LOCAL)
        return error_set(err, CKPT_INVALID, "%s is on a filesystem without locks", request->url);
    return CKPT_OK;
}

static ckpt_status rename_if(const char *staged, const char *folder,
                             const ckpt_store_request *request, ckpt_error *err)
{
    struct path path;
    struct os_lock *lock = NULL;
    TRY(path_join(&path, folder, LOCK_NAME, err));
    ckpt_status status = take_lock(path.text, request, &lock, err);
    if (status == CKPT_OK)
        status = check_condition(request, err);
    if (status == CKPT_OK)
        status = os_rename(staged, path_of(request), err);
    os_unlock(lock);
    return status;
}

static ckpt_status put(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    struct path folder, staged;
    struct os_id id;
    TRY(path_parent(&folder, path_of(request), err));
    TRY(os_random_id(&id, err));
    TRY(path_format(&staged, err, "%s/" HIDDEN "%s", folder.text, id.text));
    TRY(stage(staged.text, folder.text, request, err));
    /* Whoever made the folders may have died before it synced them. */
    ckpt_status status = os_sync_parents(folder.text, err);
    if (status == CKPT_OK)
        status = request->version || request->flags & CKPT_STORE_IF_ABSENT
                     ? rename_if(staged.text, folder.text, request, err)
                     : os_rename(staged.text, path_of(request), err);
    if (status != CKPT_OK)
        os_remove_file(staged.text, NULL);
    return status == CKPT_OK ? os_sync_dir(folder.text, err) : status;
}

static ckpt_status report(const ckpt_store_request *request, const char *name,
                          const struct os_info *info, ckpt_error *err)
{
    const char *own_name = path_name(name);
    bool unfinished = text_starts_with(own_name, HIDDEN);
    if (unfinished != !!(request->flags & CKPT_STORE_UNFINISHED) ||
        strcmp(own_name, LOCK_NAME) == 0)
        return CKPT_OK;
    ckpt_object object = {.size = sizeof object,
                          .kind = info->kind == OS_FILE ? CKPT_OBJECT_FILE : CKPT_OBJECT_FOLDER,
                          .name = name,
                          .version = unfinished ? own_name : NULL,
                          .bytes = info->kind == OS_FILE ? info->size : 0,
                          .time = (double)info->modified_ns / 1e9};
    return request->each(request->context, &object, err);
}

static ckpt_status list_below(const ckpt_store_request *request, const char *folder, int depth,
                              ckpt_error *err);

/* `path` is the request's, and then `name`. A deep listing follows no link to a folder. */
static ckpt_status list_one(const ckpt_store_request *request, const char *path, int depth,
                            ckpt_error *err)
{
    bool deep = request->flags & (CKPT_STORE_RECURSIVE | CKPT_STORE_UNFINISHED);
    struct os_info info;
    TRY(os_lstat(path, &info, err));
    if (deep && info.kind == OS_FOLDER)
        return list_below(request, path, depth + 1, err);
    if (info.kind == OS_SYMLINK)
        TRY(os_stat(path, &info, err));
    if (info.kind != OS_FILE && (deep || info.kind != OS_FOLDER))
        return CKPT_OK;
    return report(request, path + strlen(path_of(request)) + 1, &info, err);
}

static ckpt_status list_below(const ckpt_store_request *request, const char *folder, int depth,
                              ckpt_error *err)
{
    if (depth > 2 * WALK_MAX_DEPTH)
        return error_set(err, CKPT_LIMIT, "%s is nested too deep", folder);
    struct strings names = {0};
    ckpt_status status = os_list(folder, &names, err);
    if (status == CKPT_NOT_FOUND) {
        strings_clear(&names);
        return CKPT_OK;
    }
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        char *path = mem_format("%s/%s", folder, names.at[i]);
        status = path ? list_one(request, path, depth, err) : error_no_memory(err);
        mem_free(path);
    }
    strings_clear(&names);
    return status;
}

static ckpt_status list(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    return list_below(request, path_of(request), 0, err);
}

static bool is_in_checkpoint(const char *folder)
{
    for (const char *at = folder; (at = strstr(at, "/checkpoint-"));) {
        at += strlen("/checkpoint-");
        size_t digits = strspn(at, "0123456789");
        if (digits && (at[digits] == '/' || !at[digits]))
            return true;
    }
    return false;
}

static ckpt_status remove_object(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    struct path folder;
    TRY(path_parent(&folder, path_of(request), err));
    TRY(os_remove_file(path_of(request), err));
    ckpt_status status = os_sync_dir(folder.text, err);
    /* A checkpoint's folders go with their last object. Those above it are the user's. */
    while (is_in_checkpoint(folder.text) && os_remove_empty_dir(folder.text, NULL) == CKPT_OK)
        TRY(path_parent(&folder, folder.text, err));
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}

const ckpt_store folder_store = {sizeof folder_store, .put = put, .get = get, .list = list,
                                 .remove = remove_object};
