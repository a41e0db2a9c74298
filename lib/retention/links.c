/* Keeping the checkpoints that the symlinks of those that stay lead into, or through. */
#include "retention/links.h"

#include <string.h>

#include "io/walk.h"

struct links {
    struct strings symlinks; /* those to follow */
    size_t followed;
    struct strings needed; /* every resolved name on their way */
};

static ckpt_status add_once(struct strings *list, const char *path, ckpt_error *err)
{
    return strings_contain(list, path) ? CKPT_OK : strings_add(list, path, err);
}

/*
 * Records one name on the path that a symlink resolves through. If it is a symlink itself, it is
 * followed in its turn.
 */
static ckpt_status add_needed(struct links *links, const char *path, ckpt_error *err)
{
    struct os_info info;
    struct path resolved;
    TRY(os_lstat(path, &info, err));
    if (info.kind == OS_ABSENT)
        return CKPT_OK;
    if (info.kind == OS_SYMLINK) {
        TRY(path_parent(&resolved, path, err));
        TRY(os_resolve(&resolved, resolved.text, err));
        TRY(path_join(&resolved, resolved.text, path_name(path), err));
        TRY(add_once(&links->symlinks, resolved.text, err));
    } else {
        TRY(os_resolve(&resolved, path, err));
    }
    return add_once(&links->needed, resolved.text, err);
}

/* Name by name: resolving it at once would skip a checkpoint that only passes the link on. */
static ckpt_status follow(struct links *links, const char *symlink, ckpt_error *err)
{
    struct path target, so_far;
    TRY(os_read_symlink(&target, symlink, err));
    TRY(path_parent(&so_far, path_is_absolute(target.text) ? "/" : symlink, err));
    char *rest;
    for (char *name = strtok_r(target.text, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        TRY(path_join(&so_far, so_far.text, name, err));
        TRY(add_needed(links, so_far.text, err));
    }
    return CKPT_OK;
}

static ckpt_status add_if_symlink(struct links *links, const char *folder, const char *name,
                                  ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, name, err));
    TRY(os_lstat(path.text, &info, err));
    return info.kind == OS_SYMLINK ? strings_add(&links->symlinks, path.text, err) : CKPT_OK;
}

/* What vanishes meanwhile needs nothing, and an unusable checkpoint may well be unreadable. */
static ckpt_status add_folder(struct links *links, const char *folder, bool usable, ckpt_error *err)
{
    struct listing listing = {0};
    ckpt_status status = walk_list(&listing, folder, err);
    if (status == CKPT_NOT_FOUND || (!usable && status != CKPT_NO_MEMORY))
        status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < listing.others.count; i++)
        status = add_if_symlink(links, folder, listing.others.at[i], err);
    walk_clear(&listing);
    return status;
}

static ckpt_status add_survivor(struct links *links, const ckpt_verdict *verdict, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &verdict->checkpoint->info;
    return verdict->action == CKPT_ACTION_DROP || !info->local
               ? CKPT_OK
               : add_folder(links, info->path, info->condition == CKPT_OK, err);
}

static bool any_inside(const struct strings *paths, const char *folder)
{
    size_t length = strlen(folder);
    for (size_t i = 0; i < paths->count; i++)
        if (text_starts_with(paths->at[i], folder) &&
            (paths->at[i][length] == '/' || !paths->at[i][length]))
            return true;
    return false;
}

static ckpt_status keep_if_needed(struct links *links, ckpt_verdict *verdict, ckpt_error *err)
{
    if (verdict->action == CKPT_ACTION_KEEP)
        return CKPT_OK;
    struct path folder;
    ckpt_status status = os_resolve(&folder, verdict->checkpoint->info.path, err);
    if (status != CKPT_OK || !any_inside(&links->needed, folder.text))
        return status == CKPT_NOT_FOUND ? CKPT_OK : status;
    plan_keep(verdict, "a kept checkpoint links to it");
    return add_survivor(links, verdict, err);
}

/* What is kept for a symlink may have symlinks of its own, so this goes on until none is new. */
static ckpt_status keep_needed(struct links *links, ckpt_plan *const *plans, size_t count,
                               ckpt_error *err)
{
    while (links->followed < links->symlinks.count) {
        while (links->followed < links->symlinks.count) {
            ckpt_status status = follow(links, links->symlinks.at[links->followed++], err);
            if (status != CKPT_NOT_FOUND)
                TRY(status);
        }
        for (size_t p = 0; p < count; p++)
            for (size_t i = 0; i < plans[p]->count; i++)
                TRY(keep_if_needed(links, &plans[p]->verdicts[i], err));
    }
    return CKPT_OK;
}

ckpt_status links_keep_targets(ckpt_plan *const *plans, size_t count, const struct strings *others,
                               ckpt_error *err)
{
    struct links links = {0};
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && others && i < others->count; i++)
        status = add_folder(&links, others->at[i], true, err);
    for (size_t p = 0; p < count; p++)
        for (size_t i = 0; status == CKPT_OK && i < plans[p]->count; i++)
            status = add_survivor(&links, &plans[p]->verdicts[i], err);
    if (status == CKPT_OK)
        status = keep_needed(&links, plans, count, err);
    strings_clear(&links.symlinks);
    strings_clear(&links.needed);
    return status;
}
