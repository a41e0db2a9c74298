/* Moving what must not be deleted out of the way, into a folder of its own under .ckpt/. */
#include "run/aside.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "checkpoint/identify.h"
#include "io/walk.h"
#include "os/process.h"

static ckpt_status move(const char *name, const struct workplace *home, const char *to_root,
                        ckpt_error *err)
{
    struct path from, to, parent;
    TRY(path_join(&from, home->folder, name, err));
    TRY(path_join(&to, to_root, name, err));
    TRY(path_parent(&parent, to.text, err));
    TRY(os_make_dirs(parent.text, true, err));
    TRY(replace_move_out(home, name, to.text, err));
    TRY(os_sync_dir(parent.text, err));
    TRY(path_parent(&parent, from.text, err));
    return os_sync_dir(parent.text, err);
}

ckpt_status aside_move_as(struct aside *aside, const struct run_lock *lock, const char *kind,
                          const char *id, ckpt_error *err)
{
    aside->path = mem_format("%s/" RUN_PRIVATE "/%s-%s", lock->workplace.folder, kind, id);
    if (!aside->path)
        return error_no_memory(err);
    for (size_t i = 0; i < aside->names.count; i++)
        TRY(move(aside->names.at[i], &lock->workplace, aside->path, err));
    return CKPT_OK;
}

ckpt_status aside_move(struct aside *aside, const struct run_lock *lock, const char *kind,
                       ckpt_error *err)
{
    if (aside->names.count == 0)
        return CKPT_OK;
    struct os_id id;
    TRY(os_random_id(&id, err));
    ckpt_status status = aside_move_as(aside, lock, kind, id.text, err);
    if (status != CKPT_OK)
        aside_undo(aside, lock);
    return status;
}

static ckpt_status move_back(const char *name, const char *aside, const char *root)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, aside, name, NULL));
    TRY(os_lstat(path.text, &info, NULL));
    /* It has been renamed once, so it needs no copy. */
    return info.kind == OS_ABSENT ? CKPT_OK
                                  : move(name, &(struct workplace){aside, "."}, root, NULL);
}

bool aside_undo(const struct aside *aside, const struct run_lock *lock)
{
    if (!aside->path)
        return true;
    bool undone = true;
    for (size_t i = aside->names.count; i-- > 0;)
        undone &= move_back(aside->names.at[i], aside->path, lock->workplace.folder) == CKPT_OK;
    if (undone)
        os_remove_empty_dir(aside->path, NULL);
    return undone;
}

void aside_clear(struct aside *aside)
{
    strings_clear(&aside->names);
    mem_free(aside->path);
    aside->path = NULL;
}

static bool is_ours(const struct manifest *manifest, const char *name)
{
    for (size_t i = 0; i < manifest->entry_count; i++)
        if (file_records_contain(&manifest->entries[i].files, name))
            return true;
    return strcmp(name, MANIFEST_NAME) == 0 || manifest_is_stripping(manifest, name);
}

static ckpt_status find_extras(const ckpt_checkpoint *checkpoint, struct listing *listing,
                               struct strings *names, ckpt_error *err)
{
    TRY(walk_list(listing, checkpoint->info.path, err));
    const struct strings *kinds[] = {&listing->files, &listing->others};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
        for (size_t i = 0; i < kinds[kind]->count; i++)
            if (!is_ours(&checkpoint->manifest, kinds[kind]->at[i]))
                TRY(strings_add(names, kinds[kind]->at[i], err));
    return CKPT_OK;
}

ckpt_status aside_list_extras(const ckpt_checkpoint *checkpoint, struct strings *names,
                              ckpt_error *err)
{
    struct listing listing = {0};
    ckpt_status status = find_extras(checkpoint, &listing, names, err);
    walk_clear(&listing);
    return status;
}

static ckpt_status add_extras(struct aside *aside, const struct run_lock *lock,
                              const ckpt_checkpoint *checkpoint, const struct strings *found,
                              ckpt_error *err)
{
    /* One that a rewind has moved lies deeper. */
    const char *root = lock->workplace.folder, *path = checkpoint->info.path;
    const char *inside = text_starts_with(path, root) ? path + strlen(root) : path_name(path);
    inside += *inside == '/';
    for (size_t i = 0; i < found->count; i++) {
        struct path name;
        TRY(path_join(&name, inside, found->at[i], err));
        TRY(strings_add(&aside->names, name.text, err));
    }
    return CKPT_OK;
}

ckpt_status aside_extras(const struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                         const struct io *io, ckpt_error *err)
{
    struct listing listing = {0};
    struct aside extras = {0};
    struct strings found = {0};
    ckpt_status status = find_extras(checkpoint, &listing, &found, err);
    if (status == CKPT_OK)
        status = add_extras(&extras, lock, checkpoint, &found, err);
    /* A writer may have died after moving one out, and before its sync. */
    if (status == CKPT_OK)
        status = walk_sync_folders(&listing, checkpoint->info.path, err);
    if (status == CKPT_OK)
        status = os_sync_dir(checkpoint->info.path, err);
    if (status == CKPT_OK)
        status = aside_move(&extras, lock, ASIDE_EXTRA, err);
    if (status == CKPT_OK && extras.path)
        io_log(io, CKPT_LOG_WARNING,
               "%s held files that were not saved with it; they are now in %s",
               checkpoint->info.path, extras.path);
    aside_clear(&extras);
    strings_clear(&found);
    walk_clear(&listing);
    return status;
}
