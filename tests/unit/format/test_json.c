/* JSON documents: where a message says that the text is bad, what it advises, and the limits. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/json/json.h"
#include "format/json/parse.h"
#include "format/json/scanner.h"
#include "support.h"

/* The copy has no NUL after it, so that the sanitizers see a read past the end. */
static ckpt_status parse_some(const char *text, size_t length)
{
    char *copy = memcpy(malloc(length), text, length);
    json_t *object;
    ckpt_status status = json_parse_object(copy, length, "f", CKPT_INVALID, &object, &err);
    assert_true((status == CKPT_OK) == (object != NULL));
    json_decref(object);
    free(copy);
    return status;
}

static ckpt_status parse(const char *text)
{
    return parse_some(text, strlen(text));
}

struct refusal {
    const char *text;
    int line, column;
    const char *cause;
};

static void check_refusals(const struct refusal *cases, size_t count)
{
    for (const struct refusal *at = cases; at < cases + count; at++) {
        char *message =
            mem_format("f: line %d, column %d: bad JSON: %s", at->line, at->column, at->cause);
        assert_fails(parse(at->text), CKPT_INVALID, message);
        assert_string_equal(err.message, message);
        mem_free(message);
    }
}

static void lines_and_columns_are_those_of_an_editor(void **state)
{
    (void)state;
    static const char cause[] = "expected a value, found '?'";
    static const struct refusal cases[] = {
        {"?", 1, 1, cause},
        {"\uFEFF{\"a\": ?}", 1, 7, cause},
        {"\uFEFF{\n\t\"a\": ?}", 2, 7, cause},
        {"{\r\n\r\n  \"a\": ?}", 3, 8, cause},
        {"{\r\r  \"a\": ?}", 3, 8, cause},
        {"{\"\u00e9\u20ac\U0001F600\": ?}", 1, 9, cause},
        {"{\"\\n\\r\\n\": ?}", 1, 12, cause},
        {"{\"\\u00e9\\ud83d\\ude00\": ?}", 1, 24, cause},
        {"{\"\\n\u00e9\u00e9\": ?}", 1, 10, cause},
    };
    check_refusals(cases, COUNT_OF(cases));
}

static void a_message_says_what_was_expected_and_found(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {"{\"a\": 1\n \"b\\\"\": 2}", 2, 2, "expected ',' or '}', found \"b\\\"\""},
        {"{\"a\": [1}", 1, 9, "expected ',' or ']', found '}'"},
        {"{\"a\" = 1}", 1, 6, "expected ':', found '='"},
        {"{keep_last: 1}", 1, 2, "expected a string, found 'keep_last'"},
        {"{\"a\": 1.}", 1, 7, "expected a value, found '1.'"},
        {"{\"a\": -01}", 1, 7, "expected a value, found '-01'"},
        {"{\"a\": NaN}", 1, 7, "expected a value, found 'NaN'"},
        {"{\"a\": 1", 1, 8, "expected ',' or '}', found the end of the text"},
        {"{\"a\r\n}", 1, 4, "expected the end of a string, found the end of the line"},
        {"{\"a\tb\": 1}", 1, 4, "expected the end of a string, found a tab"},
        {"{\x1b[2J}", 1, 2, "expected a string, found the byte 0x1B"},
        {"{} {}", 1, 4, "expected only white space, found '{'"},
        {"{\"C:\\data\": 1}", 1, 5,
         "expected an escape that stands for a whole character, found '\\data'"},
        {"{\"\\ud83d\": 1}", 1, 3,
         "expected an escape that stands for a whole character, found '\\ud83d'"},
        {"{abcdefghijklmnopqrstuvwxyz0123456789}", 1, 2,
         "expected a string, found 'abcdefghijklmnopqrstuvwxyz012345'"},
    };
    check_refusals(cases, COUNT_OF(cases));
}

static void common_mistakes_get_a_hint(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {"{ // why\n}", 1, 3, "expected a string, found '/'; JSON has no comments"},
        {"# why\n{}", 1, 1, "expected a value, found '#'; JSON has no comments"},
        {"{'a': 1}", 1, 2, "expected a string, found \"'\"; use straight double quotes"},
        {"{\u201Ca\u201D}", 1, 2, "expected a string, found '\u201C'; use straight double quotes"},
        {"{\u201Ea\u201C}", 1, 2, "expected a string, found '\u201E'; use straight double quotes"},
        {"{\u2018a\u2019}", 1, 2, "expected a string, found '\u2018'; use straight double quotes"},
        {"{\u00A0}", 1, 2, "expected a string, found '\u00A0'; that is a no-break space"},
        {"\uFEFF\uFEFF{}", 1, 1, "expected a value, found '\uFEFF'; that is a byte order mark"},
        {"{\"a\": True}", 1, 7, "expected a value, found 'True'; write true, false or null"},
        {"{\"a\": False}", 1, 7, "expected a value, found 'False'; write true, false or null"},
        {"{\"a\": None}", 1, 7, "expected a value, found 'None'; write true, false or null"},
        {"{\"a\": 1,\n}", 2, 1, "expected a string, found '}'; remove the trailing comma"},
        {"{\"a\": [1, ]}", 1, 11, "expected a value, found ']'; remove the trailing comma"},
        {"{\"caf\xE9\": 1}", 1, 6, "expected UTF-8, found the byte 0xE9; it is not UTF-8 text"},
        {"{caf\xE9: 1}", 1, 2, "expected a string, found 'caf'; it is not UTF-8 text"},
    };
    check_refusals(cases, COUNT_OF(cases));
    assert_fails(parse_some("{\0}\0", 4), CKPT_INVALID, "the byte 0x00; it is not UTF-8 text");
    assert_fails(parse_some("\xFF\xFE{\0}\0", 6), CKPT_INVALID, "f: is UTF-16 text");
    assert_fails(parse("\uFEFF"), CKPT_INVALID, "f: is empty");
    assert_fails(parse("[]"), CKPT_INVALID, "f: is not a JSON object");
}

static void what_a_tree_cannot_hold_is_refused_at_its_start(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {"{\"a\": 1,\n \"\\u0061\" : 2}", 2, 2, "duplicate key \"a\""},
        {"{\"a\": \"b\\u0000\"}", 1, 7, "a string holds \\u0000"},
        {"{\"\\u0000\": 1}", 1, 2, "a string holds \\u0000"},
        {"{\"a\": 9223372036854775808}", 1, 7, "the number 9223372036854775808 is too large"},
        {"{\"a\": -1e999}", 1, 7, "the number -1e999 is too large"},
    };
    check_refusals(cases, COUNT_OF(cases));
    assert_ok(parse("{\"a\": 9223372036854775807, \"b\": {\"a\": -1e308}}"));
}

static void text_that_is_cut_anywhere_has_a_place(void **state)
{
    (void)state;
    const char *text = "{\"\u00e9\\u00e9\": [-1.5e3, true, null],\r\n\"b\": {}}";
    for (size_t length = 1; length < strlen(text); length++)
        assert_fails(parse_some(text, length), CKPT_INVALID, ": bad JSON: expected ");
    assert_ok(parse(text));
}

static void a_header_has_byte_offsets(void **state)
{
    (void)state;
    char text[] = "{\n\"a\": 1.}";
    struct scanner in = scanner_in_place(text, strlen(text), &err);
    assert_fails(scanner_skip(&in), CKPT_DAMAGED, "expected a value at byte 9 of the header");
}

/* Reading and writing both accept `object`, and both refuse it with one more list in `list`. */
static void check_at_limit(json_t *object, json_t *list, const char *limit)
{
    char *text;
    assert_ok(json_to_text(object, JSON_COMPACT, &text, &err));
    assert_ok(parse(text));
    mem_free(text);

    assert_int_equal(json_array_append_new(list, json_array()), 0);
    assert_fails(json_to_text(object, JSON_COMPACT, &text, &err), CKPT_LIMIT, limit);
    assert_null(text);
    text = json_dumps(object, JSON_COMPACT);
    assert_fails(parse(text), CKPT_LIMIT, limit);
    free(text);
    json_decref(object);
}

static void reading_and_writing_allow_the_same_nesting(void **state)
{
    (void)state;
    json_t *innermost = json_pack("[i]", 1), *object = innermost;
    for (int depth = 1; depth < JSON_MAX_NESTING; depth++)
        object = json_pack(depth % 2 ? "[so]" : "{so}", "a", object);
    check_at_limit(object, innermost, "nested deeper than the limit of 255");
}

static void reading_and_writing_allow_the_same_number_of_values(void **state)
{
    (void)state;
    json_t *list = json_array(), *zero = json_integer(0);
    while (json_array_size(list) < JSON_MAX_VALUES - 2)
        assert_int_equal(json_array_append(list, zero), 0);
    json_decref(zero);
    check_at_limit(json_pack("{so}", "", list), list, "more JSON values than the limit of 4000000");
}

static void the_shortest_text_with_too_many_values_is_refused(void **state)
{
    (void)state;
    size_t length = 2 * (size_t)JSON_MAX_VALUES + 1;
    char *text = malloc(length);
    for (size_t i = 0; i < length; i++)
        text[i] = i % 2 ? '0' : ',';
    text[0] = '[';
    text[length - 1] = ']';
    assert_fails(parse_some(text, length), CKPT_LIMIT, "f: holds more JSON values");
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_and_columns_are_those_of_an_editor),
        cmocka_unit_test(a_message_says_what_was_expected_and_found),
        cmocka_unit_test(common_mistakes_get_a_hint),
        cmocka_unit_test(what_a_tree_cannot_hold_is_refused_at_its_start),
        cmocka_unit_test(text_that_is_cut_anywhere_has_a_place),
        cmocka_unit_test(a_header_has_byte_offsets),
        cmocka_unit_test(reading_and_writing_allow_the_same_nesting),
        cmocka_unit_test(reading_and_writing_allow_the_same_number_of_values),
        cmocka_unit_test(the_shortest_text_with_too_many_values_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
