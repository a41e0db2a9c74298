/* The parts of s3:// that need no server. tests/remote has the rest. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "store/s3/address.h"
#include "store/s3/listing.h"
#include "store/s3/multipart.h"
#include "store/s3/profile.h"
#include "store/s3/settings.h"
#include "store/s3/sha256.h"

#include "support.h"

static void assert_address(const char *endpoint, const char *region, const char *url,
                           const char *expected)
{
    struct s3_address address;
    assert_ok(s3_address_make(&address, endpoint, region, s3_locate(url),
                              (struct field[MAX_FIELDS]){{0}}, &err));
    assert_string_equal(address.url, expected);
    mem_free(address.url);
}

static void at_aws_a_bucket_is_a_host_if_it_can_be(void **state)
{
    (void)state;
    assert_address("", "eu-west-1", "s3://runs/a b/lr=0.1",
                   "https://runs.s3.eu-west-1.amazonaws.com/a%20b/lr%3D0.1");
    assert_address("", "cn-north-1", "s3://runs", "https://runs.s3.cn-north-1.amazonaws.com.cn/");
    assert_address("", "r", "s3://my.runs/a", "https://s3.r.amazonaws.com/my.runs/a");
    assert_address("", "r", "s3://x@y#z/a", "https://s3.r.amazonaws.com/x%40y%23z/a");
}

static void at_an_endpoint_a_bucket_is_a_path(void **state)
{
    (void)state;
    assert_address("http://h:9000/s3", "r", "s3://runs/a", "http://h:9000/s3/runs/a");
    assert_address("https://h:443", "r", "s3://runs", "https://h/runs");
    assert_address("https://h:80", "r", "s3://runs", "https://h:80/runs");
}

static void digests_are_those_of_the_standards(void **state)
{
    (void)state;
    assert_string_equal(digest_in_hex(sha256("abc", 3)).text,
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_string_equal(digest_in_hex(sha256_hmac("Jefe", 4, "what do ya want for nothing?")).text,
                        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

static void parts_grow_only_when_ten_thousand_would_not_do(void **state)
{
    (void)state;
    uint64_t most = 10000ULL * PART_BYTES;
    assert_int_equal(multipart_part_size(most), PART_BYTES);
    assert_int_equal(multipart_part_size(most + 1), PART_BYTES + (1 << 20));
    assert_int_equal(multipart_part_size(5ULL << 40), 525 << 20);
}

static const char *value_in(const char *file, const char *parent, const char *key)
{
    static char text[64];
    struct span value = span_of("none");
    profile_find((struct section){span_of(file), "profile", span_of("my lab")}, parent, key,
                 &value);
    assert_true(span_copy(value, text, sizeof text));
    return text;
}

static void profiles_are_read_as_people_save_them(void **state)
{
    (void)state;
    assert_string_equal(value_in("\xef\xbb\xbf[profile my lab]\r\nKey=a=b\r\n", NULL, "key"),
                        "a=b");
    assert_string_equal(value_in("[ profile  \"my lab\" ] # x\n  j = 1\n  k: a#b ;c", NULL, "k"),
                        "a#b");
    assert_string_equal(value_in("[profile my lab]\nk=1\n#k=2\nk=3\n[profile my]\nk=4", NULL, "k"),
                        "3");
    assert_string_equal(value_in("[my lab]\nk=1\n[profilemy lab]\nk=1", NULL, "k"), "none");
    const char *nested = "[profile my lab]\nempty =\nk = 1\ns3 =\n\tk = 2\n\nec2 =\n  k = 3\nj = 4";
    assert_string_equal(value_in(nested, NULL, "k"), "1");
    assert_string_equal(value_in(nested, "s3", "k"), "2");
    assert_string_equal(value_in(nested, NULL, "j"), "4");
}

static void assert_endpoint(const char *config, const char *expected)
{
    struct s3_settings settings;
    put_text("config", config);
    assert_ok(s3_settings_read(&settings, false, &err));
    assert_string_equal(settings.endpoint, expected);
}

static void the_most_particular_endpoint_wins(void **state)
{
    (void)state;
    unsetenv("AWS_ENDPOINT_URL");
    unsetenv("AWS_ENDPOINT_URL_S3");
    unsetenv("AWS_PROFILE");
    unsetenv("AWS_DEFAULT_PROFILE");
    setenv("AWS_CONFIG_FILE", "config", 1);
    setenv("AWS_NO_SIGN_REQUEST", "1", 1);
    assert_endpoint("[default]\n", "");
    assert_endpoint("[default]\nendpoint_url = http://a/\n", "http://a");
    assert_endpoint("[default]\nendpoint_url = http://a\ns3 =\n endpoint_url = http://b",
                    "http://b");
    const char *services = "[default]\nendpoint_url = http://a\nservices = ours\n"
                           "[services ours]\ns3 =\n endpoint_url = http://c";
    assert_endpoint(services, "http://c");
    setenv("AWS_ENDPOINT_URL", "http://d", 1);
    assert_endpoint(services, "http://d");
}

static void xml_is_decoded(void **state)
{
    (void)state;
    struct element root;
    char text[16];
    assert_true(
        xml_root(span_of("<?xml?>\n <s:a b='/>'><!-- <k> --><c><k>no</k></c><e/><nul>&#0;</nul>"
                         "<k>&lt;&#233;&#x1F600;<![CDATA[<&>]]></k></s:a >\n"),
                 &root));
    assert_true(xml_is(root, "a") && xml_text(root, "k", text, sizeof text));
    assert_string_equal(text, "<\xc3\xa9\xf0\x9f\x98\x80<&>");
    assert_true(xml_text(root, "e", text, sizeof text) && !*text);
    assert_false(xml_text(root, "k", text, 10) || xml_text(root, "nul", text, sizeof text));
}

static void xml_that_is_cut_deep_or_has_a_dtd_is_refused(void **state)
{
    (void)state;
    struct element root;
    const char *whole = "<a><b c=\"d\">e</b><f/></a>";
    for (size_t length = 0; length <= strlen(whole); length++)
        assert_int_equal(xml_root((struct span){whole, whole + length}, &root), !whole[length]);
    assert_false(xml_root(span_of("<a></b>"), &root) || xml_root(span_of("<a/><a/>"), &root));
    assert_false(xml_root(span_of("<!DOCTYPE a [<!ENTITY b \"c\">]><a>&b;</a>"), &root));
    struct text deep = {0};
    for (int i = 0; i < 200000; i++)
        text_add(&deep, i < 100000 ? "<a>" : "</a>");
    assert_false(xml_root(span_of(deep.bytes), &root));
    text_clear(&deep);
}

static ckpt_status take_name(void *name, const ckpt_object *object, ckpt_error *error)
{
    (void)error;
    snprintf(name, 16, "%s", object->name);
    return CKPT_OK;
}

static void keys_are_decoded_only_if_the_server_has_encoded_them(void **state)
{
    (void)state;
    for (int is_encoded = 0; is_encoded < 2; is_encoded++) {
        char page[256], name[16];
        snprintf(page, sizeof page,
                 "<r><IsTruncated>false</IsTruncated><Contents><Key>p/a+%%2B1</Key><Size>1</Size>"
                 "</Contents>%s</r>",
                 is_encoded ? "<EncodingType>url</EncodingType>" : "");
        struct element root;
        assert_true(xml_root(span_of(page), &root));
        assert_ok(s3_read_listing(root, "p/",
                                  &(ckpt_store_request){.each = take_name, .context = name}, &err));
        assert_string_equal(name, is_encoded ? "a +1" : "a+%2B1");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(at_aws_a_bucket_is_a_host_if_it_can_be),
        TEST(at_an_endpoint_a_bucket_is_a_path),
        TEST(digests_are_those_of_the_standards),
        TEST(parts_grow_only_when_ten_thousand_would_not_do),
        TEST(profiles_are_read_as_people_save_them),
        TEST(the_most_particular_endpoint_wins),
        TEST(xml_is_decoded),
        TEST(xml_that_is_cut_deep_or_has_a_dtd_is_refused),
        TEST(keys_are_decoded_only_if_the_server_has_encoded_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
