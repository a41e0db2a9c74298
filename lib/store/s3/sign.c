/*
 * The headers of a request, with AWS's Signature Version 4. libcurl has a signer, but that of 7.88
 * is refused for keys such as "lr=0.1".
 */
#include "store/s3/sign.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "store/s3/sha256.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

/* Hashing a checkpoint would be slower than sending it, and it has checksums of its own. */
#define MAX_SIGNED_BODY (256 << 10)

struct draft {
    const struct signing *request;
    char time[32], day[16], scope[128];
    struct hex_digest body_hash;
    struct field headers[MAX_FIELDS + 4];
    size_t count;
};

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct field *)a)->name, ((const struct field *)b)->name);
}

static void add_header(struct draft *draft, const char *name, const char *value)
{
    if (value && *value)
        draft->headers[draft->count++] = (struct field){name, value};
}

static void start_draft(struct draft *draft, const char *host)
{
    const struct signing *request = draft->request;
    struct tm utc = {0};
    gmtime_r(&(time_t){(time_t)request->time}, &utc);
    strftime(draft->time, sizeof draft->time, "%Y%m%dT%H%M%SZ", &utc);
    strftime(draft->day, sizeof draft->day, "%Y%m%d", &utc);
    snprintf(draft->scope, sizeof draft->scope, "%s/%s/s3/aws4_request", draft->day,
             request->region);
    draft->body_hash = request->length > MAX_SIGNED_BODY
                           ? (struct hex_digest){"UNSIGNED-PAYLOAD"}
                           : digest_in_hex(sha256(request->body, request->length));

    add_header(draft, "host", host);
    for (size_t i = 0; i < MAX_FIELDS; i++)
        add_header(draft, request->headers[i].name, request->headers[i].value);
    if (request->keys) {
        add_header(draft, "x-amz-content-sha256", draft->body_hash.text);
        add_header(draft, "x-amz-date", draft->time);
        add_header(draft, "x-amz-security-token", request->keys->session_token);
    }
    qsort(draft->headers, draft->count, sizeof *draft->headers, by_name);
}

static void add_names(struct text *text, const struct draft *draft)
{
    for (size_t i = 0; i < draft->count; i++)
        text_format(text, "%s%s", i ? ";" : "", draft->headers[i].name);
}

static ckpt_status hash_request(const struct draft *draft, struct digest *digest, ckpt_error *err)
{
    struct span path = draft->request->address->path, query = draft->request->address->query;
    struct text text = {0};
    text_format(&text, "%s\n%.*s\n%.*s\n", draft->request->method, (int)span_length(path), path.at,
                (int)span_length(query), query.at);
    for (size_t i = 0; i < draft->count; i++)
        text_format(&text, "%s:%s\n", draft->headers[i].name, draft->headers[i].value);
    text_add(&text, "\n");
    add_names(&text, draft);
    text_format(&text, "\n%s", draft->body_hash.text);
    char *canonical;
    TRY(text_finish(&text, &canonical, err));
    *digest = sha256(canonical, strlen(canonical));
    mem_free(canonical);
    return CKPT_OK;
}

static struct hex_digest signature_of(const struct draft *draft, struct digest request_hash)
{
    const ckpt_s3_keys *keys = draft->request->keys;
    char secret[sizeof "AWS4" + sizeof keys->secret_key], statement[320];
    snprintf(secret, sizeof secret, "AWS4%s", keys->secret_key);
    snprintf(statement, sizeof statement, ALGORITHM "\n%s\n%s\n%s", draft->time, draft->scope,
             digest_in_hex(request_hash).text);
    const char *steps[] = {draft->request->region, "s3", "aws4_request", statement};
    struct digest digest = sha256_hmac(secret, strlen(secret), draft->day);
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        digest = sha256_hmac(digest.bytes, sizeof digest.bytes, steps[i]);
    return digest_in_hex(digest);
}

/* Empties `text`. */
static ckpt_status add_line(struct strings *lines, struct text *text, ckpt_error *err)
{
    ckpt_status status = text->failed ? error_no_memory(err) : strings_add(lines, text->bytes, err);
    text_clear(text);
    return status;
}

ckpt_status s3_sign(const struct signing *request, struct strings *lines, ckpt_error *err)
{
    char host[1024];
    span_copy(request->address->host, host, sizeof host);
    struct draft draft = {.request = request};
    start_draft(&draft, host);
    struct text text = {0};
    for (size_t i = 0; i < draft.count; i++) {
        text_format(&text, "%s: %s", draft.headers[i].name, draft.headers[i].value);
        TRY(add_line(lines, &text, err));
    }
    if (!request->keys)
        return CKPT_OK;

    struct digest request_hash;
    TRY(hash_request(&draft, &request_hash, err));
    text_format(&text, "authorization: " ALGORITHM " Credential=%s/%s, SignedHeaders=",
                request->keys->access_key, draft.scope);
    add_names(&text, &draft);
    text_format(&text, ", Signature=%s", signature_of(&draft, request_hash).text);
    return add_line(lines, &text, err);
}
