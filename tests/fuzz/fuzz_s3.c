/* What s3:// parses: a server's XML, headers and refusals, and the files of profiles. */
#include <stdlib.h>

#include "fuzz.h"
#include "store/s3/listing.h"
#include "store/s3/profile.h"
#include "store/s3/refusal.h"

enum { OBJECTS, UPLOADS, TEXT, REPLY, PROFILE, KINDS };

#define SECRET "SecretOfTheFuzzer"

static void seed_text(char kind, const char *text)
{
    seed_of_kind(kind, text, strlen(text));
}

void fuzz_start(void)
{
    seed_text(
        OBJECTS,
        "<?xml version=\"1.0\"?>\n<ListBucketResult xmlns=\"s3\"><!-- c --><EncodingType>url"
        "</EncodingType><IsTruncated>true</IsTruncated><NextContinuationToken>t&#x3d;"
        "</NextContinuationToken><Contents><Key>p/a+%41</Key><ETag>&quot;e&#34;</ETag><Size>7"
        "</Size><LastModified>2025-01-31T12:00:00.000Z</LastModified><Owner/></Contents>"
        "<CommonPrefixes><Prefix><![CDATA[p/b/]]></Prefix></CommonPrefixes></ListBucketResult>");
    seed_text(UPLOADS, "<r><IsTruncated>true</IsTruncated><NextKeyMarker>p/a</NextKeyMarker>"
                       "<NextUploadIdMarker>1</NextUploadIdMarker><Upload><Key>p/a</Key><UploadId>1"
                       "</UploadId><Initiated>2025-01-31T12:00:00Z</Initiated></Upload></r>");
    seed_text(TEXT, "a <b> &amp; \"c\" ]]>");
    seed_text(REPLY,
              "HTTP/1.1 206 OK\nETag: \"e\"\nContent-Range: bytes 4-19/20\n\n0123456789abcdef");
    seed_text(REPLY,
              "HTTP/1.1 200 OK\nETag: e\nContent-Length: 99999\nTransfer-Encoding: chunked\n\n"
              "0123456789abcdef");
    seed_text(REPLY,
              "HTTP/1.1 301 No\nx-amz-bucket-region: a\n\n<Error><Code>NoSuchKey</Code><Region>"
              "b</Region><Message>" SECRET "&#27;</Message></Error>");
    seed_text(PROFILE,
              "\xef\xbb\xbf[profile \"a\"] # c\r\nKey = v ; c\ns3 =\n  key: w\n[b]\nkey=x");
}

static ckpt_status check_object(void *context, const ckpt_object *object, ckpt_error *error)
{
    (void)context;
    (void)error;
    CHECK(object->kind == CKPT_OBJECT_MORE ? *object->version : strlen(object->name) < 4096);
    CHECK(object->time >= 0);
    return CKPT_OK;
}

static void try_listing(struct span input, uint32_t flags)
{
    struct element root;
    if (!xml_root(input, &root))
        return;
    ckpt_store_request request = {.flags = flags, .each = check_object};
    ckpt_status status = s3_read_listing(root, "p/", &request, &err);
    CHECK(status == CKPT_OK || (status == CKPT_IO && *err.message));
    /* No document that was cut short reads as a whole one. */
    CHECK(!xml_root((struct span){input.at, root.content.end}, &root));
}

static void try_text(struct span input)
{
    char *text = copy_of(input.at, span_length(input), 1),
         *again = copy_of("", 0, strlen(text) + 1);
    struct text xml = {0};
    text_add(&xml, "<a><b>");
    xml_add_escaped(&xml, text);
    text_add(&xml, "</b></a>");
    struct element root;
    CHECK(xml_root(span_of(xml.bytes), &root) && xml_text(root, "b", again, strlen(text) + 1));
    CHECK(same_text(text, again));
    text_clear(&xml);
    free(text);
    free(again);
}

static void check_refusal(const struct reply *reply)
{
    static const struct s3_settings settings = {.keys.secret_key = SECRET};
    struct refusal refusal;
    refusal_read(&refusal, reply);
    CHECK(!*refusal.region || s3_is_region(refusal.region));
    ckpt_status status = refusal_explain(&refusal, &settings, false, &err);
    CHECK(status == CKPT_IO || (status == CKPT_NOT_FOUND && reply->status == 404));
    CHECK(!strstr(err.message, SECRET) && strlen(err.message) < 512);
    for (const char *at = err.message; *at; at++)
        CHECK(*at >= ' ' && *at <= '~');
}

static void try_reply(struct span input)
{
    char buffer[8];
    struct reply reply = {.window = &(struct window){6, sizeof buffer, buffer}};
    reply_clear(&reply);
    for (struct span line; span_length(line = span_take_until(&input, "\n"));
         span_skip(&input, "\n"))
        reply_take_header(&reply, line);
    span_skip(&input, "\n");
    uint64_t first = reply.position;
    for (const char *at = input.at; at < input.end; at += min_u64(5, input.end - at))
        if (!reply_take_body(&reply, at, min_u64(5, input.end - at)))
            break;
    reply_end(&reply);
    CHECK(!reply.filled || (first <= 6 && memcmp(buffer, input.at + 6 - first, reply.filled) == 0));
    check_refusal(&reply);
    reply_clear(&reply);
}

static void try_profile(struct span input)
{
    struct section section = {input, "profile", span_of("a")};
    for (int is_nested = 0; is_nested < 2; is_nested++) {
        struct span value;
        if (!profile_find(section, is_nested ? "s3" : NULL, "key", &value))
            continue;
        CHECK(profile_has_section(section) && value.at > input.at && value.end <= input.end);
        CHECK(span_length(value) && span_equals(value, span_trimmed(value)));
        span_take_until(&value, "\r\n");
        CHECK(!span_length(value));
    }
}

void fuzz_one(const char *bytes, size_t size)
{
    struct span input = {bytes + 1, bytes + size};
    int kind = (unsigned char)*bytes % KINDS;
    if (kind == TEXT)
        try_text(input);
    else if (kind == REPLY)
        try_reply(input);
    else if (kind == PROFILE)
        try_profile(input);
    else
        try_listing(input, kind == UPLOADS ? CKPT_STORE_UNFINISHED : 0);
}
