/*
 * What each platform supplies. linux*.c is one layer and posix.c another, of which macos.c replaces
 * a part. All are compiled, and those of other platforms are empty. CKPT_OS_POSIX forces posix.c.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "os/calls.h"

#if defined(__linux__) && !defined(CKPT_OS_POSIX)
#define OS_LINUX
#elif defined(__APPLE__) && !defined(CKPT_OS_POSIX)
#define OS_MACOS
#endif

/* The times of a struct stat. */
#ifdef __APPLE__
#define STAT_MODIFIED(info) ((info).st_mtimespec)
#define STAT_CHANGED(info) ((info).st_ctimespec)
#else
#define STAT_MODIFIED(info) ((info).st_mtim)
#define STAT_CHANGED(info) ((info).st_ctim)
#endif

/*
 * The entries of os_calls that have these names. A platform that lacks one fails with ENOTSUP, and
 * the caller goes on as it does on a filesystem that lacks it.
 */
ssize_t platform_pread_cached(int fd, void *buffer, size_t length, off_t offset);
int platform_fsync(int fd);
int platform_fallocate(int fd, off_t length);
int platform_start_writeback(int fd, off_t offset, off_t length);
int platform_reflink(int to_fd, int from_fd);
int platform_rename(const char *from, const char *to, unsigned flags);
int platform_madvise(void *address, size_t length, enum os_advice advice);
int platform_mincore(void *address, size_t length, unsigned char *resident);

/* Like calls->open, for a descriptor whose transfers bypass the page cache. */
int platform_open_direct(const struct os_calls *calls, const char *path, int flags);

/* The flags of mmap for a private map that is seldom written, and may be larger than RAM. */
extern const int platform_private_map;

/* The CPUs that the process may use. Under 1 if that is unknown. */
long platform_cpu_count(void);

/* The process that holds the flock of `path`; 0 if it is unknown. */
long platform_lock_holder(const char *path);
