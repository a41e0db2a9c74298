/* Deleting a folder in place, because it cannot be renamed away first. */
#include "io/vacate.h"

#include <string.h>

#define MARK ".ckpt-deleted"

ckpt_status vacate_begin(const char *folder, ckpt_error *err)
{
    struct path mark;
    TRY(path_join(&mark, folder, MARK, err));
    ckpt_status status = os_make_dir(mark.text, err);
    return status == CKPT_EXISTS ? CKPT_OK : status;
}

static bool holds_weights(const char *name)
{
    return strstr(name, ".safetensors") || strstr(name, ".ckptz") || strstr(name, "_model.");
}

/* Backwards, so that an index goes before its shards. */
static ckpt_status remove_names(const char *folder, const struct strings *names, bool weights,
                                ckpt_error *err)
{
    for (size_t i = names->count; i-- > 0;) {
        struct path path;
        if (holds_weights(names->at[i]) != weights || strcmp(names->at[i], MARK) == 0)
            continue;
        TRY(path_join(&path, folder, names->at[i], err));
        TRY(os_remove_recursively(path.text, err));
    }
    return os_sync_dir(folder, err);
}

static ckpt_status empty(const char *folder, const struct strings *names, ckpt_error *err)
{
    struct path mark;
    TRY(path_join(&mark, folder, MARK, err));
    TRY(os_sync_dir(folder, err));
    /* Other programs do not know the mark. They miss weights, but do without most other files. */
    TRY(remove_names(folder, names, true, err));
    TRY(remove_names(folder, names, false, err));
    return os_remove_empty_dir(mark.text, err);
}

ckpt_status vacate_finish(const char *folder, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = os_list(folder, &names, err);
    if (status == CKPT_OK && strings_contain(&names, MARK))
        status = empty(folder, &names, err);
    strings_clear(&names);
    TRY(status);
    struct path parent;
    TRY(path_parent(&parent, folder, err));
    TRY(os_remove_empty_dir(folder, err));
    return os_sync_dir(parent.text, err);
}

ckpt_status vacate_is_marked(const char *folder, bool *marked, ckpt_error *err)
{
    struct path mark;
    struct os_info info;
    *marked = false;
    TRY(path_join(&mark, folder, MARK, err));
    TRY(os_lstat(mark.text, &info, err));
    *marked = info.kind == OS_FOLDER;
    return CKPT_OK;
}

ckpt_status vacate_is_vacant(const char *path, bool *vacant, ckpt_error *err)
{
    struct os_info info;
    *vacant = false;
    TRY(os_lstat(path, &info, err));
    *vacant = info.kind == OS_ABSENT;
    if (info.kind != OS_FOLDER)
        return CKPT_OK;
    struct strings names = {0};
    ckpt_status status = os_list(path, &names, err);
    *vacant = status == CKPT_NOT_FOUND ||
              (status == CKPT_OK && (!names.count || strings_contain(&names, MARK)));
    strings_clear(&names);
    return *vacant ? CKPT_OK : status;
}
