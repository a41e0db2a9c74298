/* Files, folders and locks, also where the system interrupts or refuses. */
#include "support.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/calls.h"
#include "os/file.h"
#include "os/folder.h"
#include "os/lock.h"
#include "os/process.h"
#include "os/socket.h"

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

static uint64_t transferred;

static ssize_t pwrite_as_on_macos(int fd, const void *buffer, size_t length, off_t offset)
{
    (void)fd, (void)buffer;
    errno = EINVAL;
    if (length > INT_MAX || (uint64_t)offset != transferred)
        return -1;
    transferred += length;
    return (ssize_t)length;
}

static ssize_t pread_as_on_macos(int fd, void *buffer, size_t length, off_t offset)
{
    return pwrite_as_on_macos(fd, buffer, length, offset);
}

static void a_transfer_of_2_gib_goes_in_parts(void **state)
{
    (void)state;
    struct os_file file;
    size_t length = (size_t)INT_MAX + 5;
    void *untouched = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(untouched != MAP_FAILED);
    os_calls.pwrite = pwrite_as_on_macos;
    os_calls.pread = pread_as_on_macos;
    assert_ok(os_create(&file, "f", &err));
    assert_ok(os_write(&file, untouched, length, 0, &err));
    assert_ok(os_read(&file, untouched, length, length, &err));
    assert_int_equal(transferred, 2 * length);
    os_close(&file);
    munmap(untouched, length);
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

static void the_real_renames_never_replace_a_file(void **state)
{
    (void)state;
    bool swapped;
    put_text("a", "1");
    put_text("b", "22");
    assert_fails(os_rename_new("a", "b", &err), CKPT_EXISTS, "cannot rename a to b");
    assert_ok(os_exchange("a", "b", &swapped, &err));
    assert_int_equal(swapped, LINUX_LAYER);
    assert_int_equal(size_of(swapped ? "b" : "a"), 1);
    assert_int_equal(size_of(swapped ? "a" : "b"), 2);
}

static void a_hard_link_to_a_symlink_is_a_symlink(void **state)
{
    (void)state;
    bool linked;
    struct os_info info;
    put_text("f", "x");
    assert_int_equal(symlink("f", "a"), 0);
    assert_ok(os_link("a", "b", &linked, &err));
    assert_ok(os_lstat("b", &info, &err));
    assert_int_equal(info.kind, OS_SYMLINK);
}

static void a_socket_is_closed_on_exec(void **state)
{
    (void)state;
    int fd = os_open_socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    close(fd);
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

static void cpu_count_follows_affinity_on_linux(void **state)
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
    assert_int_equal(count, LINUX_LAYER ? 1 : sysconf(_SC_NPROCESSORS_ONLN));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(interrupted_and_short_writes_are_finished),
        TEST(a_transfer_of_2_gib_goes_in_parts),
        TEST(reading_past_the_end_is_damage),
        TEST(fifo_is_refused_without_hanging),
        TEST(direct_io_is_not_enabled_on_a_replaced_file),
        TEST(removing_a_tree_never_follows_symlinks),
        TEST(rename_new_keeps_the_target_without_kernel_help),
        TEST(the_real_renames_never_replace_a_file),
        TEST(a_hard_link_to_a_symlink_is_a_symlink),
        TEST(a_socket_is_closed_on_exec),
        TEST(lock_excludes_its_own_process),
        TEST(lock_dies_with_its_owner_though_a_child_lives),
        TEST(cpu_count_follows_affinity_on_linux),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
