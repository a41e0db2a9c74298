/*
 * Reading by URL. The calls that look at, list, open and read files pass a URL on to this table,
 * which lib/store fills once a caller has given one. Nothing is written through it.
 */
#pragma once

#include "os/file.h"
#include "os/folder.h"

struct os_objects {
    ckpt_status (*stat)(const char *url, struct os_info *info, ckpt_error *err);
    ckpt_status (*list)(const char *url, struct strings *names, ckpt_error *err);

    /* Gives `file`, which has its path, its size and version. */
    ckpt_status (*open)(struct os_file *file, ckpt_error *err);
    ckpt_status (*read)(const struct os_file *file, void *buffer, size_t length, uint64_t offset,
                        ckpt_error *err);
};

extern const struct os_objects *_Atomic os_objects;

static inline bool os_is_object_path(const char *path)
{
    return path_is_url(path) && os_objects;
}
