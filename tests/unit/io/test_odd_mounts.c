/* A mount that cannot seek, and a copy of a run that is made of symlinks. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "fault_support.h"
#include "os/calls.h"
#include "run_support.h"

static int answer;

static ssize_t refuse_write(int fd, const void *buffer, size_t length, off_t offset)
{
    (void)fd, (void)buffer, (void)length, (void)offset;
    errno = answer;
    return -1;
}

static ssize_t refuse_read(int fd, void *buffer, size_t length, off_t offset)
{
    return refuse_write(fd, buffer, length, offset);
}

static void a_mount_without_seeks_is_named_with_the_way_out(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    save_step(run, 1, NO_LOSS);
    os_calls.pwrite = refuse_write;
    const int answers[] = {EINVAL, EOPNOTSUPP, ESPIPE};
    for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) {
        answer = answers[i];
        assert_fails(try_save(run, 2, NO_LOSS, 0), CKPT_IO, "mounted bucket");
        assert_contains(err.message, "use a local folder");
    }
    os_calls.pread = refuse_read;
    assert_fails(try_resume(run), CKPT_IO, "mounted bucket");
    assert_string_equal(listing("out"), ".ckpt checkpoint-1");
    ckpt_run_free(run);
}

static void shell(const char *command)
{
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

static ckpt_run *open_copy_of_symlinks(void)
{
    ckpt_run *run = open_run("out", NULL);
    save_step(run, 1, 0.5);
    save_step(run, 2, 0.4);
    ckpt_run_free(run);
    shell("cp -rs \"$(pwd -P)/out\" copy");
    return open_run("copy", NULL);
}

static void a_copy_of_symlinks_resumes_and_says_why_it_cannot_be_changed(void **state)
{
    (void)state;
    ckpt_run *run = open_copy_of_symlinks();
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    assert_fails(try_save(run, 3, 0.3, 0), CKPT_IO, "copy/.ckpt/lock is a symlink");
    assert_contains(err.message, "cp -rL");
    assert_int_equal(unlink("copy/.ckpt/lock"), 0);
    assert_fails(ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err), CKPT_IO,
                 "history.jsonl is a symlink");
    ckpt_run_free(run);

    shell("cp -rL copy real");
    run = open_run("real", POLICY(.keep_last = 1));
    save_step(run, 3, 0.3);
    assert_string_equal(steps_of(run), "3");
    ckpt_run_free(run);
}

static void a_copy_whose_original_has_moved_is_neither_damaged_nor_empty(void **state)
{
    (void)state;
    ckpt_run *run = open_copy_of_symlinks();
    remove_tree("out/checkpoint-2");
    assert_fails(try_resume(run), CKPT_IO, "out/checkpoint-2/ckpt.json, which is not there");
    assert_fails(ckpt_verify("copy", NULL, NULL, NULL, &err), CKPT_IO, "is a symlink");
    assert_int_equal(resume_step(run, 1), 1);
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_mount_without_seeks_is_named_with_the_way_out),
        TEST(a_copy_of_symlinks_resumes_and_says_why_it_cannot_be_changed),
        TEST(a_copy_whose_original_has_moved_is_neither_damaged_nor_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
