/* Restores: what becomes of each name, and that a refusal touches nothing. */
#include <string.h>

#include "support.h"

static float stored[2][6] = {{1, 2, 3, 4, 5, 6}, {7, 8, 9, 10, 11, 12}};
static float target[2][6];
static const float zeros[2][6];
static ckpt_report *report;

/* Each letter of `names` is a [2, 3] tensor, at the row of `memory` that its digit gives. */
static ckpt_dict *make(const char *names, const char *rows, float (*memory)[6])
{
    ckpt_dict *dict = ckpt_dict_new();
    for (size_t i = 0; names[i]; i++)
        assert_ok(ckpt_dict_add(dict, (char[]){names[i], '\0'}, CKPT_F32, 2, (uint64_t[]){2, 3},
                                memory[rows[i] - '0'], &err));
    return dict;
}

/* Restores a file of "a" and "b" into `targets`, which it frees. */
static ckpt_status restore(ckpt_dict *targets, uint32_t flags)
{
    ckpt_dict *dict = make("ab", "01", stored);
    ckpt_reader *reader = NULL;
    assert_ok(ckpt_dict_save(dict, "model.safetensors", NULL, &err));
    assert_ok(ckpt_reader_open("model.safetensors", NULL, &reader, &err));
    memset(target, 0, sizeof target);
    ckpt_report_free(report);
    ckpt_restore_rules rules = {.size = sizeof rules, .flags = flags};
    ckpt_status status = ckpt_reader_restore(reader, targets, &rules, &report, &err);
    if (status != CKPT_OK)
        assert_memory_equal(target, zeros, sizeof target);
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
    ckpt_dict_free(targets);
    return status;
}

static void assert_outcome(int32_t outcome, const char *names)
{
    const ckpt_dict *tensors = ckpt_report_tensors(report, outcome);
    assert_non_null(tensors);
    assert_int_equal(ckpt_dict_count(tensors), strlen(names));
    for (size_t i = 0; names[i]; i++)
        assert_int_equal(ckpt_dict_at(tensors, i)->name[0], names[i]);
}

static void assert_report(const char *loaded, const char *missing, const char *unexpected)
{
    assert_outcome(CKPT_OUTCOME_LOADED, loaded);
    assert_outcome(CKPT_OUTCOME_MISSING, missing);
    assert_outcome(CKPT_OUTCOME_UNEXPECTED, unexpected);
}

static void strict_fails_on_stray_names_and_still_reports_them(void **state)
{
    (void)state;
    assert_fails(restore(make("ac", "01", target), 0), CKPT_MISMATCH,
                 "lacks 1 tensor (\"c\") and holds 1 unexpected tensor (\"b\")");
    assert_report("a", "c", "b");
}

static void partial_loads_what_matches_and_leaves_the_rest(void **state)
{
    (void)state;
    assert_ok(restore(make("ac", "01", target), CKPT_RESTORE_PARTIAL));
    assert_report("a", "c", "b");
    assert_memory_equal(target[0], stored[0], sizeof target[0]);
    assert_memory_equal(target[1], zeros, sizeof target[1]);
}

static void another_shape_or_dtype_fails_even_a_partial_restore(void **state)
{
    (void)state;
    ckpt_dict *targets = make("a", "0", target);
    assert_ok(ckpt_dict_add(targets, "b", CKPT_F32, 2, (uint64_t[]){3, 2}, target[1], &err));
    assert_fails(restore(targets, CKPT_RESTORE_PARTIAL), CKPT_MISMATCH,
                 "\"b\" is [2, 3] in the file and [3, 2]");
    targets = make("a", "0", target);
    assert_ok(ckpt_dict_add(targets, "b", CKPT_I32, 2, (uint64_t[]){2, 3}, target[1], &err));
    assert_fails(restore(targets, CKPT_RESTORE_PARTIAL), CKPT_MISMATCH, "F32 in the file and I32");
}

static void a_tied_name_is_loaded_when_the_other_is(void **state)
{
    (void)state;
    assert_ok(restore(make("Aabc", "0011", target), 0));
    assert_report("Aabc", "", "");
    assert_memory_equal(target, stored, sizeof target);
}

static void tied_targets_stored_with_different_values_are_refused(void **state)
{
    (void)state;
    assert_fails(restore(make("ab", "00", target), CKPT_RESTORE_PARTIAL), CKPT_MISMATCH,
                 "different values");
}

static void loading_nothing_is_an_error(void **state)
{
    (void)state;
    assert_fails(restore(make("x", "0", target), CKPT_RESTORE_PARTIAL), CKPT_MISMATCH,
                 "nothing would be loaded");
    assert_report("", "x", "ab");
}

static void an_unknown_rule_is_too_new(void **state)
{
    (void)state;
    assert_fails(restore(make("ab", "01", target), 1U << 30), CKPT_TOO_NEW, "ckpt_restore_rules");
    assert_null(report);
}

/* Checks a restore of "a" and "b" into `targets`, which it frees. */
static ckpt_status check(ckpt_dict *targets, uint32_t flags)
{
    ckpt_dict *listed = make("ab", "01", stored);
    memset(target, 0, sizeof target);
    ckpt_report_free(report);
    ckpt_restore_rules rules = {.size = sizeof rules, .flags = flags};
    ckpt_status status =
        ckpt_restore_rules_check(&rules, "parts", listed, targets, NULL, &report, &err);
    assert_memory_equal(target, zeros, sizeof target);
    ckpt_dict_free(listed);
    ckpt_dict_free(targets);
    return status;
}

static void a_check_reports_as_a_restore_does_and_moves_nothing(void **state)
{
    (void)state;
    assert_ok(check(make("ab", "00", target), 0));
    assert_report("ab", "", "");
    assert_fails(check(make("ac", "01", target), 0), CKPT_MISMATCH, "parts lacks 1 tensor");
    assert_report("a", "c", "b");

    ckpt_dict *turned = ckpt_dict_new();
    assert_ok(ckpt_dict_add(turned, "a", CKPT_F32, 2, (uint64_t[]){3, 2}, target, &err));
    assert_fails(check(turned, CKPT_RESTORE_PARTIAL), CKPT_MISMATCH, "parts: \"a\" is [2, 3]");
    assert_fails(check(NULL, 0), CKPT_INVALID, "targets");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(strict_fails_on_stray_names_and_still_reports_them),
        TEST(partial_loads_what_matches_and_leaves_the_rest),
        TEST(another_shape_or_dtype_fails_even_a_partial_restore),
        TEST(a_tied_name_is_loaded_when_the_other_is),
        TEST(tied_targets_stored_with_different_values_are_refused),
        TEST(loading_nothing_is_an_error),
        TEST(an_unknown_rule_is_too_new),
        TEST(a_check_reports_as_a_restore_does_and_moves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
