/* Safetensors headers: what is written, what is taken, and how damage and mix-ups are told. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/safetensors/header.h"
#include "support.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"

#define ODD_NAME "q\"\\\n\xc0\x80\xc3\xa9"
#define FIELDS "\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]"
#define WITH_FIELD(value) "{\"a\":{" FIELDS ",\"x\":" value "}}"
#define WITH_METADATA(pairs) "{\"__metadata__\":{" pairs "},\"a\":{" FIELDS "}}"

static struct header header;

/* The order in which these are stored is 3, 1, 4, 2, 0. */
static const ckpt_tensor samples[] = {
    {.name = ODD_NAME, .dtype = CKPT_U8, .rank = 1, .shape = (uint64_t[]){3}, .bytes = 3},
    {.name = "z.empty", .dtype = CKPT_F32, .rank = 2, .shape = (uint64_t[]){0, 5}},
    {.name = "b", .dtype = CKPT_F16, .rank = 2, .shape = (uint64_t[]){1, 2}, .bytes = 4},
    {.name = "step", .dtype = CKPT_I64, .bytes = 8},
    {.name = "a.empty", .dtype = CKPT_BF16, .rank = 1, .shape = (uint64_t[]){0}},
};

static ckpt_status read_bytes(const void *bytes, size_t length, uint64_t file_size)
{
    uint64_t data_start = 0;
    header_clear(&header);
    TRY(header_measure(bytes, length, file_size, "f", &data_start, &err));
    assert_in_range(data_start, 8, length);
    char *copy = test_malloc(data_start + 1);
    ckpt_status status =
        header_parse(memcpy(copy, bytes, data_start), data_start, file_size, "f", &header, &err);
    test_free(copy);
    return status;
}

static ckpt_status read_json(const char *json, uint64_t data_bytes)
{
    static char bytes[16384];
    uint64_t length = (uint64_t)snprintf(bytes + 8, sizeof bytes - 8, "%s", json);
    memcpy(bytes, &length, 8);
    return read_bytes(bytes, 8 + length, 8 + length + data_bytes);
}

static ckpt_status read_draft(const struct header_draft *draft)
{
    return read_bytes(draft->bytes, draft->data_start, draft->file_size);
}

/* The samples, starting from the one at `first`, with two aliases. */
static ckpt_status write_samples(struct header_draft *draft, const ckpt_dict *metadata,
                                 bool checksummed, size_t first)
{
    const ckpt_tensor *tensors[COUNT_OF(samples)];
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        tensors[i] = &samples[(first + i) % COUNT_OF(samples)];
    struct alias aliases[2];
    aliases[first % 2] = (struct alias){"tied", &(ckpt_tensor){.name = "b"}};
    aliases[1 - first % 2] = (struct alias){ODD_NAME "2", &(ckpt_tensor){.name = ODD_NAME}};
    struct header_request request = {tensors, COUNT_OF(samples), aliases, 2, metadata, checksummed};
    TRY(header_draft(&request, draft, &err));
    header_seal(draft, (uint32_t[]){10, 11, 12, 13, 0xfffffffe});
    return CKPT_OK;
}

static void what_is_written_is_read_back(void **state)
{
    (void)state;
    ckpt_dict *metadata = ckpt_dict_new();
    assert_ok(ckpt_dict_set_metadata(metadata, ODD_NAME, ODD_NAME, &err));
    assert_ok(dict_set_tree(metadata, "{\"v\":1}", &err));
    struct header_draft draft;
    assert_ok(write_samples(&draft, metadata, true, 0));
    assert_int_equal(draft.data_start, 4096);
    assert_non_null(strstr(draft.bytes + 8, "\"format\":\"pt\""));
    assert_non_null(strstr(draft.bytes + 8, "\\u0000"));
    assert_ok(read_draft(&draft));

    assert_true(header.checksummed);
    assert_int_equal(header.stored, 5);
    static const int order[] = {3, 1, 4, 2, 0, 0, 2};
    static const struct extent extents[] = {
        {4096, 10, 0},         {4104, 11, 1},         {4104, 12, 2}, {4104, 13, 3},
        {4108, 0xfffffffe, 4}, {4108, 0xfffffffe, 4}, {4104, 13, 3}};
    assert_memory_equal(header.extents, extents, sizeof extents);
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(header.dict, i);
        const ckpt_tensor *sample = &samples[order[i]];
        assert_string_equal(tensor->name, i < 5 ? sample->name : i == 5 ? ODD_NAME "2" : "tied");
        assert_true(shape_equal(tensor, sample) && tensor->dtype == sample->dtype);
        assert_int_equal(tensor->bytes, sample->bytes);
    }
    assert_string_equal(ckpt_dict_metadata(header.dict, ODD_NAME), ODD_NAME);
    assert_null(ckpt_dict_metadata_key(header.dict, 1));
    assert_string_equal(dict_tree(header.dict), "{\"v\":1}");
    header_draft_clear(&draft);
    ckpt_dict_free(metadata);
}

static void the_record_is_as_documented(void **state)
{
    (void)state;
    struct header_draft draft;
    assert_ok(write_samples(&draft, NULL, true, 0));
    assert_ok(read_draft(&draft));
    char opening[128];
    snprintf(opening, sizeof opening,
             "{\"__metadata__\":{\"ckpt.checksums\":\"1:00000ff8:%08x:0000000a0000000b",
             header.crc);
    assert_memory_equal(draft.bytes + 8, opening, strlen(opening));
    memset(draft.bytes + 54, '0', 8);
    assert_int_equal(crc32_update(0, draft.bytes, draft.data_start), header.crc);
    assert_int_equal(header_seal(&draft, (uint32_t[]){10, 11, 12, 13, 0xfffffffe}), header.crc);
    header_draft_clear(&draft);
}

static void the_same_input_in_any_order_gives_the_same_bytes(void **state)
{
    (void)state;
    struct header_draft drafts[2];
    for (int round = 0; round < 2; round++) {
        ckpt_dict *metadata = ckpt_dict_new();
        for (int i = 0; i < 16; i++) {
            char key[] = {(char)(round ? 'p' - i : 'a' + i), '\0'};
            assert_ok(ckpt_dict_set_metadata(metadata, key, key, &err));
        }
        assert_ok(write_samples(&drafts[round], metadata, true, 3 * round));
        ckpt_dict_free(metadata);
    }
    assert_memory_equal(drafts[0].bytes, drafts[1].bytes, drafts[0].data_start);
    header_draft_clear(&drafts[0]);
    header_draft_clear(&drafts[1]);
}

static void the_callers_own_format_stays_visible(void **state)
{
    (void)state;
    ckpt_dict *metadata = ckpt_dict_new();
    assert_ok(ckpt_dict_set_metadata(metadata, "format", "pt", &err));
    struct header_draft draft;
    assert_ok(write_samples(&draft, metadata, false, 0));
    assert_ok(read_draft(&draft));
    assert_false(header.checksummed);
    assert_int_equal(header.crc, header_seal(&draft, NULL));
    assert_string_equal(ckpt_dict_metadata(header.dict, "format"), "pt");
    header_draft_clear(&draft);
    ckpt_dict_free(metadata);
}

static void every_flipped_bit_is_damage(void **state)
{
    (void)state;
    struct header_draft draft;
    assert_ok(write_samples(&draft, NULL, true, 0));
    unsigned char *file = calloc(1, draft.file_size);
    memcpy(file, draft.bytes, draft.data_start);
    for (size_t bit = 0; bit < 8 * draft.data_start; bit++) {
        file[bit / 8] ^= 1U << bit % 8;
        assert_fails(read_bytes(file, draft.file_size, draft.file_size), CKPT_DAMAGED, "f: ");
        file[bit / 8] ^= 1U << bit % 8;
    }
    assert_ok(read_bytes(file, draft.file_size, draft.file_size));
    free(file);
    header_draft_clear(&draft);
}

static void a_rewrite_by_another_tool_is_unverified(void **state)
{
    (void)state;
    struct header_draft draft;
    assert_ok(write_samples(&draft, NULL, true, 0));
    char *json = draft.bytes + 8;
    char *end = strrchr(json, '}');
    /* By chance it has the same length, but then not the same padding. */
    *end = ' ';
    json[4080] = '}';
    assert_ok(read_draft(&draft));
    assert_false(header.checksummed);

    memcpy(end, "}", 2);
    assert_ok(read_json(json, 15));
    assert_false(header.checksummed);
    assert_int_equal(ckpt_dict_count(header.dict), 7);
    assert_null(ckpt_dict_metadata_key(header.dict, 0));
    header_draft_clear(&draft);
}

static void a_later_record_is_too_new_unless_stale(void **state)
{
    (void)state;
    assert_fails(read_json(WITH_METADATA("\"ckpt.checksums\":\"2:other\""), 1), CKPT_TOO_NEW,
                 "version 2");
    assert_ok(read_json(WITH_METADATA("\"ckpt.checksums\":\"2:00000ff8:other\""), 1));
    assert_false(header.checksummed);
}

static void stale_and_unknown_extras_are_ignored(void **state)
{
    (void)state;
    assert_ok(
        read_json(WITH_METADATA("\"ckpt.aliases\":\"{\\\"a\\\":\\\"a\\\",\\\"b\\\":\\\"gone\\\","
                                "\\\"c\\\":\\\"a\\\",\\\"d\\\":\\\"c\\\"}\",\"ckpt.later\":\"\","
                                "\"ckpt.added\":\"format\",\"format\":\"mlx\""),
                  1));
    assert_int_equal(ckpt_dict_count(header.dict), 2);
    assert_non_null(ckpt_dict_find(header.dict, "c"));
    assert_string_equal(ckpt_dict_metadata(header.dict, "format"), "mlx");
    assert_null(ckpt_dict_metadata_key(header.dict, 1));
    assert_ok(read_json(WITH_METADATA("\"ckpt.aliases\":\"?\",\"ckpt.checksums\":\"?\""), 1));
}

static void what_the_reference_accepts_is_read(void **state)
{
    (void)state;
    static const char *const accepted[] = {
        " \r\n{ \"a\" : {" FIELDS "} }\t\n",
        "{\"a\":{" FIELDS "},\"__metadata__\":null}",
        "{\"\":[\"U8\",[],[0,1]]}",
        "{\"a\":[{\"F4\":null},[2],[0,1]]}",
        "{\"z\":[\"U8\",[0],[1,1]],\"a\":{" FIELDS "},\"e\":[\"U8\",[0],[0,0]]}",
        "{\"a\":{" FIELDS "},\"e\":[\"U8\",[0,18446744073709551615,4],[0,0]]}",
        WITH_FIELD("[true,false,null,-0,1.5E+3,1e308,0e999,1e-999,\"\",{\"k\":{}}],\"x\":[]"),
    };
    for (size_t i = 0; i < COUNT_OF(accepted); i++)
        assert_ok(read_json(accepted[i], 1));
    assert_ok(read_json("{}", 0));
    assert_ok(read_json(
        WITH_METADATA("\"k\":\"\",\"\\u006b\":\"\\/\\t\\u0000\\u00E9\\u20ac\\ud83d\\ude00\""), 1));
    assert_string_equal(ckpt_dict_metadata(header.dict, "k"),
                        "/\t\xc0\x80\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80");
}

static void what_the_reference_rejects_is_damaged(void **state)
{
    (void)state;
    static const char *const rejected[][2] = {
        {"", "0 bytes long"},
        {"\xef\xbb\xbf{}", "expected '{'"},
        {"{}x", "white space"},
        {"{}", "1 bytes after"},
        {"{\"a\":{" FIELDS "},}", "a string"},
        {"{\"a\":1}", "tensor \"a\""},
        {"{\"a\":{" FIELDS "},\"a\":{" FIELDS "}}", "duplicate"},
        {"{\"a\":{" FIELDS "},\"b\":{" FIELDS "}}", "\"b\" overlaps \"a\""},
        {"{\"a\":[\"U8\",[2],[0,2]],\"e\":[\"U8\",[0],[1,1]]}", "overlaps"},
        {"{\"a\":[\"U8\",[0],[1,1]]}", "hole"},
        {"{\"a\":[\"U8\",[43],[0,43]]}", "42 bytes are missing"},
        {"{\"a\":[\"U8\",[2],[0,1]]}", "do not match"},
        {"{\"a\":[\"U8\",[1],[18446744073709551615,0]]}", "do not match"},
        {"{\"a\":[\"F4\",[1],[0,1]]}", "whole number of bytes"},
        {"{\"a\":[\"U8\",[4294967296,4294967296,0],[0,0]]}", "overflows"},
        {"{\"a\":[\"U8\",[18446744073709551616],[0,0]]}", "overflow"},
        {"{\"a\":[\"u8\",[1],[0,1]]}", "dtype \"u8\""},
        {"{\"a\":[\"U8\",[1.0],[0,1]]}", "whole number"},
        {"{\"a\":[\"U8\",[-1],[0,1]]}", "whole number"},
        {"{\"a\":[\"U8\",[01],[0,1]]}", "whole number"},
        {"{\"a\":[\"U8\",[1],[0,1],1]}", "']'"},
        {"{\"a\":{\"dtype\":\"U8\"}}", "no \"shape\""},
        {"{\"a\":{" FIELDS ",\"shape\":[1]}}", "twice"},
        {"{\"__metadata__\":null,\"__metadata__\":{}}", "twice"},
        {WITH_METADATA("\"k\":null"), "metadata \"k\""},
        {WITH_FIELD("\"\xc0\x80\""), "UTF-8"},
        {WITH_FIELD("\"\t\""), "end of a string"},
        {WITH_FIELD("\"\\ud800\""), "escape"},
        {WITH_FIELD("\"\\udc00\""), "escape"},
        {WITH_FIELD("\"\\x\""), "escape"},
        {WITH_FIELD("1.8e308"), "finite"},
        {WITH_FIELD("1."), "a value"},
        {WITH_FIELD("NaN"), "a value"},
    };
    for (size_t i = 0; i < COUNT_OF(rejected); i++)
        assert_fails(read_json(rejected[i][0], 1), CKPT_DAMAGED, rejected[i][1]);
    assert_fails(read_bytes("\3\0\0\0\0\0\0\0{}", 11, 11), CKPT_DAMAGED, "white space");
}

static void no_prefix_of_a_header_is_a_header(void **state)
{
    (void)state;
    char json[] = WITH_FIELD("[\"\\ud83d\\ude00\xe2\x82\xac\\n\",-1.5e-3,true]");
    assert_ok(read_json(json, 1));
    for (size_t length = strlen(json); length-- > 0;) {
        json[length] = '\0';
        assert_int_equal(read_json(json, 1), CKPT_DAMAGED);
    }
}

static const char *repeat(char *out, const char *unit, size_t times)
{
    char *end = out;
    while (times-- > 0)
        end = stpcpy(end, unit);
    return out;
}

static void rank_nesting_and_length_are_bounded(void **state)
{
    (void)state;
    char json[2048], open[600], close[600];
    for (size_t over = 0; over < 2; over++) {
        snprintf(json, sizeof json, "{\"a\":[\"U8\",[%s1],[0,1]]}",
                 repeat(open, "1,", TENSOR_MAX_RANK - 1 + over));
        assert_int_equal(read_json(json, 1), over ? CKPT_LIMIT : CKPT_OK);
        snprintf(json, sizeof json, WITH_FIELD("%s%s"), repeat(open, "[", 125 + over),
                 repeat(close, "]", 125 + over));
        assert_int_equal(read_json(json, 1), over ? CKPT_LIMIT : CKPT_OK);
    }
    assert_fails(read_bytes("\x01\xe1\xf5\x05\0\0\0\0{", 9, 1 << 30), CKPT_LIMIT, "100000001");

    ckpt_dict *metadata = ckpt_dict_new();
    char *huge = calloc(1, HEADER_MAX_BYTES + 1);
    assert_ok(dict_set_tree(metadata, memset(huge, 'x', HEADER_MAX_BYTES), &err));
    free(huge);
    struct header_draft draft;
    assert_fails(write_samples(&draft, metadata, true, 0), CKPT_LIMIT, "shards");
    ckpt_dict_free(metadata);
}

static void other_kinds_of_file_are_named(void **state)
{
    (void)state;
    static const char *const kinds[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull"},
        {"\n <!DOCTYPE html><html>", "HTML"},
        {"PK\3\4....archive/data.pkl", "torch pickle"},
        {"PK\3\4....arr_0.npy", "NumPy"},
        {"\x80\2\x8a\nl\xfc\x9c\x46\xf9", "torch pickle"},
        {"GGUF\3...", "GGUF"},
        {"\x93NUMPY\1.", "NumPy"},
        {"\x89HDF\r\n\x1a\n", "HDF5"},
        {"{\"error\": \"not found\"}", "JSON"},
        {"{}", "JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        size_t length = strlen(kinds[i][0]);
        assert_fails(read_bytes(kinds[i][0], length, length), CKPT_WRONG_FORMAT, kinds[i][1]);
    }
}

static void cut_off_files_say_what_is_missing(void **state)
{
    (void)state;
    assert_fails(read_bytes("", 0, 0), CKPT_DAMAGED, "empty");
    assert_fails(read_bytes("\xf8\x0f\0", 3, 3), CKPT_DAMAGED, "only 3 bytes");
    /* This length starts like a pickle. */
    assert_fails(read_bytes("\x80\2\0\0\0\0\0\0{", 9, 9), CKPT_DAMAGED, "639 bytes are missing");
}

static int allocations_left;

static bool fail_at_zero(void)
{
    return --allocations_left == 0;
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    ckpt_status status = CKPT_NO_MEMORY;
    for (int n = 1; status != CKPT_OK; n++) {
        struct header_draft draft;
        allocations_left = n;
        mem_should_fail = fail_at_zero;
        status = write_samples(&draft, NULL, true, 0);
        if (status == CKPT_OK)
            status = read_draft(&draft);
        mem_should_fail = NULL;
        header_draft_clear(&draft);
        assert_int_equal(status, allocations_left > 0 ? CKPT_OK : CKPT_NO_MEMORY);
        assert_int_equal(header.dict != NULL, status == CKPT_OK);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_written_is_read_back),
        cmocka_unit_test(the_record_is_as_documented),
        cmocka_unit_test(the_same_input_in_any_order_gives_the_same_bytes),
        cmocka_unit_test(the_callers_own_format_stays_visible),
        cmocka_unit_test(every_flipped_bit_is_damage),
        cmocka_unit_test(a_rewrite_by_another_tool_is_unverified),
        cmocka_unit_test(a_later_record_is_too_new_unless_stale),
        cmocka_unit_test(stale_and_unknown_extras_are_ignored),
        cmocka_unit_test(what_the_reference_accepts_is_read),
        cmocka_unit_test(what_the_reference_rejects_is_damaged),
        cmocka_unit_test(no_prefix_of_a_header_is_a_header),
        cmocka_unit_test(rank_nesting_and_length_are_bounded),
        cmocka_unit_test(other_kinds_of_file_are_named),
        cmocka_unit_test(cut_off_files_say_what_is_missing),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
