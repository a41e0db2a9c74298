/* Finding, checking and replacing the folder that an export goes to. */
#include "export/destination.h"

#include <string.h>

#include "base/alloc.h"
#include "checkpoint/foreign.h"
#include "checkpoint/identify.h"
#include "format/json/json.h"
#include "io/plain.h"
#include "io/replace.h"
#include "io/walk.h"
#include "os/file.h"
#include "os/folder.h"
#include "read/reader.h"

/* A symlink leads nowhere while its folder is between the two renames of an export. */
static ckpt_status follow_to_pending(struct path *path, ckpt_error *err)
{
    struct stand_in stand_in;
    struct path parent;
    TRY(replace_find_stand_in(path->text, &stand_in, err));
    if (!stand_in.found)
        return error_set(err, CKPT_EXISTS, "%s exists and is not a folder" EXPORT_ELSEWHERE,
                         path->text);
    TRY(path_parent(&parent, stand_in.absent.text, err));
    TRY(os_resolve(&parent, parent.text, err));
    return path_format(path, err, "%s/%s", parent.text[1] ? parent.text : "",
                       path_name(stand_in.absent.text));
}

/* Takes one step down from `path`, which has no symlink in it and need not exist. */
static ckpt_status descend(struct path *path, const char *name, ckpt_error *err)
{
    if (strcmp(name, ".") == 0)
        return CKPT_OK;
    struct path from = *path;
    if (strcmp(name, "..") == 0)
        return path_parent(path, from.text, err);

    struct os_info info;
    TRY(path_format(path, err, "%s/%s", from.text[1] ? from.text : "", name));
    TRY(os_lstat(path->text, &info, err));
    if (info.kind == OS_ABSENT || info.kind == OS_FOLDER)
        return CKPT_OK;
    TRY(os_stat(path->text, &info, err));
    return info.kind == OS_FOLDER ? os_resolve(path, path->text, err)
                                  : follow_to_pending(path, err);
}

/* A symlink stays, and the folder that it names is what gets replaced. */
static ckpt_status locate(struct path *path, const char *given, ckpt_error *err)
{
    struct path absolute;
    char *rest = NULL;
    TRY(os_absolute(&absolute, given, err));
    TRY(path_set(path, "/", err));
    for (char *name = strtok_r(absolute.text, "/", &rest); name; name = strtok_r(NULL, "/", &rest))
        TRY(descend(path, name, err));
    return CKPT_OK;
}

/* Whether `folder` is a checkpoint, would be taken for one, or is a run's private folder. */
static ckpt_status is_reserved(const char *folder, const char *parent, bool *reserved,
                               ckpt_error *err)
{
    struct path hidden;
    struct os_info info = {.kind = OS_ABSENT};
    TRY(path_join(&hidden, parent, RUN_PRIVATE, err));
    bool by_trainer = false, in_run = false;
    if (checkpoint_step_of(path_name(folder)) >= 0) {
        TRY(os_stat(hidden.text, &info, err));
        TRY(foreign_is_trainer_checkpoint(folder, &by_trainer, err));
        TRY(identify_has_checkpoint(parent, &in_run, err));
    }

    struct manifest manifest = {0};
    ckpt_status status = checkpoint_read_manifest(folder, &manifest, err);
    manifest_clear(&manifest);
    *reserved = status == CKPT_OK || by_trainer || in_run || info.kind == OS_FOLDER ||
                strcmp(path_name(folder), RUN_PRIVATE) == 0;
    return status == CKPT_NO_MEMORY ? status : CKPT_OK;
}

static ckpt_status check_outside_runs(const struct path *path, ckpt_error *err)
{
    struct path parent;
    for (struct path folder = *path; folder.text[1]; folder = parent) {
        bool reserved;
        TRY(path_parent(&parent, folder.text, err));
        TRY(is_reserved(folder.text, parent.text, &reserved, err));
        if (reserved)
            return error_set(err, CKPT_INVALID,
                             "cannot write into %s, which is part of a run; choose another folder",
                             folder.text);
    }
    return CKPT_OK;
}

ckpt_status destination_check_file(const char *path, ckpt_error *err)
{
    struct path parent, located;
    struct os_info info;
    TRY(path_parent(&parent, path, err));
    TRY(os_stat(parent.text, &info, err));
    if (info.kind != OS_FOLDER)
        return CKPT_OK; /* the save reports that */
    TRY(os_resolve(&located, parent.text, err));
    return check_outside_runs(&located, err);
}

ckpt_status destination_locate(const char *given, struct path *folder, ckpt_error *err)
{
    TRY(locate(folder, given, err));
    if (!folder->text[1])
        return error_set(err, CKPT_INVALID, "cannot export to /; choose another folder");
    return check_outside_runs(folder, err);
}

ckpt_status destination_read_marker(const char *folder, struct marker *marker, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, MARKER_NAME, err));
    TRY(os_lstat(path.text, &info, err));
    if (info.kind != OS_FILE)
        return CKPT_OK;
    char *bytes;
    size_t length;
    TRY(os_read_whole(path.text, JSON_MAX_BYTES, &bytes, &length, err));
    ckpt_status status = marker_parse(bytes, length, path.text, marker, err);
    mem_free(bytes);
    if (status == CKPT_DAMAGED)
        return error_append(err, CKPT_EXISTS,
                            "; its folder cannot be replaced safely" EXPORT_ELSEWHERE);
    return status;
}

static ckpt_status verify_file(const char *folder, struct file_record *file, struct io *io,
                               bool every_tensor, ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, file->name, err));
    if (!file->tensors) {
        io_expect(io, file->size);
        return plain_verify(path.text, file, io, err);
    }
    ckpt_reader *reader;
    TRY(reader_open_recorded(folder, &(struct file_records){.at = file, .count = 1}, &io->options,
                             &reader, err));
    io_expect(io, reader_bytes(reader));
    ckpt_status status = every_tensor ? reader_verify(reader, io, err) : CKPT_OK;
    ckpt_reader_free(reader);
    return status;
}

ckpt_status destination_verify(const char *folder, const struct marker *marker, struct io *io,
                               ckpt_error *err)
{
    for (size_t i = 0; i < marker->files.count; i++)
        TRY(verify_file(folder, &marker->files.at[i], io, true, err));
    return CKPT_OK;
}

/* `end` is what follows each name in `listed`: a slash for folders, and a NUL for files. */
static const char *first_unlisted(const struct strings *names, const struct file_records *listed,
                                  char end)
{
    for (size_t i = 0; i < names->count; i++) {
        size_t length = strlen(names->at[i]);
        bool found = false;
        for (size_t l = 0; !found && l < listed->count; l++)
            found = strncmp(listed->at[l].name, names->at[i], length) == 0 &&
                    listed->at[l].name[length] == end;
        if (!found)
            return names->at[i];
    }
    return NULL;
}

static ckpt_status check_listed(const char *folder, const struct listing *listing,
                                const struct file_records *listed, ckpt_error *err)
{
    const char *unlisted = first_unlisted(&listing->files, listed, '\0');
    if (!unlisted)
        unlisted = first_unlisted(&listing->folders, listed, '/');
    if (!unlisted && listing->others.count)
        unlisted = listing->others.at[0];
    if (unlisted)
        return error_set(err, CKPT_EXISTS, "%s/%s is not from an earlier export" EXPORT_ELSEWHERE,
                         folder, unlisted);
    return CKPT_OK;
}

/* Of a tensor file only the size and header are compared, which any new save of it changes. */
static ckpt_status check_unchanged(const char *folder, struct file_record *file,
                                   const struct io *io, ckpt_error *err)
{
    struct io quiet = io_start(&io->options);
    quiet.options.progress = NULL;
    ckpt_status status = verify_file(folder, file, &quiet, false, err);
    if (status == CKPT_DAMAGED)
        return error_set(err, CKPT_EXISTS,
                         "%s/%s has changed since it was exported" EXPORT_ELSEWHERE, folder,
                         file->name);
    return status;
}

static ckpt_status check_contents(const char *folder, const struct io *io, ckpt_error *err)
{
    struct marker marker = {0};
    struct file_records *listed = &marker.files;
    struct listing listing = {0};
    ckpt_status status = destination_read_marker(folder, &marker, err);
    if (status == CKPT_OK && marker.json)
        status = file_records_add(listed, &(struct file_record){.name = MARKER_NAME}, err);
    /* Without a marker any name is enough to refuse, and what is below could be a whole home
     * folder. */
    if (status == CKPT_OK)
        status =
            marker.json ? walk_list(&listing, folder, err) : os_list(folder, &listing.others, err);
    if (status == CKPT_OK)
        status = check_listed(folder, &listing, listed, err);
    for (size_t i = 0; status == CKPT_OK && i < listed->count; i++) {
        const char *name = listed->at[i].name;
        if (strcmp(name, MARKER_NAME) != 0 && strings_contain(&listing.files, name))
            status = check_unchanged(folder, &listed->at[i], io, err);
    }
    walk_clear(&listing);
    marker_clear(&marker);
    return status;
}

/* A mount point cannot be renamed, and whoever is in the current folder would be left in none. */
static ckpt_status check_movable(const char *folder, const struct os_info *info, ckpt_error *err)
{
    struct path above;
    struct os_info parent, current;
    TRY(path_parent(&above, folder, err));
    TRY(os_stat(above.text, &parent, err));
    bool is_current = os_stat(".", &current, NULL) == CKPT_OK && os_is_same_file(info, &current);
    if (is_current || parent.device != info->device)
        return error_set(err, CKPT_INVALID,
                         "an export replaces its whole folder, and %s is %s; export to a folder "
                         "inside it",
                         folder, is_current ? "the current one" : "a mount point");
    return CKPT_OK;
}

ckpt_status destination_check(const char *folder, const struct io *io, ckpt_error *err)
{
    struct os_info info;
    TRY(os_lstat(folder, &info, err));
    if (info.kind != OS_FOLDER)
        return CKPT_OK;
    TRY(check_contents(folder, io, err));
    return check_movable(folder, &info, err);
}

/* Gives the new folder the mode of the one that it will replace, and the bits `also`. */
static ckpt_status keep_mode(const struct destination *destination, unsigned also, ckpt_error *err)
{
    struct os_info old;
    TRY(os_lstat(destination->path.text, &old, err));
    if (old.kind != OS_FOLDER)
        return CKPT_OK;
    return os_set_dir_mode(destination->work.path, old.mode | also, err);
}

static ckpt_status check_and_publish(struct destination *destination, const struct io *io,
                                     ckpt_error *err)
{
    struct os_info info;
    TRY(replace_finish(&destination->workplace, err));
    TRY(os_lstat(destination->path.text, &info, err));
    TRY(destination_check(destination->path.text, io, err));
    if (!destination->work.path)
        return CKPT_OK;
    TRY(keep_mode(destination, 0, err));
    return replace_publish(&destination->workplace, &destination->work,
                           path_name(destination->path.text), info.kind == OS_FOLDER, io, err);
}

/* Before there is a folder to publish, this only checks. */
ckpt_status destination_publish(struct destination *destination, const struct io *io,
                                ckpt_error *err)
{
    struct path lock_path;
    struct os_lock *lock;
    enum os_lock_result result;
    TRY(workplace_path(&lock_path, &destination->workplace, "lock", "", err));
    TRY(os_lock_wait(lock_path.text, &lock, &result, err));
    ckpt_status status = check_and_publish(destination, io, err);
    (void)os_remove_file(lock_path.text, NULL);
    os_unlock(lock);
    return status;
}

static ckpt_status set_paths(struct destination *destination, const char *path, ckpt_error *err)
{
    TRY(destination_locate(path, &destination->path, err));
    TRY(path_parent(&destination->parent, destination->path.text, err));
    TRY(replace_prefix_beside(&destination->prefix, destination->path.text, err));
    destination->workplace = (struct workplace){destination->parent.text, destination->prefix.text};
    return CKPT_OK;
}

ckpt_status destination_finish(const char *path, const struct io *io, ckpt_error *err)
{
    struct stand_in stand_in;
    TRY(replace_find_stand_in(path, &stand_in, err));
    if (!stand_in.found)
        return CKPT_OK;
    struct destination destination = {0};
    TRY(set_paths(&destination, path, err));
    TRY(destination_publish(&destination, io, err));
    workdir_reap(&destination.workplace, io);
    return CKPT_OK;
}

ckpt_status destination_sync(const char *path, const struct io *io, ckpt_error *err)
{
    struct destination destination = {0};
    TRY(set_paths(&destination, path, err));
    TRY(walk_sync(destination.path.text, err));
    TRY(os_sync_parents(destination.path.text, err));
    workdir_reap(&destination.workplace, io);

    struct path lock_path;
    struct os_lock *lock;
    enum os_lock_result result;
    TRY(workplace_path(&lock_path, &destination.workplace, "lock", "", err));
    /* Trying a lock creates it, and with no debris to clear nothing may be written. */
    struct os_info left;
    TRY(os_lstat(lock_path.text, &left, err));
    if (left.kind == OS_ABSENT)
        return CKPT_OK;
    /* The export may be where we cannot write, and then we have left nothing. */
    if (os_lock_try(lock_path.text, &lock, &result, NULL) == CKPT_OK && lock)
        (void)os_remove_file(lock_path.text, NULL);
    os_unlock(lock);
    return CKPT_OK;
}

ckpt_status destination_open(struct destination *destination, const char *path, const struct io *io,
                             ckpt_error *err)
{
    TRY(set_paths(destination, path, err));
    TRY(os_make_dirs(destination->parent.text, false, err));
    if (io_is_durable(io))
        TRY(os_sync_parents(destination->parent.text, err));
    TRY(destination_publish(destination, io, err));
    /* First, since what a killed export left may be the very space that this one needs. */
    workdir_reap(&destination->workplace, io);
    TRY(workdir_open(&destination->work, &destination->workplace, err));
    return keep_mode(destination, 0700, err); /* as private as the old one, but writable */
}

void destination_close(struct destination *destination)
{
    workdir_close(&destination->work);
}
