/* The HTTP address of a bucket or an object. */
#include "store/s3/address.h"

#include "base/text.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define UNRESERVED HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._~"

struct s3_location s3_locate(const char *url)
{
    struct span rest = span_of(url);
    span_skip(&rest, "s3://");
    struct span bucket = span_take_until(&rest, "/");
    span_skip(&rest, "/");
    return (struct s3_location){bucket, rest.at};
}

static void add_encoded(struct text *text, struct span plain, const char *kept)
{
    for (; plain.at < plain.end; plain.at++) {
        if (span_starts_with_any(plain, kept))
            text_add_bytes(text, plain.at, 1);
        else
            text_format(text, "%%%02X", (unsigned char)*plain.at);
    }
}

/* AWS's certificates do not cover a name with dots. */
static bool fits_host_name(struct span bucket)
{
    size_t length = span_length(bucket);
    return length >= 3 && length <= 63 && strspn(bucket.at, HOST_CHARACTERS) == length &&
           *bucket.at != '-' && bucket.end[-1] != '-';
}

/* Proxies drop a port that is the usual one, which would spoil the signature. */
static void add_endpoint(struct text *text, const char *endpoint)
{
    const char *usual = text_starts_with(endpoint, "https") ? ":443" : ":80";
    text_add_bytes(text, endpoint,
                   strlen(endpoint) - (text_ends_with(endpoint, usual) ? strlen(usual) : 0));
}

static void add_query(struct text *text, const struct field query[MAX_FIELDS])
{
    const char *separator = "?";
    for (size_t i = 0; i < MAX_FIELDS; i++) {
        if (!query[i].value)
            continue;
        text_format(text, "%s%s=", separator, query[i].name);
        add_encoded(text, span_of(query[i].value), UNRESERVED);
        separator = "&";
    }
}

ckpt_status s3_address_make(struct s3_address *address, const char *endpoint, const char *region,
                            struct s3_location location, const struct field query[MAX_FIELDS],
                            ckpt_error *err)
{
    struct text text = {0};
    bool is_in_host = !*endpoint && fits_host_name(location.bucket);
    if (*endpoint)
        add_endpoint(&text, endpoint);
    else
        text_format(&text, "https://%.*s%ss3.%s.amazonaws.com%s",
                    is_in_host ? (int)span_length(location.bucket) : 0, location.bucket.at,
                    is_in_host ? "." : "", region, text_starts_with(region, "cn-") ? ".cn" : "");
    text_add(&text, "/");
    if (!is_in_host) {
        add_encoded(&text, location.bucket, UNRESERVED);
        text_add(&text, *location.key ? "/" : "");
    }
    add_encoded(&text, span_of(location.key), UNRESERVED "/");
    add_query(&text, query);
    TRY(text_finish(&text, &address->url, err));

    struct span rest = span_of(strstr(address->url, "://") + strlen("://"));
    address->host = span_take_until(&rest, "/");
    address->origin = (struct span){address->url, rest.at};
    address->path = span_take_until(&rest, "?");
    span_skip(&rest, "?");
    address->query = rest;
    return CKPT_OK;
}
