/* Everything below a folder, as lists of relative names. */
#include "io/walk.h"

#include <string.h>

#include "io/local.h"
#include "os/file.h"

/* One path serves the whole walk: each level adds its name to the end. */
struct walk {
    struct listing *listing;
    struct path path;
    size_t root_length;
};

static ckpt_status visit_folder(struct walk *walk, unsigned depth, ckpt_error *err);

static ckpt_status visit(struct walk *walk, unsigned depth, ckpt_error *err)
{
    struct listing *listing = walk->listing;
    const char *name = walk->path.text + walk->root_length;
    name += *name == '/';
    struct os_info info;
    TRY((listing->follow_symlinks ? os_stat : os_lstat)(walk->path.text, &info, err));
    if (info.kind == OS_FILE) {
        listing->bytes += info.size;
        if (info.modified_ns > listing->modified_ns)
            listing->modified_ns = info.modified_ns;
        return strings_add(&listing->files, name, err);
    }
    if (info.kind != OS_FOLDER)
        return strings_add(&listing->others, name, err);
    if (listing->except && os_is_same_file(&info, listing->except))
        return CKPT_OK;
    TRY(strings_add(&listing->folders, name, err));
    return visit_folder(walk, depth + 1, err);
}

static ckpt_status visit_folder(struct walk *walk, unsigned depth, ckpt_error *err)
{
    if (depth > WALK_MAX_DEPTH)
        return error_set(err, CKPT_LIMIT, "folders are nested more than %d deep at %s",
                         WALK_MAX_DEPTH, walk->path.text);
    size_t length = strlen(walk->path.text);
    struct strings names = {0};
    ckpt_status status = os_list(walk->path.text, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        walk->path.text[length] = '\0';
        status = path_join(&walk->path, walk->path.text, names.at[i], err);
        if (status == CKPT_OK)
            status = visit(walk, depth, err);
    }
    strings_clear(&names);
    return status;
}

ckpt_status walk_list(struct listing *listing, const char *root, ckpt_error *err)
{
    struct walk walk = {.listing = listing};
    TRY(path_set(&walk.path, root, err));
    walk.root_length = strlen(walk.path.text);
    return visit_folder(&walk, 0, err);
}

void walk_clear(struct listing *listing)
{
    strings_clear(&listing->files);
    strings_clear(&listing->folders);
    strings_clear(&listing->others);
    listing->bytes = 0;
    listing->modified_ns = 0;
}

static ckpt_status sync_file(const char *path, ckpt_error *err)
{
    struct os_file file = {0};
    TRY(os_open(&file, path, err));
    ckpt_status status = os_sync(&file, err);
    os_close(&file);
    return status;
}

static ckpt_status sync_each(const struct strings *names, const char *root,
                             ckpt_status (*sync)(const char *, ckpt_error *), ckpt_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        struct path path;
        TRY(path_join(&path, root, names->at[i], err));
        TRY(sync(path.text, err));
    }
    return CKPT_OK;
}

ckpt_status walk_sync_files(const struct listing *listing, const char *root, ckpt_error *err)
{
    return sync_each(&listing->files, root, sync_file, err);
}

ckpt_status walk_sync_folders(const struct listing *listing, const char *root, ckpt_error *err)
{
    return sync_each(&listing->folders, root, os_sync_dir, err);
}

ckpt_status walk_sync(const char *root, ckpt_error *err)
{
    struct listing listing = {0};
    ckpt_status status = walk_list(&listing, root, err);
    if (status == CKPT_OK)
        status = walk_sync_files(&listing, root, err);
    if (status == CKPT_OK)
        status = walk_sync_folders(&listing, root, err);
    walk_clear(&listing);
    return status == CKPT_OK ? os_sync_dir(root, err) : status;
}

ckpt_status ckpt_path_sync(const char *path, ckpt_error *err)
{
    REQUIRE_PATH(path);
    struct path given;
    struct os_info info;
    TRY(path_set(&given, path, err));
    TRY(os_stat(given.text, &info, err));
    TRY(info.kind == OS_FOLDER ? walk_sync(given.text, err) : sync_file(given.text, err));
    return os_sync_parents(given.text, err);
}
