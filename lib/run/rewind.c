/* Saving a step below the newest, so that a crash leaves the old history or the new one. */
#include "run/rewind.h"

#include <inttypes.h>
#include <string.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/identify.h"
#include "os/folder.h"
#include "os/process.h"

#define REWIND "rewind-"

enum { ID_AT = sizeof REWIND - 1, ID_DIGITS = sizeof(struct os_id) - 1 };

struct rewind {
    const struct run_lock *lock;
    int64_t step;
    struct os_id id;
    struct path hidden; /* the run's private folder */
    struct path intent;
    struct path target;
};

int64_t rewind_step_of(const char *name)
{
    if (!text_starts_with(name, REWIND) || strspn(name + ID_AT, "0123456789abcdef") != ID_DIGITS ||
        name[ID_AT + ID_DIGITS] != '-')
        return -1;
    return checkpoint_step_of(name + ID_AT + ID_DIGITS + 1);
}

static ckpt_status describe(struct rewind *rewind, const struct run_lock *lock, const char *id,
                            int64_t step, ckpt_error *err)
{
    const char *root = lock->workplace.folder;
    *rewind = (struct rewind){.lock = lock, .step = step};
    memcpy(rewind->id.text, id, ID_DIGITS);
    TRY(path_join(&rewind->hidden, root, RUN_PRIVATE, err));
    TRY(path_format(&rewind->target, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, root, step));
    return path_format(&rewind->intent, err, "%s/" REPLACE_PENDING REWIND "%s-%s",
                       rewind->hidden.text, rewind->id.text, path_name(rewind->target.text));
}

/* Both folders: an intent that came back after a power cut would hide the saves made since. */
static ckpt_status sync_outcome(const struct rewind *rewind, ckpt_error *err)
{
    TRY(os_sync_dir(rewind->lock->workplace.folder, err));
    return os_sync_dir(rewind->hidden.text, err);
}

/* `displaced` says that the old folder of the step has taken the work folder's name. */
static ckpt_status move_into_place(const struct rewind *rewind, const struct workdir *work,
                                   bool replacing, struct aside *later, bool *displaced,
                                   ckpt_error *err)
{
    TRY(os_sync_dir(rewind->hidden.text, err));
    TRY(aside_move_as(later, rewind->lock, ASIDE_REWOUND, rewind->id.text, err));
    if (replacing)
        TRY(replace_move_out(&rewind->lock->workplace, path_name(rewind->target.text), work->path,
                             err));
    *displaced = replacing;
    return os_rename_new(rewind->intent.text, rewind->target.text, err);
}

/* The intent goes only once the old history is durably back. False if it has to stay. */
static bool roll_back(const struct rewind *rewind, struct workdir *work, const struct aside *later,
                      bool displaced)
{
    if (displaced && (os_rename_new(work->path, rewind->target.text, NULL) != CKPT_OK ||
                      os_sync_dir(rewind->lock->workplace.folder, NULL) != CKPT_OK))
        return false;
    if (!aside_undo(later, rewind->lock) ||
        os_rename_new(rewind->intent.text, work->path, NULL) != CKPT_OK)
        return false;
    work->keep_contents = os_sync_dir(rewind->hidden.text, NULL) != CKPT_OK;
    return true;
}

ckpt_status rewind_publish(const struct run_lock *lock, struct workdir *work,
                           const struct manifest *manifest, bool replacing, struct aside *later,
                           const struct io *io, ckpt_error *err)
{
    struct rewind rewind;
    bool displaced = false;
    TRY(describe(&rewind, lock, manifest->id, manifest->step, err));
    if (io_is_durable(io))
        TRY(os_sync_dir(work->path, err));
    TRY(os_rename_new(work->path, rewind.intent.text, err));
    ckpt_status status = move_into_place(&rewind, work, replacing, later, &displaced, err);
    if (status != CKPT_OK && roll_back(&rewind, work, later, displaced))
        return status;
    if (status == CKPT_OK && sync_outcome(&rewind, err) == CKPT_OK)
        return CKPT_OK;
    return replace_not_durable(work, status == CKPT_OK ? rewind.target.text : rewind.intent.text,
                               err);
}

static ckpt_status add_if_hidden(const struct rewind *rewind, const char *name,
                                 struct strings *names, ckpt_error *err)
{
    if (checkpoint_step_of(name) < rewind->step)
        return CKPT_OK;
    struct path path;
    struct os_info info;
    TRY(path_join(&path, rewind->lock->workplace.folder, name, err));
    TRY(os_lstat(path.text, &info, err));
    return info.kind == OS_FOLDER ? strings_add(names, name, err) : CKPT_OK;
}

static ckpt_status list_hidden(const struct rewind *rewind, struct strings *names, ckpt_error *err)
{
    struct strings all = {0};
    ckpt_status status = os_list(rewind->lock->workplace.folder, &all, err);
    for (size_t i = 0; status == CKPT_OK && i < all.count; i++)
        status = add_if_hidden(rewind, all.at[i], names, err);
    strings_clear(&all);
    return status;
}

/* Whether the intent, which could not be renamed, has been copied to its step already. */
static ckpt_status is_copied(const struct rewind *rewind, bool *copied, ckpt_error *err)
{
    struct manifest manifest;
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = checkpoint_read_manifest(rewind->target.text, &manifest, &failure);
    *copied = status == CKPT_OK && strcmp(manifest.id, rewind->id.text) == 0;
    manifest_clear(&manifest);
    return status == CKPT_IO || status == CKPT_NO_MEMORY ? error_copy(err, &failure) : CKPT_OK;
}

static ckpt_status complete(const struct rewind *rewind, struct aside *rest, ckpt_error *err)
{
    /* The writer may have died between any rename and its sync. */
    TRY(os_sync_dir(rewind->hidden.text, err));
    TRY(list_hidden(rewind, &rest->names, err));
    TRY(aside_move_as(rest, rewind->lock, ASIDE_REWOUND, rewind->id.text, err));
    ckpt_status status = os_sync_dir(rest->path, err);
    if (status != CKPT_NOT_FOUND)
        TRY(status);
    TRY(os_sync_dir(rewind->lock->workplace.folder, err));
    TRY(replace_move_in(&rewind->lock->workplace, rewind->intent.text, rewind->target.text, err));
    return sync_outcome(rewind, err);
}

static ckpt_status finish(const struct run_lock *lock, const char *name, const struct io *io,
                          ckpt_error *err)
{
    struct rewind rewind;
    struct os_info info;
    TRY(describe(&rewind, lock, name + ID_AT, rewind_step_of(name), err));
    TRY(os_lstat(rewind.intent.text, &info, err));
    if (info.kind != OS_FOLDER)
        return error_set(err, CKPT_EXISTS, "%s is not a folder; move it away", rewind.intent.text);
    bool copied;
    TRY(is_copied(&rewind, &copied, err));
    if (copied)
        return replace_drop_pending(&lock->workplace, rewind.intent.text, err);
    struct aside rest = {0};
    ckpt_status status = complete(&rewind, &rest, err);
    if (status == CKPT_OK)
        io_log(io, CKPT_LOG_INFO, "finished the rewind to %s; the later checkpoints are in %s",
               rewind.target.text, rest.path);
    aside_clear(&rest);
    return status;
}

ckpt_status rewind_finish(const struct run_lock *lock, const struct io *io, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = replace_list_unfinished(&lock->workplace, &names, err);
    /* A folder that the rewind was to move may be half replaced by its copy. */
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++)
        if (rewind_step_of(names.at[i]) < 0)
            status = replace_finish_one(&lock->workplace, names.at[i], err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++)
        if (rewind_step_of(names.at[i]) >= 0)
            status = finish(lock, names.at[i], io, err);
    strings_clear(&names);
    return status;
}
