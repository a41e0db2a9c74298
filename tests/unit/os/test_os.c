/* Files, folders and locks, also where the system interrupts or refuses. */
#include "support.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/calls.h"
#include "os/file.h"
#include "os/folder.h"
#include "os/lock.h"
#include "os/process.h"

static ssize_t stuttering_pwrite(int fd, const void *buffer, size_t length, off_t offset)
{
    static unsigned calls;
    errno = EINTR;
    return calls++ % 2 ? -1 : pwrite(fd, buffer, length < 3 ? length : 3, offset);
}

static void interrupted_and_short_writes_are_finished(void **state)
{
    (void)state;
    struct os_file file;
    os_calls.pwrite = stuttering_pwrite;
    assert_ok(os_create(&file, "f", &err));
    assert_ok(os_write(&file, "0123456789", 10, 0, &err));
    assert_ok(os_close_written(&file, &err));
    char *text = get_file("f", NULL);
    assert_string_equal(text, "0123456789");
    free(text);
}

static void reading_past_the_end_is_damage(void **state)
{
    (void)state;
    struct os_file file;
    char buffer[8];
    put_text("f", "12345");
    assert_ok(os_open(&file, "f", &err));
    assert_fails(os_read(&file, buffer, 8, 0, &err), CKPT_DAMAGED, "f: is cut short");
    os_close(&file);
}

static void fifo_is_refused_without_hanging(void **state)
{
    (void)state;
    struct os_file file;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(os_open(&file, "pipe", &err), CKPT_WRONG_FORMAT, "not a regular file");
}

static void direct_io_is_not_enabled_on_a_replaced_file(void **state)
{
    (void)state;
    struct os_file file;
    put_text("f", "old");
    put_text("g", "new");
    assert_ok(os_open(&file, "f", &err));
    assert_ok(os_rename("g", "f", &err));
    assert_false(os_enable_direct(&file, false));
    os_close(&file);
}

static void removing_a_tree_never_follows_symlinks(void **state)
{
    (void)state;
    assert_ok(os_make_dirs("tree/a/b", true, &err));
    assert_ok(os_make_dir("precious", &err));
    put_text("precious/f", "x");
    assert_int_equal(symlink("../../precious", "tree/a/link"), 0);
    assert_int_equal(symlink("precious", "link"), 0);
    assert_ok(os_remove_recursively("tree", &err));
    assert_ok(os_remove_recursively("link/", &err));
    assert_string_equal(listing("."), "precious");
    assert_string_equal(listing("precious"), "f");
}

static int rename_without_flags(const char *from, const char *to, unsigned flags)
{
    errno = EINVAL;
    return flags ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

static void rename_new_keeps_the_target_without_kernel_help(void **state)
{
    (void)state;
    bool swapped = true;
    os_calls.rename = rename_without_flags;
    put_text("a", "1");
    put_text("b", "22");
    assert_fails(os_rename_new("a", "b", &err), CKPT_EXISTS, "cannot rename a to b");
    assert_ok(os_exchange("a", "b", &swapped, &err));
    assert_false(swapped);
    assert_ok(os_rename_new("a", "c", &err));
    assert_int_equal(size_of("b"), 2);
}

static enum os_lock_result try_lock(void)
{
    struct os_lock *lock;
    enum os_lock_result result;
    assert_ok(os_lock_try("lock", &lock, &result, &err));
    os_unlock(lock);
    return result;
}

static void lock_excludes_its_own_process(void **state)
{
    (void)state;
    struct os_lock *lock;
    enum os_lock_result result;
    assert_ok(os_lock_wait("lock", &lock, &result, &err));
    assert_int_equal(try_lock(), OS_LOCK_BUSY);
    os_unlock(lock);
    assert_int_equal(try_lock(), OS_LOCK_HELD);
}

static void lock_dies_with_its_owner_though_a_child_lives(void **state)
{
    (void)state;
    int ready[2];
    pid_t orphan = 0;
    assert_int_equal(pipe(ready), 0);
    pid_t owner = fork();
    if (owner == 0) {
        struct os_lock *lock;
        enum os_lock_result result;
        if (os_lock_wait("lock", &lock, &result, NULL) != CKPT_OK)
            _exit(1);
        orphan = fork() == 0 ? getpid() : 0;
        if (orphan && write(ready[1], &orphan, sizeof orphan) < 0)
            _exit(1);
        sleep(60);
        _exit(0);
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &orphan, sizeof orphan), sizeof orphan);
    enum os_lock_result before = try_lock();
    kill(owner, SIGKILL);
    waitpid(owner, NULL, 0);
    enum os_lock_result after = try_lock();
    kill(orphan, SIGKILL);
    close(ready[0]);
    assert_int_equal(before, OS_LOCK_BUSY);
    assert_int_equal(after, OS_LOCK_HELD);
}

static void cpu_count_follows_affinity(void **state)
{
    (void)state;
    cpu_set_t before;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    unsigned count = os_cpu_count();
    sched_setaffinity(0, sizeof before, &before);
    assert_int_equal(count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(interrupted_and_short_writes_are_finished),
        TEST(reading_past_the_end_is_damage),
        TEST(fifo_is_refused_without_hanging),
        TEST(direct_io_is_not_enabled_on_a_replaced_file),
        TEST(removing_a_tree_never_follows_symlinks),
        TEST(rename_new_keeps_the_target_without_kernel_help),
        TEST(lock_excludes_its_own_process),
        TEST(lock_dies_with_its_owner_though_a_child_lives),
        TEST(cpu_count_follows_affinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
