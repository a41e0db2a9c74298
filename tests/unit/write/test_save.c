/* What saving one file does to the folder: destinations, modes, syncs, failures and other saves. */
#include "models.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/calls.h"

#define DEFAULTS ((ckpt_options){0})

static struct os_calls real;

static void staging_ignores_tmpdir_and_takes_any_name(void **state)
{
    (void)state;
    char name[256] = "";
    memset(name, 'n', 243);
    memcpy(name + 243, ".safetensors", sizeof ".safetensors");
    setenv("TMPDIR", "nowhere", 1);
    assert_ok(save_model(name, 1, DEFAULTS));
    unsetenv("TMPDIR");
    assert_string_equal(listing("."), name);
    assert_int_equal(model_value(name), 1);
}

static void a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode(void **state)
{
    (void)state;
    assert_ok(save_model(MODEL, 1, DEFAULTS));
    assert_int_equal(mode_of(MODEL), 0644);
    const unsigned modes[] = {0640, 0666, 0400};
    for (size_t i = 0; i < 3; i++) {
        chmod(MODEL, modes[i]);
        assert_ok(save_model(MODEL, 2, DEFAULTS));
        assert_int_equal(mode_of(MODEL), modes[i]);
    }
}

static void a_folder_stands_for_its_model_and_must_exist(void **state)
{
    (void)state;
    assert_fails(save_model("out/" MODEL, 1, DEFAULTS), CKPT_NOT_FOUND, "no folder out");
    assert_fails(save_model("out/", 1, DEFAULTS), CKPT_NOT_FOUND, "no folder out");
    assert_string_equal(listing("."), "");
    mkdir("out", 0777);
    assert_ok(save_model("out", 1, DEFAULTS));
    assert_string_equal(listing("out"), MODEL);
}

static void a_symlink_is_replaced_and_a_fifo_refused(void **state)
{
    (void)state;
    assert_ok(save_model("blob", 1, DEFAULTS));
    assert_int_equal(symlink("blob", MODEL), 0);
    assert_ok(save_model(MODEL, 2, DEFAULTS));
    assert_int_equal(model_value("blob"), 1);
    assert_int_equal(model_value(MODEL), 2);
    assert_int_equal(mkfifo("fifo", 0666), 0);
    assert_fails(save_model("fifo", 1, DEFAULTS), CKPT_INVALID, "not a regular file");
}

static void mapped_views_can_be_saved_over_their_file(void **state)
{
    (void)state;
    ckpt_reader *reader;
    ckpt_dict *views;
    assert_ok(save_model(MODEL, 7, DEFAULTS));
    assert_ok(ckpt_reader_open(MODEL, NULL, &reader, &err));
    assert_ok(ckpt_reader_map(reader, &views, &err));
    assert_ok(ckpt_dict_save(views, MODEL, NULL, &err));
    assert_int_equal(*(char *)ckpt_dict_at(views, 5)->data, 7);
    assert_int_equal(model_value(MODEL), 7);
    ckpt_dict_free(views);
    ckpt_reader_free(reader);
}

static char events[16];
static char failing_event;

static int record(char event)
{
    events[strlen(events)] = event;
    errno = EIO;
    return event == failing_event ? -1 : 0;
}

static int record_sync(int fd)
{
    struct stat info;
    fstat(fd, &info);
    return record(S_ISDIR(info.st_mode) ? 'D' : 'F');
}

static int record_rename(const char *from, const char *to, unsigned flags)
{
    return record('R') == 0 ? real.rename(from, to, flags) : -1;
}

static ckpt_status save_recorded(int value, uint32_t flags, char failing)
{
    memset(events, 0, sizeof events);
    failing_event = failing;
    os_calls.fsync = record_sync;
    os_calls.rename = record_rename;
    return save_model(MODEL, value, (ckpt_options){.flags = flags});
}

static void the_file_is_synced_then_renamed_then_the_folder_synced(void **state)
{
    (void)state;
    assert_ok(save_recorded(1, 0, 0));
    assert_string_equal(events, "FRD");
    assert_ok(save_recorded(2, CKPT_NO_SYNC, 0));
    assert_string_equal(events, "R");
    assert_fails(save_recorded(3, 0, 'F'), CKPT_IO, MODEL);
    assert_fails(save_recorded(4, 0, 'R'), CKPT_IO, MODEL);
    assert_int_equal(model_value(MODEL), 2);
    assert_fails(save_recorded(5, 0, 'D'), CKPT_NOT_DURABLE, "power cut");
    assert_int_equal(model_value(MODEL), 5);
    assert_string_equal(listing("."), MODEL);
}

static ssize_t disk_full(int fd, const void *buffer, size_t length, off_t offset)
{
    (void)fd;
    (void)buffer;
    (void)length;
    (void)offset;
    errno = ENOSPC;
    return -1;
}

static int32_t cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done == total;
}

static void a_full_disk_or_a_cancel_leaves_the_old_file_and_no_debris(void **state)
{
    (void)state;
    assert_ok(save_model(MODEL, 1, DEFAULTS));
    assert_fails(save_model(MODEL, 2, (ckpt_options){.progress = cancel}), CKPT_CANCELLED, MODEL);
    assert_string_equal(listing("."), MODEL);
    os_calls.pwrite = disk_full;
    assert_fails(save_model(MODEL, 2, DEFAULTS), CKPT_NO_SPACE, "no space");
    assert_int_equal(err.os_error, ENOSPC);
    assert_string_equal(listing("."), MODEL);
    assert_int_equal(model_value(MODEL), 1);
}

static int wait_for(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static int32_t die(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    (void)done;
    (void)total;
    return raise(SIGKILL);
}

static void kill_a_save(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(save_model(MODEL, 9, (ckpt_options){.progress = die}));
    assert_true(WIFSIGNALED(wait_for(child)));
}

static void the_next_save_clears_what_a_killed_one_left(void **state)
{
    (void)state;
    assert_ok(save_model(MODEL, 1, DEFAULTS));
    kill_a_save();
    assert_int_equal(model_value(MODEL), 1);
    assert_string_not_equal(listing("."), MODEL);
    assert_ok(save_model(MODEL, 2, DEFAULTS));
    assert_string_equal(listing("."), MODEL);
}

static void a_symlink_in_place_of_the_staging_is_not_followed(void **state)
{
    (void)state;
    kill_a_save();
    char *hidden = strdup(listing("."));
    assert_int_equal(rename(hidden, "elsewhere"), 0);
    assert_int_equal(symlink("elsewhere", hidden), 0);
    free(hidden);
    assert_ok(save_model(MODEL, 2, DEFAULTS));
    assert_int_equal(model_value(MODEL), 2);
    assert_string_not_equal(listing("elsewhere"), "");
}

static int32_t save_meanwhile(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    (void)done;
    (void)total;
    assert_ok(save_model(MODEL, 1, DEFAULTS));
    return 0;
}

static void a_save_in_progress_is_neither_cleared_nor_waited_for(void **state)
{
    (void)state;
    assert_ok(save_model(MODEL, 2, (ckpt_options){.progress = save_meanwhile}));
    assert_int_equal(model_value(MODEL), 2);
    assert_string_equal(listing("."), MODEL);
}

static DIR *forbid_listing_here(const char *path)
{
    assert_string_not_equal(path, ".");
    return real.opendir(path);
}

static void a_save_does_not_list_the_folder(void **state)
{
    (void)state;
    os_calls.opendir = forbid_listing_here;
    assert_ok(save_model(MODEL, 1, DEFAULTS));
    assert_ok(save_model(MODEL, 2, DEFAULTS));
}

static void a_forked_child_saves_with_threads_too(void **state)
{
    (void)state;
    uint64_t count = 9 << 20;
    void *zeros = calloc(count, 1);
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "t", CKPT_U8, 1, &count, zeros, &err));
    assert_ok(ckpt_dict_save(dict, "parent", NULL, &err));
    pid_t child = fork();
    if (child == 0)
        _exit(ckpt_dict_save(dict, "child", NULL, NULL));
    assert_int_equal(wait_for(child), 0);
    assert_int_equal(size_of("child"), size_of("parent"));
    ckpt_dict_free(dict);
    free(zeros);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(staging_ignores_tmpdir_and_takes_any_name),
        TEST(a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode),
        TEST(a_folder_stands_for_its_model_and_must_exist),
        TEST(a_symlink_is_replaced_and_a_fifo_refused),
        TEST(mapped_views_can_be_saved_over_their_file),
        TEST(the_file_is_synced_then_renamed_then_the_folder_synced),
        TEST(a_full_disk_or_a_cancel_leaves_the_old_file_and_no_debris),
        TEST(the_next_save_clears_what_a_killed_one_left),
        TEST(a_symlink_in_place_of_the_staging_is_not_followed),
        TEST(a_save_in_progress_is_neither_cleared_nor_waited_for),
        TEST(a_save_does_not_list_the_folder),
        TEST(a_forked_child_saves_with_threads_too),
    };
    real = os_calls;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
