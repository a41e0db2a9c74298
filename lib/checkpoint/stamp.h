/* Stamps: file times and inodes that show, without a read, that a manifest is unchanged. */
#pragma once

#include "os/folder.h"

struct stamp {
    struct os_info folder, manifest;
    bool reliable; /* any later change will give another stamp */
};

/* `folder` is what a stat of `path` has just given. A failure gives an unreliable stamp. */
struct stamp stamp_take(const char *path, const struct os_info *folder);

bool stamp_is_unchanged(const struct stamp *then, const struct stamp *now);
