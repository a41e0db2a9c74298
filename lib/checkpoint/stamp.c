/* Stamps: file times and inodes that show, without a read, that a manifest is unchanged. */
#include "checkpoint/stamp.h"

#include "format/run/manifest.h"
#include "os/process.h"

/*
 * Timestamps can be two seconds apart. Within one tick, a file can change, or give its inode to
 * another, and still look the same.
 */
#define MIN_AGE_SECONDS 3

static bool is_old_enough(const struct os_info *info, double now)
{
    return (double)info->changed_ns / 1e9 < now - MIN_AGE_SECONDS;
}

struct stamp stamp_take(const char *path, const struct os_info *folder)
{
    struct stamp stamp = {.folder = *folder};
    struct path file;
    double now = os_time();
    stamp.reliable = path_join(&file, path, MANIFEST_NAME, NULL) == CKPT_OK &&
                     os_stat(file.text, &stamp.manifest, NULL) == CKPT_OK &&
                     stamp.manifest.kind == OS_FILE && is_old_enough(folder, now) &&
                     is_old_enough(&stamp.manifest, now);
    return stamp;
}

static bool is_same(const struct os_info *a, const struct os_info *b)
{
    return a->device == b->device && a->inode == b->inode && a->size == b->size &&
           a->modified_ns == b->modified_ns && a->changed_ns == b->changed_ns;
}

bool stamp_is_unchanged(const struct stamp *then, const struct stamp *now)
{
    return then->reliable && is_same(&then->folder, &now->folder) &&
           is_same(&then->manifest, &now->manifest);
}
