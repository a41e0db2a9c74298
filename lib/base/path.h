/* Paths as text. Nothing here touches the disk. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* A path that needs no freeing. One that would not fit gives CKPT_LIMIT. */
struct path {
    char text[4096];
};

MUST_CHECK PRINTF_LIKE(3, 4) ckpt_status
    path_format(struct path *path, ckpt_error *err, const char *format, ...);

/* `folder` may be path->text. */
MUST_CHECK ckpt_status path_join(struct path *path, const char *folder, const char *name,
                                 ckpt_error *err);

/* Copies `from` without its trailing slashes. An empty path is invalid. */
MUST_CHECK ckpt_status path_set(struct path *path, const char *from, ckpt_error *err);

/* The folder that holds `of`: "." for a bare name. */
MUST_CHECK ckpt_status path_parent(struct path *path, const char *of, ckpt_error *err);

/* The last component of a path that has no trailing slash. */
const char *path_name(const char *path);

/* Whether it starts at the root. */
bool path_is_absolute(const char *path);

/* Whether it starts with a scheme and "://". fsspec's chains, as in "a::b://", count as one. */
bool path_is_url(const char *path);

/* Whether `name` stays inside a folder: relative, with no empty, "." or ".." component. */
bool path_stays_inside(const char *name);
