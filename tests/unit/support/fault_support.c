/* Crashes, failures and lesser filesystems, for the tests of what changes a run. */
#include "fault_support.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/calls.h"
#include "os/folder.h"

enum { CRASHED = 99 };

static struct watch {
    struct os_calls real;
    int countdown; /* 0: never */
    bool lasting, crashing, reached;
    char record[16384];
} watch;

static int (*real_rename)(const char *, const char *, unsigned);

static int rename_without_flags(const char *from, const char *to, unsigned flags)
{
    errno = EINVAL;
    return flags ? -1 : real_rename(from, to, 0);
}

void refuse_rename_flags(void)
{
    real_rename = os_calls.rename;
    os_calls.rename = rename_without_flags;
}

static int flock_refused(int fd, int operation)
{
    (void)fd;
    (void)operation;
    errno = ENOLCK;
    return -1;
}

void refuse_locks(void)
{
    os_calls.flock = flock_refused;
}

static ssize_t pwrite_without_space(int fd, const void *buffer, size_t length, off_t offset)
{
    (void)fd, (void)buffer, (void)length, (void)offset;
    errno = ENOSPC;
    return -1;
}

void fill_the_disk(void)
{
    os_calls.pwrite = pwrite_without_space;
}

static bool change_fails(const char *kind, const char *path)
{
    size_t used = strlen(watch.record);
    snprintf(watch.record + used, sizeof watch.record - used, "%s %s,", kind, path_name(path));
    bool due = watch.countdown > 0 && --watch.countdown == 0;
    if (due && watch.crashing)
        _exit(CRASHED);
    watch.reached |= due;
    errno = EIO;
    return due || (watch.reached && watch.lasting);
}

static int watched_rename(const char *from, const char *to, unsigned flags)
{
    return change_fails("rename", to) ? -1 : watch.real.rename(from, to, flags);
}

static int watched_unlink(const char *path)
{
    return change_fails("unlink", path) ? -1 : watch.real.unlink(path);
}

static int watched_fsync(int fd)
{
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    assert_true(readlink(link, path, sizeof path - 1) > 0);
    return change_fails("sync", path) ? -1 : watch.real.fsync(fd);
}

void fail_change(int nth, bool lasting)
{
    watch = (struct watch){.real = os_calls, .countdown = nth, .lasting = lasting};
    os_calls.rename = watched_rename;
    os_calls.unlink = watched_unlink;
    os_calls.fsync = watched_fsync;
}

bool stop_failing(void)
{
    os_calls = watch.real;
    return watch.reached;
}

void record_changes(void)
{
    fail_change(0, false);
}

bool happened_in_order(const char *changes)
{
    const char *rest = watch.record;
    while (rest && *changes) {
        char wanted[256];
        size_t length = strcspn(changes, ",");
        snprintf(wanted, sizeof wanted, "%.*s", (int)length, changes);
        rest = strstr(rest, wanted);
        rest = rest ? rest + length : NULL;
        changes += length + (changes[length] == ',');
    }
    return rest != NULL;
}

static int exit_status_of(pid_t child)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

bool crashes_at(int nth, ckpt_status (*job)(void))
{
    pid_t child = fork();
    if (child == 0) {
        fail_change(nth, false);
        watch.crashing = true;
        _exit(job());
    }
    int status = exit_status_of(child);
    assert_true(status == CKPT_OK || status == CRASHED);
    return status == CRASHED;
}

int count_outcomes(int count, ckpt_status (*job)(void), ckpt_status status, ckpt_status otherwise)
{
    int gate[2];
    assert_int_equal(pipe(gate), 0);
    for (int i = 0; i < count; i++) {
        if (fork() == 0) {
            char byte;
            close(gate[1]);
            _exit(read(gate[0], &byte, 1) == 0 ? job() : CRASHED);
        }
    }
    close(gate[0]);
    close(gate[1]);
    int matches = 0;
    for (int i = 0; i < count; i++) {
        int ended = 0;
        assert_true(wait(&ended) > 0 && WIFEXITED(ended));
        if (WEXITSTATUS(ended) == status)
            matches++;
        else
            assert_int_equal(WEXITSTATUS(ended), otherwise);
    }
    return matches;
}

const char *only_match(const char *folder, const char *prefix, const char *rest)
{
    static char path[4096];
    glob_t found;
    snprintf(path, sizeof path, "%s/%s*", folder, prefix);
    assert_int_equal(glob(path, 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    snprintf(path, sizeof path, "%s%s", found.gl_pathv[0], rest);
    globfree(&found);
    return path;
}

void remove_tree(const char *path)
{
    assert_ok(os_remove_recursively(path, &err));
}
