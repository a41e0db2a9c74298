/* Work folders, and replacing a folder with and without an atomic exchange. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fault_support.h"
#include "io/replace.h"
#include "os/calls.h"

static const struct workplace place = {.folder = "home", .prefix = ".x-"};
static const struct io io = {0};

static void start_with_old(void)
{
    remove_tree("home");
    assert_int_equal(mkdir("home", 0777), 0);
    assert_int_equal(mkdir("home/x", 0777), 0);
    put_text("home/x/file", "old");
}

static ckpt_status publish(bool replacing)
{
    struct workdir work = {0};
    struct path file;
    assert_ok(workdir_open(&work, &place, &err));
    assert_ok(path_join(&file, work.path, "file", &err));
    put_text(file.text, "new");
    ckpt_status status = replace_publish(&place, &work, "x", replacing, &io, &err);
    workdir_close(&work);
    return status;
}

static ckpt_status replace(void)
{
    return publish(true);
}

/* Looks as a reader does. */
static bool reads_new(void)
{
    struct strings names = {0};
    struct path path;
    assert_ok(replace_list(&place, &names, &err));
    assert_true(strings_contain(&names, "x"));
    strings_clear(&names);
    assert_ok(replace_locate(&place, "x", &path, &err));
    assert_ok(path_join(&path, path.text, "file", &err));
    char *text = get_file(path.text, NULL);
    bool is_new = strcmp(text, "new") == 0;
    assert_true(is_new || strcmp(text, "old") == 0);
    free(text);
    return is_new;
}

static void assert_next_writer_agrees_with_readers(void)
{
    bool was_new = reads_new();
    workdir_reap(&place, &io);
    assert_ok(replace_finish(&place, &err));
    workdir_reap(&place, &io);
    assert_string_equal(listing("home"), "x");
    assert_int_equal(reads_new(), was_new);
}

static void a_replacement_leaves_only_the_new_folder(void **state)
{
    (void)state;
    start_with_old();
    assert_ok(replace());
    assert_true(reads_new());
    assert_string_equal(listing("home"), "x");
}

static void a_taken_name_is_not_replaced_unasked(void **state)
{
    (void)state;
    start_with_old();
    assert_fails(publish(false), CKPT_EXISTS, "home/x");
    assert_false(reads_new());
    assert_string_equal(listing("home"), "x");
}

static void the_intent_is_durable_before_the_old_folder_moves(void **state)
{
    (void)state;
    start_with_old();
    refuse_rename_flags();
    record_changes();
    assert_ok(replace());
    assert_true(happened_in_order("sync .x-work,rename .x-pending-x,sync home,rename .x-work,"
                                  "rename x,sync home,unlink file"));
}

static void a_crash_at_any_step_leaves_the_old_or_the_new(void **state)
{
    (void)state;
    bool saw_gap = false;
    for (int nfs = 0; nfs < 2; nfs++) {
        if (nfs)
            refuse_rename_flags();
        for (int nth = 1; start_with_old(), crashes_at(nth, replace); nth++) {
            saw_gap |= !exists("home/x");
            assert_next_writer_agrees_with_readers();
        }
    }
    assert_true(saw_gap);
}

static void a_failure_at_any_step_says_which_folder_stands(void **state)
{
    (void)state;
    refuse_rename_flags();
    for (int lasting = 0; lasting < 2; lasting++) {
        for (int nth = 1, reached = true; reached; nth++) {
            start_with_old();
            fail_change(nth, lasting);
            ckpt_status status = replace();
            reached = stop_failing();
            assert_int_equal(reads_new(), status == CKPT_OK || status == CKPT_NOT_DURABLE);
            assert_next_writer_agrees_with_readers();
        }
    }
}

static void the_old_folder_stays_until_the_exchange_is_durable(void **state)
{
    (void)state;
    start_with_old();
    fail_change(LINUX_LAYER ? 3 : 10, false); /* the last sync, after one rename or seven tries */
    assert_fails(replace(), CKPT_NOT_DURABLE, "power cut");
    stop_failing();
    assert_true(exists(only_match("home", ".x-work-", "/file")));
    record_changes();
    workdir_reap(&place, &io);
    assert_true(happened_in_order("sync home,unlink file"));
}

static void only_work_without_an_owner_is_reaped(void **state)
{
    (void)state;
    struct workdir work = {0};
    start_with_old();
    put_text("home/.x-work-notes", "not a name of ours");
    assert_ok(workdir_open(&work, &place, &err));
    assert_ok(workdir_discard(&place, "home/x", &err));
    workdir_reap(&place, &io);
    assert_true(exists(work.path));
    workdir_close(&work);
    assert_string_equal(listing("home"), ".x-work-notes");
}

static void work_begun_without_locks_is_never_reaped(void **state)
{
    (void)state;
    struct workdir work = {0};
    start_with_old();
    struct os_calls with_locks = os_calls;
    refuse_locks();
    assert_ok(workdir_open(&work, &place, &err));
    os_calls = with_locks;
    workdir_reap(&place, &io);
    assert_true(exists(work.path));
    workdir_close(&work);
    assert_string_equal(listing("home"), "x");
}

static void reaping_never_follows_a_symlink(void **state)
{
    (void)state;
    start_with_old();
    assert_int_equal(symlink("x", "home/.x-work-0123456789abcdef0123456789abcdef"), 0);
    workdir_reap(&place, &io);
    assert_true(exists("home/x/file"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_replacement_leaves_only_the_new_folder),
        TEST(a_taken_name_is_not_replaced_unasked),
        TEST(the_intent_is_durable_before_the_old_folder_moves),
        TEST(a_crash_at_any_step_leaves_the_old_or_the_new),
        TEST(a_failure_at_any_step_says_which_folder_stands),
        TEST(the_old_folder_stays_until_the_exchange_is_durable),
        TEST(only_work_without_an_owner_is_reaped),
        TEST(work_begun_without_locks_is_never_reaped),
        TEST(reaping_never_follows_a_symlink),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
