/* The one table through which the library reaches the system. Tests replace its entries. */
#pragma once

#include <dirent.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <time.h>

enum { OS_RENAME_NOREPLACE = 1, OS_RENAME_EXCHANGE = 2 };
enum os_advice { OS_HUGE_PAGES, OS_WIPE_ON_FORK };

/* Each entry behaves as the call that it is named for: -1, NULL or MAP_FAILED, and errno. */
struct os_calls {
    int (*open)(const char *path, int flags, mode_t mode);
    int (*close)(int fd);
    ssize_t (*pread)(int fd, void *buffer, size_t length, off_t offset);
    /* pread, but EAGAIN if the bytes are not in the page cache. */
    ssize_t (*pread_cached)(int fd, void *buffer, size_t length, off_t offset);
    ssize_t (*pwrite)(int fd, const void *buffer, size_t length, off_t offset);
    int (*fsync)(int fd);
    int (*fallocate)(int fd, off_t length);
    int (*start_writeback)(int fd, off_t offset, off_t length);
    int (*reflink)(int to_fd, int from_fd);
    int (*fchmod)(int fd, mode_t mode);
    int (*flock)(int fd, int operation);
    int (*fstat)(int fd, struct stat *info);
    int (*stat)(const char *path, struct stat *info);
    int (*lstat)(const char *path, struct stat *info);
    char *(*realpath)(const char *path, char *resolved);
    ssize_t (*readlink)(const char *path, char *target, size_t size);
    char *(*getcwd)(char *buffer, size_t size);
    int (*mkdir)(const char *path, mode_t mode);
    int (*rmdir)(const char *path);
    int (*unlink)(const char *path);
    int (*link)(const char *from, const char *to);
    int (*rename)(const char *from, const char *to, unsigned flags);
    DIR *(*opendir)(const char *path);
    struct dirent *(*readdir)(DIR *dir);
    int (*closedir)(DIR *dir);
    void *(*mmap)(void *address, size_t length, int protection, int flags, int fd, off_t offset);
    int (*munmap)(void *address, size_t length);
    int (*madvise)(void *address, size_t length, enum os_advice advice);
    int (*mincore)(void *address, size_t length, unsigned char *resident);
    int (*getentropy)(void *buffer, size_t length);
    int (*clock_gettime)(clockid_t clock, struct timespec *time);
    /* Returns an errno, as pthread_create does. */
    int (*thread_create)(pthread_t *thread, void *(*run)(void *), void *argument);
};

/* Change it only while no other thread is inside the library. */
extern struct os_calls os_calls;
