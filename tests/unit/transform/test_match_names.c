/* A restore's rules applied to names alone. */
#include <stdio.h>
#include <string.h>

#include "support.h"

#define NAMES(...) ((const char *[]){__VA_ARGS__, NULL})

static char outcomes[512];

static void add_outcome(void *context, int32_t outcome, const char *name, const char *stored)
{
    static const char *const words[] = {"", "loaded", "missing", "unexpected", "skipped"};
    (void)context;
    size_t used = strlen(outcomes);
    snprintf(outcomes + used, sizeof outcomes - used, "%s %s<%s; ", words[outcome], name,
             stored ? stored : "");
}

static ckpt_status match(ckpt_restore_rules rules, const char **stored, const char **targets)
{
    rules.size = sizeof rules;
    outcomes[0] = '\0';
    return ckpt_restore_rules_match(&rules, stored, targets, add_outcome, NULL, &err);
}

static void every_name_gets_one_outcome(void **state)
{
    (void)state;
    ckpt_restore_rules rules = {.rename = NAMES("old", "new"), .skip = NAMES("head", "new.junk")};
    assert_ok(match(rules, NAMES("old.w", "old.extra", "old.junk", "head.w"),
                    NAMES("new.w", "new.b", "head.w")));
    assert_string_equal(outcomes, "loaded new.w<old.w; missing new.b<; skipped head.w<; "
                                  "unexpected new.extra<old.extra; skipped new.junk<old.junk; ");
}

static void a_base_prefix_is_added(void **state)
{
    (void)state;
    assert_ok(match((ckpt_restore_rules){.base_prefix = "bert"}, NAMES("w"), NAMES("bert.w")));
    assert_string_equal(outcomes, "loaded bert.w<w; ");
}

static void two_names_cannot_become_one(void **state)
{
    (void)state;
    assert_fails(
        match((ckpt_restore_rules){.rename = NAMES("a", "b")}, NAMES("a", "b"), NAMES("b")),
        CKPT_MISMATCH, "would both be called \"b\"");
    assert_string_equal(outcomes, "");
}

static void without_names_it_checks_the_rules(void **state)
{
    (void)state;
    assert_ok(match((ckpt_restore_rules){.resize = NAMES("w")}, NULL, NULL));
    assert_fails(match((ckpt_restore_rules){.only = NAMES("")}, NULL, NULL), CKPT_INVALID, "empty");
    assert_ok(ckpt_restore_rules_match(NULL, NAMES("w"), NAMES("w"), NULL, NULL, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_name_gets_one_outcome),
        cmocka_unit_test(a_base_prefix_is_added),
        cmocka_unit_test(two_names_cannot_become_one),
        cmocka_unit_test(without_names_it_checks_the_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
