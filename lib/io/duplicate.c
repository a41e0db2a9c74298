/* Copying all that is in a folder, whoever wrote it. */
#include "io/duplicate.h"

#include "io/plain.h"
#include "io/walk.h"

#define OWNER_ACCESS 0700U

static ckpt_status copy_entry(const char *from, const char *to, ckpt_error *err)
{
    struct os_info info;
    TRY(os_lstat(from, &info, err));
    if (info.kind == OS_FOLDER) {
        TRY(os_make_dirs(to, false, err));
        return os_set_dir_mode(to, info.mode | OWNER_ACCESS, err);
    }
    bool linked;
    TRY(os_link(from, to, &linked, err));
    if (linked)
        return CKPT_OK;
    if (info.kind != OS_FILE)
        return error_set(err, CKPT_IO,
                         "%s is no regular file, and cannot be moved with its folder here; move it "
                         "away",
                         from);
    struct io io = {.options = {.threads = 1, .io_mode = CKPT_IO_BUFFERED},
                    .keeps_mode = true,
                    .mode = info.mode};
    return plain_copy(from, to, &io, NULL, err);
}

static ckpt_status copy_each(const struct strings *names, const char *from, const char *to,
                             ckpt_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        struct path source, target;
        TRY(path_join(&source, from, names->at[i], err));
        TRY(path_join(&target, to, names->at[i], err));
        TRY(copy_entry(source.text, target.text, err));
    }
    return CKPT_OK;
}

static ckpt_status copy_listed(const struct listing *listing, const char *from, const char *to,
                               ckpt_error *err)
{
    TRY(copy_entry(from, to, err));
    TRY(copy_each(&listing->folders, from, to, err));
    TRY(copy_each(&listing->files, from, to, err));
    TRY(copy_each(&listing->others, from, to, err));
    return walk_sync(to, err);
}

ckpt_status duplicate_folder(const char *from, const char *to, ckpt_error *err)
{
    struct listing listing = {0};
    ckpt_status status = walk_list(&listing, from, err);
    if (status == CKPT_OK)
        status = copy_listed(&listing, from, to, err);
    walk_clear(&listing);
    return status;
}
