/* A small folder held in memory, to compare and to put back faster than it can be made anew. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct image_entry {
    char *path;
    char *bytes; /* NULL for a folder */
    size_t length;
    mode_t mode;
    ino_t inode;   /* the same for the hard links of a file */
    uint64_t hash; /* of the path, the mode and the bytes */
};

struct image {
    struct image_entry entries[128]; /* each folder before what is in it */
    size_t count;
    uint64_t hash;
};

/* These go past os_calls, and abort on failure. */
void image_take(struct image *image, const char *folder);
void image_restore(const struct image *wanted, const struct image *present);
void image_clear(struct image *image);
