/* Open files. Interrupted and short transfers are retried, and every message names the path. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* What direct I/O needs of an address, an offset and a length. */
#define OS_BLOCK 4096

/* Tells a file from any that takes its name, even one that is given the same inode. */
struct os_identity {
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    int64_t modified_s, modified_ns;
    int64_t changed_s, changed_ns; /* which a new or a removed link changes too */
};

/* Start from {0}. Threads may share one for reads and writes. */
struct os_file {
    char *path; /* NULL when closed */
    int fd;
    int direct_fd; /* -1 without direct I/O */
    char *version; /* only of an object, which has no descriptors: see os/objects.h */
    _Atomic bool direct_refused;
    uint64_t size;               /* when it was opened */
    struct os_identity identity; /* likewise, unless os_create made it */
};

/* Like open, for lib/os itself. It waits for a lease, but not for the other end of a FIFO. */
int os_open_descriptor(const char *path, int flags);

/* Rewords the failure of an open that follows no symlink, if `path` is one. */
void os_explain_symlink(const char *path, ckpt_error *err);

/* Opens a regular file to read, through symlinks. A folder, FIFO or device is refused at once. */
MUST_CHECK ckpt_status os_open(struct os_file *file, const char *path, ckpt_error *err);

/* Makes a file that must not exist, to write and read. Its mode follows the umask. */
MUST_CHECK ckpt_status os_create(struct os_file *file, const char *path, ckpt_error *err);

/* Opens or makes a file to write and read, never through a symlink. */
MUST_CHECK ckpt_status os_open_or_create(struct os_file *file, const char *path, ckpt_error *err);

/* Readies the two *_direct calls below, if the filesystem allows. Call it right after opening. */
bool os_enable_direct(struct os_file *file, bool writing);

/* Whether the file's descriptors are in the first `percent` of those that the process may have. */
bool os_is_within_fd_limit(const struct os_file *file, unsigned percent);

/* Closes a file whose writes matter: network filesystems report failures here. */
MUST_CHECK ckpt_status os_close_written(struct os_file *file, ckpt_error *err);

/* Closes the file if it is open. */
void os_close(struct os_file *file);

/* Reads exactly `length` bytes. A file that ends sooner is CKPT_DAMAGED. */
MUST_CHECK ckpt_status os_read(const struct os_file *file, void *buffer, size_t length,
                               uint64_t offset, ckpt_error *err);
MUST_CHECK ckpt_status os_write(const struct os_file *file, const void *buffer, size_t length,
                                uint64_t offset, ckpt_error *err);

/*
 * The same, past the page cache where that works and through it otherwise. `buffer` and `offset`
 * are multiples of OS_BLOCK. A read may fill `buffer` up to the next multiple beyond `length`.
 */
MUST_CHECK ckpt_status os_read_direct(struct os_file *file, void *buffer, size_t length,
                                      uint64_t offset, ckpt_error *err);
MUST_CHECK ckpt_status os_write_direct(struct os_file *file, const void *buffer, size_t length,
                                       uint64_t offset, ckpt_error *err);

/* Reserves `size` bytes where the filesystem can, so that a full disk shows before any write. */
MUST_CHECK ckpt_status os_reserve(const struct os_file *file, uint64_t size, ckpt_error *err);
MUST_CHECK ckpt_status os_set_mode(const struct os_file *file, unsigned mode, ckpt_error *err);
MUST_CHECK ckpt_status os_sync(const struct os_file *file, ckpt_error *err);

/* A hint that these buffered bytes can go to the disk now. */
void os_start_writeback(const struct os_file *file, uint64_t offset, uint64_t length);

/* Makes the empty file `to` share the blocks of `from`. False if the filesystem cannot. */
bool os_reflink(const struct os_file *to, const struct os_file *from);

/* Whether most of a range is in the page cache, judged from a sample. */
bool os_is_cached(const struct os_file *file, uint64_t offset, uint64_t length);

/* Maps a whole file, privately and writably. */
MUST_CHECK ckpt_status os_map(const struct os_file *file, void **address, ckpt_error *err);

/* Zeroed, page-aligned memory, in huge pages where there are any. */
MUST_CHECK ckpt_status os_map_memory(size_t length, void **address, ckpt_error *err);

/* A hint that a forked child may get zeros for such memory, so that no write copies its pages. */
void os_hide_from_forks(void *address, size_t length);

void os_unmap(void *address, size_t length);

/* Reads a file of at most `limit` bytes, and adds a NUL. Free `bytes` with mem_free. */
MUST_CHECK ckpt_status os_read_whole(const char *path, size_t limit, char **bytes, size_t *length,
                                     ckpt_error *err);
