/* Finding, checking and replacing the folder that an export goes to. */
#include "export/destination.h"

#include <string.h>

#include "base/alloc.h"
#include "checkpoint/foreign.h"
#include "checkpoint/identify.h"
#include "export/owner_files.h"
#include "format/json/json.h"
#include "io/output.h"
#include "io/plain.h"
#include "io/replace.h"
#include "io/wait.h"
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
ckpt_status destination_resolve(const char *given, struct path *folder, ckpt_error *err)
{
    struct path absolute;
    char *rest = NULL;
    TRY(os_absolute(&absolute, given, err));
    TRY(path_set(folder, "/", err));
    for (char *name = strtok_r(absolute.text, "/", &rest); name; name = strtok_r(NULL, "/", &rest))
        TRY(descend(folder, name, err));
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
    TRY(destination_resolve(given, folder, err));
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

ckpt_status destination_check_complete(const char *folder, const struct marker *marker,
                                       ckpt_error *err)
{
    for (size_t i = 0; i < marker->files.count; i++) {
        const struct file_record *file = &marker->files.at[i];
        struct path path;
        struct os_info info;
        TRY(path_join(&path, folder, file->name, err));
        TRY(os_stat(path.text, &info, err));
        if (info.kind == OS_ABSENT || (file->tensors && info.size != file->size))
            return error_set(err, CKPT_DAMAGED, "%s %s", path.text,
                             info.kind == OS_ABSENT ? "is missing"
                                                    : "has changed since it was exported");
    }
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
                         "%s/%s has changed since it was exported, and may be another model; move "
                         "it away, or export to another folder",
                         folder, file->name);
    return status;
}

static ckpt_status check_contents(const char *folder, const struct marker *marker,
                                  const struct io *io, ckpt_error *err)
{
    struct listing listing = {0};
    ckpt_status status = walk_list(&listing, folder, err);
    if (status == CKPT_OK)
        status = owner_files_check(folder, &listing, err);
    for (size_t i = 0; status == CKPT_OK && i < marker->files.count; i++) {
        struct file_record *file = &marker->files.at[i];
        if (file->tensors && strings_contain(&listing.files, file->name))
            status = check_unchanged(folder, file, io, err);
    }
    walk_clear(&listing);
    return status;
}

/* Without a marker any name is enough to refuse, and what is below could be a whole home folder. */
static ckpt_status check_marked(const char *folder, ckpt_error *err)
{
    struct path path;
    struct os_info marker;
    TRY(path_join(&path, folder, MARKER_NAME, err));
    TRY(os_lstat(path.text, &marker, err));
    if (marker.kind == OS_FILE)
        return CKPT_OK;
    struct strings names = {0};
    ckpt_status status = os_list(folder, &names, err);
    /* A caller without the lock may see an export arrive. */
    bool arrived = marker.kind == OS_ABSENT && strings_contain(&names, MARKER_NAME);
    if (status == CKPT_OK && names.count && !arrived)
        status = error_set(err, CKPT_EXISTS, "%s/%s is not from an earlier export" EXPORT_ELSEWHERE,
                           folder, names.at[0]);
    strings_clear(&names);
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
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

ckpt_status destination_check_kind(const char *folder, ckpt_error *err)
{
    struct os_info info;
    TRY(os_lstat(folder, &info, err));
    if (info.kind != OS_FOLDER)
        return CKPT_OK;
    TRY(check_marked(folder, err));
    return check_movable(folder, &info, err);
}

/* The caller clears `marker`, also on failure. */
static ckpt_status read_and_check(const char *folder, struct marker *marker, const struct io *io,
                                  ckpt_error *err)
{
    TRY(destination_check_kind(folder, err));
    TRY(destination_read_marker(folder, marker, err));
    return marker->json ? check_contents(folder, marker, io, err) : CKPT_OK;
}

ckpt_status destination_check(const char *folder, const struct io *io, ckpt_error *err)
{
    struct marker marker = {0};
    ckpt_status status = read_and_check(folder, &marker, io, err);
    marker_clear(&marker);
    return status;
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

/* One turn at the destination's lock. */
struct turn {
    struct destination *destination;
    const struct manifest *rescored; /* optional: only the marker changes, to have these scores */
    struct marker earlier;
    struct owner_files owner_files;
    ckpt_error late; /* of carry_late_files */
};

/* The old folder, now under the work folder's name, may have been written to since it was read. */
static void carry_late_files(struct turn *turn, const struct io *io)
{
    struct destination *destination = turn->destination;
    const char *folder = destination->path.text;
    turn->owner_files.carried = false;
    turn->late = ERROR_INIT;
    struct os_info old;
    if (os_lstat(destination->work.path, &old, NULL) == CKPT_OK && old.kind == OS_ABSENT)
        return; /* it could not be renamed, and was deleted in place */
    ckpt_status status = owner_files_carry(&turn->owner_files, destination->work.path,
                                           &turn->earlier.files, folder, io, &turn->late);
    if (status == CKPT_OK && turn->owner_files.carried)
        status = output_sync_folder(folder, io, &turn->late);
    turn->late.status = status;
}

static ckpt_status swap_in(struct turn *turn, const struct io *io, ckpt_error *err)
{
    struct destination *destination = turn->destination;
    const char *folder = destination->path.text;
    struct os_info info;
    TRY(os_lstat(folder, &info, err));
    if (turn->earlier.json)
        TRY(owner_files_carry(&turn->owner_files, folder, &turn->earlier.files,
                              destination->work.path, io, err));
    TRY(keep_mode(destination, 0, err));
    TRY(replace_publish(&destination->workplace, &destination->work, path_name(folder),
                        info.kind == OS_FOLDER, io, err));
    if (turn->earlier.json)
        carry_late_files(turn, io);
    return CKPT_OK;
}

static ckpt_status rewrite_marker(struct turn *turn, const struct io *io, ckpt_error *err)
{
    struct path path;
    char *text;
    TRY(path_join(&path, turn->destination->path.text, MARKER_NAME, err));
    TRY(marker_set_scores(&turn->earlier, manifest_metrics_to_json(turn->rescored), err));
    TRY(json_to_text(turn->earlier.json, JSON_INDENT(2), &text, err));
    ckpt_status status =
        plain_replace(path.text, turn->destination->work.path, text, strlen(text), io, err);
    mem_free(text);
    return status;
}

static ckpt_status check_and_publish(struct turn *turn, const struct io *io, ckpt_error *err)
{
    const struct destination *destination = turn->destination;
    const char *folder = destination->path.text;
    TRY(replace_finish(&destination->workplace, err));
    TRY(read_and_check(folder, &turn->earlier, io, err));
    if (destination->replaces && strcmp(destination->replaces, marker_id(&turn->earlier)) != 0)
        return error_set(err, CKPT_MISMATCH, "%s has just been replaced by another export", folder);
    if (!destination->work.path)
        return CKPT_OK;
    return turn->rescored ? rewrite_marker(turn, io, err) : swap_in(turn, io, err);
}

static ckpt_status take_turn(struct turn *turn, const struct io *io, ckpt_error *err)
{
    struct path lock_path;
    struct os_lock *lock;
    enum os_lock_result result;
    TRY(workplace_path(&lock_path, &turn->destination->workplace, "lock", "", err));
    TRY(wait_for_lock(lock_path.text, io, &lock, &result, err));
    turn->owner_files.shown = turn->destination->path.text;
    ckpt_status status = check_and_publish(turn, io, err);
    (void)os_remove_file(lock_path.text, NULL);
    os_unlock(lock);

    const struct strings *warnings = &turn->owner_files.warnings;
    for (size_t i = 0; (status == CKPT_OK || status == CKPT_NOT_DURABLE) && i < warnings->count;
         i++)
        io_log(io, CKPT_LOG_WARNING, "%s", warnings->at[i]);
    if (turn->late.status != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING,
               "%s; a file that was put in %s just as it was replaced may be missing",
               turn->late.message, turn->destination->path.text);
    owner_files_clear(&turn->owner_files);
    marker_clear(&turn->earlier);
    return status;
}

/* Before there is a folder to publish, this only checks. */
ckpt_status destination_publish(struct destination *destination, const struct io *io,
                                ckpt_error *err)
{
    return take_turn(&(struct turn){.destination = destination}, io, err);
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
    if (!stand_in.unfinished)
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

ckpt_status destination_rescore(const char *path, const struct manifest *source,
                                const struct io *io, ckpt_error *err)
{
    struct destination destination = {.replaces = source->id};
    ckpt_status status = destination_open(&destination, path, io, err);
    if (status == CKPT_OK)
        status =
            take_turn(&(struct turn){.destination = &destination, .rescored = source}, io, err);
    destination_close(&destination);
    return status;
}

void destination_close(struct destination *destination)
{
    workdir_close(&destination->work);
}
