/* ckpt.json, to and from bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "format/run/manifest.h"
#include "run_support.h"

#define ID "0123456789abcdef0123456789abcdef"

/* All that follows the checksum, as another program might space and order it. */
static const char sample[] =
    "\",\"format\":\"libckpt\",\"version\":1,\"id\":\"" ID "\",\"step\":7,\"time\":1.5,"
    "\"pinned\":false,\"metrics\":{\"loss\":0.1},\"top\":[1,2],\"items\":{"
    "\"model\":{\"role\":\"weights\",\"of_item\":1,\"files\":{\"model.safetensors\":"
    "{\"size\":100,\"header_crc32\":\"0000abcd\",\"of_shard\":2}}},"
    "\"optimizer\":{\"role\":\"training\",\"files\":{\"optimizer.safetensors\":"
    "{\"size\":20,\"header_crc32\":\"ffffffff\"}}}},\"files\":{"
    "\"tok/a.txt\":{\"role\":\"weights\",\"size\":3,\"crc32\":\"00000001\",\"of_file\":3}}}";

/* Parses the sample with one replacement, under the checksum that the format prescribes. */
static ckpt_status parse_with(const char *from, const char *to, struct manifest *manifest)
{
    char rest[1024];
    char text[1100];
    const char *at = strstr(sample, from);
    assert_non_null(at);
    snprintf(rest, sizeof(rest), "%.*s%s%s", (int)(at - sample), sample, to, at + strlen(from));
    snprintf(text, sizeof(text), "{\n  \"checksum\": \"%08x%s", crc32_update(0, rest, strlen(rest)),
             rest);
    return manifest_parse(text, strlen(text), "here/ckpt.json", manifest, &err);
}

/* Writes `manifest` and parses it again. Free the text with mem_free. */
static char *rewrite(struct manifest *manifest)
{
    char *text = NULL;
    assert_ok(manifest_to_text(manifest, &text, &err));
    manifest_clear(manifest);
    assert_ok(manifest_parse(text, strlen(text), "ckpt.json", manifest, &err));
    return text;
}

static void every_field_survives_a_rewrite(void **state)
{
    (void)state;
    struct manifest manifest;
    assert_ok(parse_with("\"step\":7", "\"step\":9223372036854775807", &manifest));
    manifest.pinned = true;
    mem_free(rewrite(&manifest));
    assert_string_equal(manifest.id, ID);
    assert_true(manifest.step == INT64_MAX && manifest.time == 1.5 && manifest.pinned);
    assert_true(manifest.metric_count == 1 && manifest.metric_values[0] == 0.1);
    assert_int_equal(manifest_bytes(&manifest, CKPT_ITEM_WEIGHTS), 103);
    assert_int_equal(manifest_bytes(&manifest, CKPT_ITEM_TRAINING), 20);
    const struct file_record *shard = manifest_find(&manifest, "optimizer", true)->files.at;
    assert_string_equal(shard->name, "optimizer.safetensors");
    assert_true(shard->tensors && shard->crc == UINT32_MAX);
    const struct file_record *file = manifest_find(&manifest, "tok/a.txt", false)->files.at;
    assert_true(!file->tensors && file->crc == 1);
    assert_null(manifest_find(&manifest, "model", false));
    manifest_clear(&manifest);
}

static void metrics_may_be_non_finite_and_are_replaced_by_name(void **state)
{
    (void)state;
    struct manifest manifest;
    assert_ok(parse_with("", "", &manifest));
    assert_ok(manifest_set_metric(&manifest, "loss", NAN, &err));
    assert_ok(manifest_set_metric(&manifest, "gain", -INFINITY, &err));
    assert_fails(manifest_set_metric(&manifest, "", 1, &err), CKPT_INVALID, "empty");
    assert_fails(manifest_set_metric(&manifest, "\xff", 1, &err), CKPT_INVALID, "UTF-8");
    assert_fails(manifest_set_metric(&manifest, "a\xC0\x80", 1, &err), CKPT_INVALID, "U+0000");
    mem_free(rewrite(&manifest));
    assert_int_equal(manifest.metric_count, 2);
    assert_true(isnan(manifest.metric_values[0]) && manifest.metric_values[1] == -INFINITY);
    manifest_clear(&manifest);
}

static void rewrites_keep_unknown_keys_at_every_level(void **state)
{
    (void)state;
    struct manifest manifest;
    assert_ok(parse_with("", "", &manifest));
    char *text = rewrite(&manifest);
    assert_contains(text, "\"top\": [");
    assert_contains(text, "\"of_item\": 1");
    assert_contains(text, "\"of_shard\": 2");
    assert_contains(text, "\"of_file\": 3");
    mem_free(text);
    manifest_clear(&manifest);
}

static void a_removed_item_is_remembered_as_stripped(void **state)
{
    (void)state;
    struct manifest manifest;
    assert_ok(parse_with("", "", &manifest));
    manifest_remove_entry(&manifest, 1);
    mem_free(rewrite(&manifest));
    mem_free(rewrite(&manifest));
    assert_null(manifest_find(&manifest, "optimizer", true));
    assert_true(manifest_was_stripped(&manifest, "optimizer"));
    assert_false(manifest_was_stripped(&manifest, "model"));
    manifest_clear(&manifest);
}

static void every_flipped_bit_and_every_cut_is_damage(void **state)
{
    (void)state;
    struct manifest manifest;
    assert_ok(parse_with("", "", &manifest));
    char *text = rewrite(&manifest);
    manifest_clear(&manifest);
    size_t length = strlen(text);
    unsigned char *bytes = (unsigned char *)text;
    for (size_t bit = 0; bit < length * 8; bit++) {
        bytes[bit / 8] ^= 1u << bit % 8;
        assert_fails(manifest_parse(text, length, "m", &manifest, &err), CKPT_DAMAGED, "m: ");
        bytes[bit / 8] ^= 1u << bit % 8;
    }
    for (size_t cut = 0; cut < length; cut++)
        assert_fails(manifest_parse(text, cut, "m", &manifest, &err), CKPT_DAMAGED, "m: ");
    mem_free(text);
}

static void a_later_version_or_role_is_too_new(void **state)
{
    (void)state;
    struct manifest manifest;
    assert_fails(parse_with("\"version\":1,\"id\"", "\"version\":2,\"uuid\"", &manifest),
                 CKPT_TOO_NEW, "here/ckpt.json: has format version 2");
    assert_fails(parse_with("training", "cache", &manifest), CKPT_TOO_NEW, "\"cache\"");
    assert_null(manifest.original);
}

static void bad_fields_are_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"libckpt", "other", "\"format\""},
        {"\"version\":1", "\"version\":0", "\"version\""},
        {ID, "abc", "\"id\""},
        {"\"step\":7", "\"step\":-7", "\"step\""},
        {"1.5", "null", "\"time\""},
        {"false", "0", "\"pinned\""},
        {"0.1", "\"low\"", "\"loss\""},
        {"\"loss\"", "\"\"", "\"metrics\""},
        {"\"size\":100", "\"size\":-1", "\"model.safetensors\""},
        {"0000abcd", "abcd", "\"model.safetensors\""},
        {"\"crc32\"", "\"header_crc32\"", "\"tok/a.txt\""},
        {"tok/a.txt", "../a.txt", "\"../a.txt\" cannot be"},
        {"tok/a.txt", "ckpt.json", "\"ckpt.json\" cannot be"},
        {"model.safetensors", "/model.safetensors", "cannot be"},
        {"\"optimizer\"", "\"model\"", "duplicate"},
    };
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct manifest manifest;
        assert_fails(parse_with(cases[i][0], cases[i][1], &manifest), CKPT_DAMAGED, cases[i][2]);
        assert_int_equal(manifest.entry_count, 0);
    }
}

static void what_would_not_parse_is_not_written(void **state)
{
    (void)state;
    struct manifest manifest = {.id = ID};
    struct manifest_entry *entry = NULL;
    char *text = NULL;
    assert_ok(manifest_add_entry(&manifest, "model", CKPT_ITEM_WEIGHTS, true, &entry, &err));
    assert_fails(manifest_to_text(&manifest, &text, &err), CKPT_INVALID, "\"model\"");
    assert_null(text);
    manifest_clear(&manifest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_field_survives_a_rewrite),
        TEST(metrics_may_be_non_finite_and_are_replaced_by_name),
        TEST(rewrites_keep_unknown_keys_at_every_level),
        TEST(a_removed_item_is_remembered_as_stripped),
        TEST(every_flipped_bit_and_every_cut_is_damage),
        TEST(a_later_version_or_role_is_too_new),
        TEST(bad_fields_are_named),
        TEST(what_would_not_parse_is_not_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
