/* The rules of a restore that choose and change names, and the report on them. */
#include <fnmatch.h>

#include "restoring.h"
#include "transform/pattern.h"

#define TRANSLATOR "decoder.bias decoder.embed encoder/bias encoder/w encoder/w_embs step"

static float values[16];

/* A scalar for each of the space-separated `names`, in turn at each element of `memory`. */
static ckpt_dict *scalars(const char *names, float *memory)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (size_t length = 0; *names; names += length + (names[length] == ' ')) {
        length = strcspn(names, " ");
        char *name = strndup(names, length);
        assert_ok(ckpt_dict_add(dict, name, CKPT_F32, 0, NULL, memory++, &err));
        free(name);
    }
    return dict;
}

/* The stored tensors hold 1, 2, 3 and so on, and the targets are `values`. */
static ckpt_status restore(const char *stored, const char *targets, const ckpt_restore_rules *rules)
{
    store(scalars(stored, (float[]){1, 2, 3, 4, 5, 6, 7, 8}));
    memset(values, 0, sizeof values);
    ckpt_status status = restore_stored(scalars(targets, values), rules);
    if (status != CKPT_OK)
        assert_memory_equal(values, (float[16]){0}, sizeof values);
    return status;
}

#define assert_values(...) assert_memory_equal(values, ((float[16]){__VA_ARGS__}), sizeof values)

static void the_most_specific_pattern_wins(void **state)
{
    (void)state;
    assert_ok(restore(TRANSLATOR, TRANSLATOR,
                      RULES(.only = LIST("encoder"), .skip = LIST("encoder/w_embs"))));
    assert_values(0, 0, 3, 4);
    assert_names(CKPT_OUTCOME_SKIPPED, "decoder.bias decoder.embed encoder/w_embs step");
    assert_ok(restore(TRANSLATOR, TRANSLATOR,
                      RULES(.skip = LIST("decoder"), .only = LIST("decoder.embed"))));
    assert_values(0, 2);
    assert_ok(restore(TRANSLATOR, TRANSLATOR,
                      RULES(.only = LIST("encoder/", "decoder.bias"), .skip = LIST("*bias"))));
    assert_values(1, 0, 0, 4, 5);
}

static void senseless_patterns_are_refused(void **state)
{
    (void)state;
    assert_fails(restore("a.w", "a.w", RULES(.skip = LIST("a."), .only = LIST("a"))), CKPT_INVALID,
                 "equally well");
    assert_fails(restore("ab", "x", RULES(.rename = LIST("a?", "x", "?b", "y"))), CKPT_INVALID,
                 "equally well");
    assert_fails(restore("a", "a", RULES(.skip = LIST(""))), CKPT_INVALID, "empty");
    assert_fails(restore("a", "a", RULES(.rename = LIST("a"))), CKPT_INVALID, "replacement");
    assert_fails(restore("a", "a", RULES(.rename = LIST("a", ""))), CKPT_INVALID, "cannot be");
    assert_fails(restore("a", "a", RULES(.rename = LIST("*", "*.*"))), CKPT_INVALID,
                 "one for each");
    assert_fails(restore("a", "a", RULES(.rename = LIST("a", "b", "a", "c"))), CKPT_INVALID,
                 "both");
}

static void a_skip_accounts_for_names_on_either_side(void **state)
{
    (void)state;
    assert_ok(restore("a[0] adam/m w", "head w", RULES(.skip = LIST("a[0]", "adam", "head"))));
    assert_values(0, 3);
    assert_names(CKPT_OUTCOME_SKIPPED, "a[0] adam/m head");
    assert_string_equal(last()->warnings, "");
}

static void rename_replaces_only_a_whole_leading_part(void **state)
{
    (void)state;
    assert_ok(restore("dec.enc.w enc.enc enc.w encoder.w", "dec.enc.w e.enc e.w encoder.w",
                      RULES(.rename = LIST("enc", "e"))));
    assert_values(1, 2, 3, 4);
    assert_ok(restore("a b", "a b", RULES(.rename = LIST("a", "b", "b", "a"))));
    assert_values(2, 1);
}

static void rename_carries_stars_and_adds_or_drops_a_prefix(void **state)
{
    (void)state;
    assert_ok(restore("h.10.ln.gamma", "layers.10.ln.weight",
                      RULES(.rename = LIST("h.*.gamma", "layers.*.weight"))));
    assert_ok(restore("module.w net/b", "w b", RULES(.rename = LIST("module", "", "net/", ""))));
    assert_ok(
        restore("head.w w", "head.w model.w", RULES(.rename = LIST("", "model", "head", "head"))));
    assert_ok(restore("layer.0", "layer_0", RULES(.rename = LIST("layer.", "layer_"))));
}

static void two_names_mapped_to_one_is_an_error(void **state)
{
    (void)state;
    assert_fails(restore("e.w enc.w", "e.w", RULES(.rename = LIST("enc", "e"))), CKPT_MISMATCH,
                 "\"e.w\" and \"enc.w\" would both be called \"e.w\"");
}

static void base_prefix_is_added_or_dropped_but_spares_the_head(void **state)
{
    (void)state;
    assert_ok(restore("lm_head wte", "lm_head gpt.wte", RULES(.base_prefix = "gpt")));
    assert_values(1, 2);
    assert_ok(restore("h.mask h.w lm_head", "gpt.h.w",
                      RULES(.base_prefix = "gpt", .flags = CKPT_RESTORE_PARTIAL)));
    assert_names(CKPT_OUTCOME_UNEXPECTED, "gpt.h.mask lm_head");
    assert_ok(
        restore("gpt.wte lm_head", "wte", RULES(.base_prefix = "gpt", .skip = LIST("lm_head"))));
    assert_values(1);
    assert_fails(restore("gpt.a b", "gpt.a gpt.b", RULES(.base_prefix = "gpt")), CKPT_MISMATCH,
                 "turn strict off");
}

static void an_unmatched_pattern_is_reported_with_the_nearest_name(void **state)
{
    (void)state;
    assert_ok(restore(TRANSLATOR, TRANSLATOR, RULES(.skip = LIST("step", "w_emb"))));
    assert_string_equal(ckpt_report_unmatched(last()->report, 0), "w_emb");
    assert_null(ckpt_report_unmatched(last()->report, 1));
    assert_warned("skip \"w_emb\" matches nothing; the nearest name is \"encoder/w_embs\"");
    assert_fails(restore(TRANSLATOR, TRANSLATOR, RULES(.only = LIST("encodr"))), CKPT_MISMATCH,
                 "nothing would be loaded");
    assert_non_null(strstr(err.message, "\"encodr\" matches nothing"));
}

static void an_unmatched_remap_is_an_error(void **state)
{
    (void)state;
    ckpt_remap remap = {sizeof remap, 0, "wet", 1, (int64_t[]){0}, NULL};
    assert_fails(restore("wte", "wte", RULES(.remap = &remap)), CKPT_MISMATCH, "old order");
}

static void a_pattern_of_old_names_is_told_that_renames_come_first(void **state)
{
    (void)state;
    assert_ok(restore("old.w", "new.w", RULES(.rename = LIST("old", "new"), .skip = LIST("old"))));
    assert_warned("skip \"old\" matches nothing after the renames");
}

static void the_table_stops_at_prefixes_that_have_one_outcome(void **state)
{
    (void)state;
    const char *names = "enc.emb.w enc.rnn.b enc.rnn.w";
    assert_ok(restore(names, names, RULES(.skip = LIST("enc.emb"))));
    assert_non_null(strstr(ckpt_report_table(last()->report), "enc.rnn   loaded            2 "));
}

static void the_table_groups_counts_and_escapes(void **state)
{
    (void)state;
    assert_fails(
        restore("h.0.w h.1.w \x1b[2J\xC2\x9B", "h.0.w h.1.w h.2.w", RULES(.skip = LIST("\n"))),
        CKPT_MISMATCH, "lacks");
    assert_string_equal(ckpt_report_table(last()->report),
                        "prefix       outcome     tensors       parameters\n"
                        "\\x1b[2J\\x9b  unexpected        1                1\n"
                        "h.*.w        loaded            2                2\n"
                        "h.*.w        missing           1                1\n"
                        "(total)      loaded            2                2\n"
                        "(total)      missing           1                1\n"
                        "(total)      unexpected        1                1\n"
                        "unmatched patterns: \"\\x0a\"");
}

static void a_huge_model_takes_thousands_of_patterns_and_a_short_table(void **state)
{
    (void)state;
    enum { NAMES = 100000, SKIPPED = 5000 };
    static char names[NAMES][16];
    static const char *skip[SKIPPED + 1];
    static char memory[NAMES];
    ckpt_dict *dict = ckpt_dict_new();
    for (int i = 0; i < NAMES; i++) {
        (void)snprintf(names[i], sizeof names[i], "m%d.w", i);
        assert_ok(ckpt_dict_add(dict, names[i], CKPT_U8, 0, NULL, &memory[i], &err));
        skip[i % SKIPPED] = names[i];
    }
    assert_ok(ckpt_dict_save(dict, STORED, NULL, &err));
    assert_ok(restore_stored(dict, RULES(.skip = skip)));
    const char *table = ckpt_report_table(last()->report);
    assert_in_range(strlen(table), 0, 1500);
    assert_non_null(strstr(table, "(total)   loaded       95,000           95,000"));
}

static bool matches(const char *pattern, const char *name)
{
    struct patterns set = {0};
    assert_ok(patterns_add(&set, pattern, NULL, &err));
    bool found = patterns_match(&set, name).pattern;
    patterns_clear(&set);
    return found;
}

static bool naively_matches(const char *pattern, const char *name)
{
    bool open = is_separator(pattern[strlen(pattern) - 1]);
    for (size_t length = 0; length <= strlen(name); length++) {
        char part[64] = {0};
        memcpy(part, name, length);
        if ((open || !name[length] || is_separator(name[length])) &&
            (strcmp(pattern, part) == 0 || fnmatch(pattern, part, 0) == 0))
            return true;
    }
    return false;
}

static void random_patterns_agree_with_fnmatch_on_each_prefix(void **state)
{
    (void)state;
    static const char *const pieces[] = {"a", "b", ".", "/", "*", "?", "[!a]", "[a-b]"};
    uint64_t seed = 5;
    for (int round = 0; round < 30000; round++) {
        char texts[2][64] = {"", ""};
        for (int side = 0; side < 2; side++)
            for (uint64_t left = 1 + next_random(&seed) % (side ? 7 : 4); left; left--)
                (void)snprintf(texts[side] + strlen(texts[side]), 8, "%s",
                               pieces[next_random(&seed) % (side ? 5 : 8)]);
        if (matches(texts[0], texts[1]) != naively_matches(texts[0], texts[1]))
            fail_msg("\"%s\" against \"%s\"", texts[0], texts[1]);
    }
}

static void globs_take_whole_characters_and_never_explode(void **state)
{
    (void)state;
    assert_true(matches("?.[α-γ]", "é.β"));
    assert_true(matches("a[*", "a[0"));
    char name[2001] = {0};
    memset(name, 'a', sizeof name - 1);
    assert_false(matches("*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b", name));
}

static ckpt_status load_rules(const char *text, ckpt_restore_rules **rules)
{
    put_text("rules.json", text);
    return ckpt_restore_rules_load("rules.json", rules, &err);
}

static void rules_come_from_json(void **state)
{
    (void)state;
    ckpt_restore_rules *rules;
    assert_ok(load_rules("{\"skip\": \"c\", \"only\": [\"x\", \"b\"], \"rename\": {\"a\": \"x\"}, "
                         "\"resize\": null, \"remap\": {\"p\": [1, -1], \"q\": [7]}, \"strict\": "
                         "false, \"shrink\": true, \"cast\": true, \"base_prefix\": \"gpt\"}",
                         &rules));
    assert_int_equal(rules->flags, CKPT_RESTORE_PARTIAL | CKPT_RESTORE_SHRINK);
    assert_string_equal(rules->base_prefix, "gpt");
    assert_memory_equal(rules->remap->rows, ROWS(1, -1), 16);
    assert_int_equal(rules->remap->next->rows[0], 7);
    ckpt_restore_rules without_remaps = *rules;
    without_remaps.remap = NULL;
    assert_ok(restore("a b c", "b c x", &without_remaps));
    assert_values(2, 0, 1);
    ckpt_restore_rules_free(rules);
}

static void mistakes_in_json_rules_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"skips\": []}", "rules.json: unknown key \"skips\"; use skip, only"},
        {"{\"skip\": [\"a\", 1]}", "skip must be a pattern"},
        {"{\"rename\": [\"a\"]}", "rename must be an object"},
        {"{\"rename\": {\"a\": null}}", "the replacement for \"a\""},
        {"{\"remap\": [0]}", "remap must be an object"},
        {"{\"remap\": {\"a\": 0}}", "a list of rows"},
        {"{\"remap\": {\"a\": [0, 1.5]}}", "index 1 of \"a\""},
        {"{\"strict\": \"false\"}", "strict must be true or false"},
        {"{\"base_prefix\": 1}", "base_prefix must be text"},
        {"{\"skip\": \"a\", \"skip\": \"b\"}", "duplicate"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ckpt_restore_rules *rules;
        assert_fails(load_rules(cases[i][0], &rules), CKPT_INVALID, cases[i][1]);
        assert_null(rules);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_most_specific_pattern_wins),
        TEST(senseless_patterns_are_refused),
        TEST(a_skip_accounts_for_names_on_either_side),
        TEST(rename_replaces_only_a_whole_leading_part),
        TEST(rename_carries_stars_and_adds_or_drops_a_prefix),
        TEST(two_names_mapped_to_one_is_an_error),
        TEST(base_prefix_is_added_or_dropped_but_spares_the_head),
        TEST(an_unmatched_remap_is_an_error),
        TEST(an_unmatched_pattern_is_reported_with_the_nearest_name),
        TEST(a_pattern_of_old_names_is_told_that_renames_come_first),
        TEST(the_table_stops_at_prefixes_that_have_one_outcome),
        TEST(the_table_groups_counts_and_escapes),
        TEST(a_huge_model_takes_thousands_of_patterns_and_a_short_table),
        TEST(random_patterns_agree_with_fnmatch_on_each_prefix),
        TEST(globs_take_whole_characters_and_never_explode),
        TEST(rules_come_from_json),
        TEST(mistakes_in_json_rules_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
