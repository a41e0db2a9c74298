/* One call of S3's API: addressed, signed, sent and judged. */
#include "store/s3/call.h"

#include "base/alloc.h"
#include "os/process.h"
#include "store/s3/http.h"
#include "store/s3/libcurl.h"
#include "store/s3/refusal.h"
#include "store/s3/servers.h"
#include "store/s3/sign.h"

#define DEFAULT_REGION "us-east-1"
#define SECONDS_BEFORE_SECOND_TRY 0.1
#define MAX_SOURCE_PIECE (4 << 20)

/* Each remedy is tried once. */
struct attempts {
    struct s3_call *call;
    struct s3_location location;
    struct s3_settings settings;
    char region[REGION_SIZE];
    struct s3_address address;
    bool has_reconnected, has_moved, has_renewed;
    bool wants_new_keys;
    bool again;
};

static bool try_remedy(struct attempts *attempts, bool *has_tried)
{
    attempts->again = !*has_tried;
    *has_tried = true;
    return attempts->again;
}

static ckpt_status prepare(struct attempts *attempts, ckpt_error *err)
{
    const struct s3_settings *settings = &attempts->settings;
    TRY(s3_settings_read(&attempts->settings, attempts->wants_new_keys, err));
    attempts->wants_new_keys = false;
    span_copy(span_of(*settings->region ? settings->region : DEFAULT_REGION), attempts->region,
              sizeof attempts->region);
    if (!*settings->region)
        server_find_region(settings->endpoint, attempts->location.bucket, attempts->region);
    return s3_address_make(&attempts->address, settings->endpoint, attempts->region,
                           attempts->location, attempts->call->query, err);
}

static ckpt_status sign_and_send(struct attempts *attempts, ckpt_error *err)
{
    struct s3_call *call = attempts->call;
    const struct s3_settings *settings = &attempts->settings;
    struct signing signing = {.method = call->method,
                              .address = &attempts->address,
                              .headers = call->headers,
                              .body = call->body,
                              .length = call->length,
                              .region = attempts->region,
                              .keys = settings->key_origin == KEYS_NONE ? NULL : &settings->keys,
                              .time = os_time()};
    struct strings headers = {0};
    struct http_request request = {.method = call->method,
                                   .url = attempts->address.url,
                                   .headers = &headers,
                                   .body = call->body,
                                   .length = call->length,
                                   .ca_bundle = settings->ca_bundle.text,
                                   .timeout = settings->timeout,
                                   .stop = call->request->stop,
                                   .context = call->request->context};
    ckpt_status status = s3_sign(&signing, &headers, err);
    if (status == CKPT_OK)
        status = http_send(&request, &call->reply, err);
    strings_clear(&headers);
    return status;
}

/* A server that has never answered is more likely mistyped than away, so nobody waits for it. */
static ckpt_status judge_silence(struct attempts *attempts, ckpt_error *err)
{
    if (server_has_answered(attempts->address.origin)) {
        err->os_error = EAGAIN;
        return CKPT_IO;
    }
    if (try_remedy(attempts, &attempts->has_reconnected))
        os_sleep(SECONDS_BEFORE_SECOND_TRY);
    return error_append(err, CKPT_IO, "; check %s and the network",
                        *attempts->settings.endpoint ? "the endpoint (AWS_ENDPOINT_URL)"
                                                     : "the region (AWS_REGION)");
}

static bool is_success(struct s3_call *call)
{
    const struct reply *reply = &call->reply;
    if (call->expected == EXPECT_XML)
        return reply->status == 200 && reply_has_root(reply, call->root_name, &call->root);
    if (call->expected == EXPECT_OBJECT)
        return reply_is_of_object(reply) && !reply_has_root(reply, "Error", &call->root);
    return reply->status / 100 == 2 && !reply->body.length;
}

/* Without a length, a body that the network has cut looks to HTTP like a whole one. */
static bool may_be_cut(const struct s3_call *call)
{
    const struct text *body = &call->reply.body;
    struct span start = span_trimmed(span_of(body->length ? body->bytes : ""));
    return call->expected == EXPECT_XML && call->reply.status == 200 &&
           call->reply.object_size != body->length &&
           (!span_length(start) || span_skip(&start, "<?xml")) &&
           !(body->length && xml_root(span_of(body->bytes), &(struct element){0}));
}

static ckpt_status judge_reply(struct attempts *attempts, ckpt_error *err)
{
    struct s3_call *call = attempts->call;
    const struct s3_settings *settings = &attempts->settings;
    if (is_success(call))
        return CKPT_OK;
    if (may_be_cut(call)) {
        error_fill(err, CKPT_IO, EAGAIN, "broke off its reply");
        return CKPT_IO;
    }
    struct refusal refusal;
    refusal_read(&refusal, &call->reply);
    memcpy(call->code, refusal.code, sizeof call->code);
    if (*refusal.region && strcmp(refusal.region, attempts->region) != 0) {
        if (!*settings->region && try_remedy(attempts, &attempts->has_moved))
            server_set_region(settings->endpoint, attempts->location.bucket, refusal.region);
        refusal_censor(refusal.region, &settings->keys);
        return error_set(err, CKPT_IO, "has the bucket in the region %s, not %s; set AWS_REGION=%s",
                         refusal.region, attempts->region, refusal.region);
    }
    if (refusal_is_of_expired_keys(&refusal) && settings->key_origin == KEYS_OF_CALLBACK)
        attempts->wants_new_keys = try_remedy(attempts, &attempts->has_renewed);
    return refusal_explain(&refusal, settings, call->is_conditional, err);
}

static ckpt_status attempt(struct attempts *attempts, ckpt_error *err)
{
    struct s3_call *call = attempts->call;
    TRY(prepare(attempts, err));
    ckpt_status status = sign_and_send(attempts, err);
    struct span origin = attempts->address.origin;
    if (call->reply.status)
        server_mark_answered(origin);
    if (status == CKPT_OK)
        status = judge_reply(attempts, err);
    else if (err->os_error == ENOTCONN)
        status = judge_silence(attempts, err);
    else /* It may quote a certificate. */
        refusal_censor(err->message, &(ckpt_s3_keys){0});
    if (status != CKPT_OK && status != CKPT_CANCELLED && status != CKPT_NO_MEMORY)
        error_add(err, true, "%.*s ", (int)span_length(origin), origin.at);
    mem_free(attempts->address.url);
    return status;
}

ckpt_status s3_call(struct s3_call *call, ckpt_error *err)
{
    TRY(libcurl_load(err));
    struct attempts attempts = {.call = call, .location = s3_locate(call->request->url)};
    if (call->is_of_bucket)
        attempts.location.key = "";
    else if (!*attempts.location.key) /* A put would make the bucket, and a remove delete it. */
        return error_set(err, *call->method == 'G' ? CKPT_NOT_FOUND : CKPT_IO,
                         "that is a bucket, and no object");
    ckpt_status status;
    do {
        attempts.again = false;
        *call->code = '\0';
        reply_clear(&call->reply);
        status = attempt(&attempts, err);
    } while (attempts.again);
    if (status != CKPT_OK || call->expected != EXPECT_XML)
        text_clear(&call->reply.body);
    return status;
}

ckpt_status s3_check_stop(const ckpt_store_request *request, ckpt_error *err)
{
    if (request->stop(request->context))
        return error_set(err, CKPT_CANCELLED, "cancelled by the progress callback");
    return CKPT_OK;
}

ckpt_status s3_read_source(const ckpt_store_request *request, uint64_t offset, void *buffer,
                           uint64_t length, ckpt_error *err)
{
    for (uint64_t done = 0; done < length; done += MAX_SOURCE_PIECE) {
        TRY(request->source(request->context, offset + done, (char *)buffer + done,
                            min_u64(MAX_SOURCE_PIECE, length - done), err));
        TRY(s3_check_stop(request, err));
    }
    return CKPT_OK;
}
