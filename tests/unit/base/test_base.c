/* Errors, struct sizes, text, paths and checksums. */
#include "support.h"

#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "base/path.h"
#include "base/sized.h"
#include "base/text.h"

static void long_message_keeps_place_and_cause(void **state)
{
    (void)state;
    char name[3001] = "";
    for (size_t i = 0; i < sizeof name - 1; i += 2)
        memcpy(name + i, "\xC3\xA9", 3);
    assert_fails(error_from_os(&err, ENOSPC, "out/%s: cannot write it", name), CKPT_NO_SPACE,
                 "cannot write it: no space left on device");
    assert_true(text_starts_with(err.message, "out/"));
    assert_true(text_is_valid(err.message));
    assert_int_equal(err.os_error, ENOSPC);
}

static void message_grows_at_both_ends(void **state)
{
    (void)state;
    error_fill(&err, CKPT_IO, EIO, "middle");
    assert_fails(error_prepend(&err, CKPT_IO, "%d ", 1), CKPT_IO, "1 middle");
    assert_fails(error_append(&err, CKPT_NOT_DURABLE, " %d", 3), CKPT_NOT_DURABLE, "1 middle 3");
    assert_int_equal(err.os_error, EIO);
    assert_int_equal(error_append(NULL, CKPT_IO, "nowhere"), CKPT_IO);
}

static void every_status_has_a_name(void **state)
{
    (void)state;
    for (ckpt_status status = CKPT_OK; status <= CKPT_WRONG_FORMAT; status++)
        assert_string_not_equal(ckpt_status_name(status), "unknown");
    assert_string_equal(ckpt_status_name(-1), "unknown");
}

static void older_struct_gets_defaults(void **state)
{
    (void)state;
    ckpt_options older = {.size = 16, .flags = CKPT_NO_SYNC, .max_shard_size = 99};
    ckpt_options ours;
    assert_ok(SIZED_READ(ckpt_options, &ours, &older, &err));
    assert_int_equal(ours.flags, CKPT_NO_SYNC);
    assert_int_equal(ours.max_shard_size, 0);
    older.size = 0;
    assert_fails(SIZED_READ(ckpt_options, &ours, &older, &err), CKPT_INVALID,
                 "set it to sizeof(ckpt_options)");
    older.size = sizeof(void *);
    assert_fails(SIZED_READ(ckpt_options, &ours, &older, &err), CKPT_INVALID,
                 "set it to sizeof(ckpt_options)");
}

static void newer_struct_is_too_new_only_when_used(void **state)
{
    (void)state;
    struct {
        ckpt_options known;
        uint64_t added;
    } newer = {{.size = sizeof newer, .threads = 3}, 0};
    ckpt_options ours;
    assert_ok(SIZED_READ(ckpt_options, &ours, &newer, &err));
    assert_int_equal(ours.threads, 3);
    newer.added = 1;
    assert_fails(SIZED_READ(ckpt_options, &ours, &newer, &err), CKPT_TOO_NEW, "ckpt_options");
}

static void only_well_formed_text_is_valid(void **state)
{
    (void)state;
    assert_true(text_is_valid("a\xC3\xA9\xE2\x82\xAC\xF4\x8F\xBF\xBF\xC0\x80"));
    const char *bad[] = {"\x80",         "\xC1\xBF",         "\xC3", "\xE0\x9F\xBF",
                         "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xFF"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_false(text_is_valid(bad[i]));
}

static bool always(void)
{
    return true;
}

static void text_reports_lack_of_memory_at_the_end(void **state)
{
    (void)state;
    struct text text = {0};
    char *string;
    text_add(&text, "a");
    mem_should_fail = always;
    text_format(&text, "%100d", 1);
    mem_should_fail = NULL;
    text_add(&text, "b");
    assert_fails(text_finish(&text, &string, &err), CKPT_NO_MEMORY, "out of memory");
    assert_null(string);
}

static void names_that_leave_a_folder_are_recognised(void **state)
{
    (void)state;
    const char *outside[] = {"", ".", "..", "/a", "a/", "a//b", "a/../b", "../a", "a/."};
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++)
        assert_false(path_stays_inside(outside[i]));
    assert_true(path_stays_inside(".a/.../..b"));
}

static void parent_ignores_extra_slashes(void **state)
{
    (void)state;
    const char *cases[][2] = {{"a", "."}, {"/a", "/"}, {"/", "/"}, {"a//b/", "a"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct path parent;
        assert_ok(path_parent(&parent, cases[i][0], &err));
        assert_string_equal(parent.text, cases[i][1]);
    }
}

static void crc_is_the_standard_one_and_joins_in_any_order(void **state)
{
    (void)state;
    assert_int_equal(crc32_update(0, "123456789", 9), 0xCBF43926);
    assert_int_equal(crc32_contribution(crc32_update(0, "89", 2), 0) ^
                         crc32_contribution(crc32_update(0, "123", 3), 6) ^
                         crc32_contribution(crc32_update(0, "4567", 4), 2),
                     0xCBF43926);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(long_message_keeps_place_and_cause),
        TEST(message_grows_at_both_ends),
        TEST(every_status_has_a_name),
        TEST(older_struct_gets_defaults),
        TEST(newer_struct_is_too_new_only_when_used),
        TEST(only_well_formed_text_is_valid),
        TEST(text_reports_lack_of_memory_at_the_end),
        TEST(names_that_leave_a_folder_are_recognised),
        TEST(parent_ignores_extra_slashes),
        TEST(crc_is_the_standard_one_and_joins_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
