/* Making the Nth allocation or system call fail, and counting what is left open. */
#include "injector.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "os/calls.h"
#include "scenarios.h"

enum { LOOKS = FAULT_IO | FAULT_INTERRUPT, GROWS = LOOKS | FAULT_SPACE };

static struct os_calls real;
static struct {
    enum fault_kind kind; /* 0: disarmed */
    long nth;
    bool lasting;
} armed;
static _Atomic long calls, open_count;
static const char *_Atomic struck;
static _Atomic uint64_t next_id;

static bool strikes(const char *call, unsigned kinds)
{
    if (!(armed.kind & kinds))
        return false;
    long past = ++calls - armed.nth;
    if (past == 0)
        struck = call;
    else if (past < 0 || !armed.lasting || (armed.kind == FAULT_INTERRUPT && past % 2))
        return false;
    errno = armed.kind == FAULT_SPACE       ? ENOSPC
            : armed.kind == FAULT_INTERRUPT ? EINTR
            : armed.kind == FAULT_MEMORY    ? ENOMEM
                                            : EIO;
    return true;
}

/* Defines faulty_NAME, which either fails or passes the call on. */
#define FAULTY(type, name, failure, kinds, parameters, ...)                                        \
    static type faulty_##name parameters                                                           \
    {                                                                                              \
        return strikes(#name, kinds) ? (failure) : real.name(__VA_ARGS__);                         \
    }

FAULTY(int, fallocate, -1, GROWS, (int fd, off_t length), fd, length)
FAULTY(int, start_writeback, -1, GROWS, (int fd, off_t at, off_t length), fd, at, length)
FAULTY(int, fchmod, -1, GROWS, (int fd, mode_t mode), fd, mode)
FAULTY(int, flock, -1, LOOKS, (int fd, int operation), fd, operation)
FAULTY(int, fstat, -1, LOOKS, (int fd, struct stat *info), fd, info)
FAULTY(int, stat, -1, LOOKS, (const char *path, struct stat *info), path, info)
FAULTY(int, lstat, -1, LOOKS, (const char *path, struct stat *info), path, info)
FAULTY(char *, realpath, NULL, LOOKS, (const char *path, char *resolved), path, resolved)
FAULTY(ssize_t, readlink, -1, LOOKS, (const char *path, char *to, size_t size), path, to, size)
FAULTY(char *, getcwd, NULL, FAULT_IO, (char *buffer, size_t size), buffer, size)
FAULTY(int, mkdir, -1, GROWS, (const char *path, mode_t mode), path, mode)
FAULTY(int, rmdir, -1, LOOKS, (const char *path), path)
FAULTY(int, unlink, -1, LOOKS, (const char *path), path)
FAULTY(int, link, -1, GROWS, (const char *from, const char *to), from, to)
FAULTY(int, rename, -1, GROWS, (const char *from, const char *to, unsigned how), from, to, how)
FAULTY(struct dirent *, readdir, NULL, LOOKS, (DIR * dir), dir)
FAULTY(int, madvise, -1, FAULT_MEMORY, (void *at, size_t length, enum os_advice how), at, length,
       how)
FAULTY(int, mincore, -1, FAULT_MEMORY, (void *at, size_t length, unsigned char *in), at, length, in)
FAULTY(int, thread_create, EAGAIN, FAULT_MEMORY,
       (pthread_t * thread, void *(*run)(void *), void *argument), thread, run, argument)

static int faulty_open(const char *path, int flags, mode_t mode)
{
    int fd = strikes("open", flags & O_CREAT ? GROWS : LOOKS) ? -1 : real.open(path, flags, mode);
    open_count += fd >= 0;
    return fd;
}

/* As on Linux, a close that fails has still released its descriptor. */
static int faulty_close(int fd)
{
    int result = real.close(fd);
    open_count--;
    return strikes("close", GROWS) ? -1 : result;
}

static DIR *faulty_opendir(const char *path)
{
    DIR *dir = strikes("opendir", LOOKS) ? NULL : real.opendir(path);
    open_count += dir != NULL;
    return dir;
}

static int faulty_closedir(DIR *dir)
{
    int result = real.closedir(dir);
    open_count--;
    return strikes("closedir", LOOKS) ? -1 : result;
}

static size_t shortened(const char *call, size_t length)
{
    return length > 1 && strikes(call, FAULT_SHORT) ? length / 2 : length;
}

static ssize_t faulty_pread(int fd, void *buffer, size_t length, off_t at)
{
    return strikes("pread", LOOKS) ? -1 : real.pread(fd, buffer, shortened("pread", length), at);
}

static ssize_t faulty_pwrite(int fd, const void *buffer, size_t length, off_t at)
{
    return strikes("pwrite", GROWS) ? -1 : real.pwrite(fd, buffer, shortened("pwrite", length), at);
}

static int faulty_fsync(int fd)
{
    (void)fd;
    return strikes("fsync", GROWS) ? -1 : 0;
}

static int faulty_reflink(int to_fd, int from_fd)
{
    return strikes("reflink", GROWS) ? -1 : filesystem_clone(to_fd, from_fd);
}

static void *faulty_mmap(void *at, size_t length, int protection, int flags, int fd, off_t offset)
{
    void *pages = strikes("mmap", FAULT_MEMORY)
                      ? MAP_FAILED
                      : real.mmap(at, length, protection, flags, fd, offset);
    open_count += pages != MAP_FAILED;
    return pages;
}

static int counted_munmap(void *at, size_t length)
{
    open_count--;
    return real.munmap(at, length);
}

static int faulty_getentropy(void *buffer, size_t length)
{
    if (strikes("getentropy", FAULT_IO))
        return -1;
    uint64_t id = ++next_id * 0x9E3779B97F4A7C15;
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)buffer)[i] = (unsigned char)(id >> i % 8 * 8);
    return 0;
}

static int frozen_clock(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_REALTIME)
        return real.clock_gettime(clock, time);
    *time = (struct timespec){.tv_sec = 1750000000, .tv_nsec = 123456789};
    return 0;
}

static bool allocation_fails(void)
{
    return strikes("an allocation", FAULT_MEMORY);
}

static void *jansson_alloc(size_t size)
{
    void *block = strikes("an allocation of jansson", FAULT_MEMORY) ? NULL : malloc(size);
    open_count += block != NULL;
    return block;
}

static void jansson_free(void *block)
{
    open_count -= block != NULL;
    free(block);
}

void injector_install(void)
{
    real = os_calls;
    os_calls.open = faulty_open;
    os_calls.close = faulty_close;
    os_calls.pread = faulty_pread;
    os_calls.pwrite = faulty_pwrite;
    os_calls.fsync = faulty_fsync;
    os_calls.fallocate = faulty_fallocate;
    os_calls.start_writeback = faulty_start_writeback;
    os_calls.reflink = faulty_reflink;
    os_calls.fchmod = faulty_fchmod;
    os_calls.flock = faulty_flock;
    os_calls.fstat = faulty_fstat;
    os_calls.stat = faulty_stat;
    os_calls.lstat = faulty_lstat;
    os_calls.realpath = faulty_realpath;
    os_calls.readlink = faulty_readlink;
    os_calls.getcwd = faulty_getcwd;
    os_calls.mkdir = faulty_mkdir;
    os_calls.rmdir = faulty_rmdir;
    os_calls.unlink = faulty_unlink;
    os_calls.link = faulty_link;
    os_calls.rename = faulty_rename;
    os_calls.opendir = faulty_opendir;
    os_calls.readdir = faulty_readdir;
    os_calls.closedir = faulty_closedir;
    os_calls.mmap = faulty_mmap;
    os_calls.munmap = counted_munmap;
    os_calls.madvise = faulty_madvise;
    os_calls.mincore = faulty_mincore;
    os_calls.getentropy = faulty_getentropy;
    os_calls.clock_gettime = frozen_clock;
    os_calls.thread_create = faulty_thread_create;
    mem_should_fail = allocation_fails;
    json_set_alloc_funcs(jansson_alloc, jansson_free);
}

void injector_seed(unsigned seed)
{
    next_id = (uint64_t)seed << 32;
}

void injector_arm(enum fault_kind kind, long nth, bool lasting)
{
    calls = 0;
    struck = NULL;
    armed.nth = nth;
    armed.lasting = lasting;
    armed.kind = kind;
}

const char *injector_disarm(void)
{
    armed.kind = 0;
    return struck;
}

long injector_open_count(void)
{
    return open_count;
}
