/* Making durable what another tool wrote. */
#include <errno.h>
#include <sys/stat.h>

#include "fault_support.h"
#include "os/calls.h"

static void make_checkpoint(void)
{
    assert_int_equal(mkdir("out", 0777) | mkdir("out/step", 0777) | mkdir("out/step/sub", 0777), 0);
    put_text("out/step/sub/state", "1");
}

static void a_folder_is_synced_from_its_files_up_to_its_parents(void **state)
{
    (void)state;
    make_checkpoint();
    record_changes();
    assert_ok(ckpt_path_sync("out/step/", &err));
    assert_true(happened_in_order("sync state,sync sub,sync step,sync out"));
}

static void a_file_is_synced_with_the_names_that_lead_to_it(void **state)
{
    (void)state;
    make_checkpoint();
    record_changes();
    assert_ok(ckpt_path_sync("out/step/sub/state", &err));
    assert_true(happened_in_order("sync state,sync sub,sync step,sync out"));
    assert_fails(ckpt_path_sync("out/absent", &err), CKPT_NOT_FOUND, "out/absent");
}

static void each_failed_sync_is_reported(void **state)
{
    (void)state;
    make_checkpoint();
    for (int nth = 1; nth <= 4; nth++) {
        fail_change(nth, false);
        assert_fails(ckpt_path_sync("out/step", &err), CKPT_IO, "out");
        assert_true(stop_failing());
    }
}

static int sync_only_files(int fd)
{
    struct stat info;
    errno = EINVAL;
    return fstat(fd, &info) == 0 && S_ISREG(info.st_mode) ? 0 : -1;
}

static void a_filesystem_that_cannot_sync_folders_is_no_failure(void **state)
{
    (void)state;
    make_checkpoint();
    os_calls.fsync = sync_only_files;
    assert_ok(ckpt_path_sync("out/step", &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_folder_is_synced_from_its_files_up_to_its_parents),
        TEST(a_file_is_synced_with_the_names_that_lead_to_it),
        TEST(each_failed_sync_is_reported),
        TEST(a_filesystem_that_cannot_sync_folders_is_no_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
