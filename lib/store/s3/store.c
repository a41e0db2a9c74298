/* s3://: the four verbs, as calls of S3's API. */
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "store/builtin.h"
#include "store/s3/call.h"
#include "store/s3/listing.h"
#include "store/s3/multipart.h"

static ckpt_status put_object(const ckpt_store_request *request, ckpt_error *err)
{
    bool if_absent = request->flags & CKPT_STORE_IF_ABSENT;
    bool is_conditional = if_absent || request->version;
    if (!is_conditional && request->length > PART_BYTES)
        return multipart_put(request, err);
    if (request->version && !span_is_one_word(span_of(request->version)))
        return error_set(err, CKPT_MISMATCH, "the version to replace is none that S3 gives");

    /* It is read whole first, since it may have to be sent twice, and must not be sent in part. */
    void *body = mem_alloc(request->length);
    if (!body)
        return error_no_memory(err);
    struct s3_call call = {
        request,
        "PUT",
        .headers = {{"if-match", request->version}, {"if-none-match", if_absent ? "*" : NULL}},
        .is_conditional = is_conditional,
        .body = body,
        .length = request->length,
        .expected = EXPECT_OBJECT};
    ckpt_status status = s3_read_source(request, 0, body, request->length, err);
    if (status == CKPT_OK)
        status = s3_call(&call, err);
    mem_free(body);
    return status;
}

static ckpt_status get_object(const ckpt_store_request *request, ckpt_error *err)
{
    uint64_t offset = min_u64(request->offset, INT64_MAX - 1);
    struct window window = {offset, min_u64(request->length, INT64_MAX - offset), request->buffer};
    /* For the size alone it asks for a byte: the 404 of a HEAD would not say what is missing. */
    char range[64] = "bytes=0-0";
    if (window.length)
        snprintf(range, sizeof range, "bytes=%" PRIu64 "-%" PRIu64, offset,
                 offset + window.length - 1);
    struct s3_call call = {request, "GET", .headers = {{"range", range}}, .expected = EXPECT_OBJECT,
                           .reply.window = &window};
    const struct reply *reply = &call.reply;
    ckpt_status status = s3_call(&call, err);
    /* The object ends before the range. Only the start of a plain reply tells its size. */
    if (status == CKPT_IO && reply->status == 416) {
        call.headers[0].value = NULL;
        call.reply.window = &(struct window){0};
        status = s3_call(&call, err);
        call.reply.window = &window;
    }
    TRY(status);

    uint64_t size = reply->object_size;
    if (size == SIZE_UNKNOWN)
        return error_set(err, CKPT_IO, "the server has not given its size");
    if (reply->filled != min_u64(window.length, size - min_u64(size, offset))) {
        error_fill(err, CKPT_IO, EAGAIN, "the server has not sent the bytes that were asked for");
        return CKPT_IO;
    }
    ckpt_object object = {sizeof object, CKPT_OBJECT_FILE, .version = reply->etag, .bytes = size};
    return request->each(request->context, &object, err);
}

static ckpt_status list_page(struct s3_call *call, const char *prefix, ckpt_error *err)
{
    call->is_of_bucket = true;
    call->expected = EXPECT_XML;
    TRY(s3_call(call, err));
    ckpt_status status = s3_read_listing(call->root, prefix, call->request, err);
    reply_clear(&call->reply);
    return status;
}

static ckpt_status list_uploads(const ckpt_store_request *request, const char *prefix,
                                ckpt_error *err)
{
    char id[TOKEN_SIZE];
    struct span token = span_of(request->version ? request->version : "");
    span_copy(span_take_until(&token, "\n"), id, sizeof id);
    span_skip(&token, "\n");
    struct s3_call call = {request, "GET",
                           .query = {{"key-marker", *token.at ? token.at : NULL},
                                     {"prefix", prefix},
                                     {"upload-id-marker", *id ? id : NULL},
                                     {"uploads", ""}},
                           .root_name = "ListMultipartUploadsResult"};
    return list_page(&call, prefix, err);
}

static ckpt_status list_objects(const ckpt_store_request *request, ckpt_error *err)
{
    const char *key = s3_locate(request->url).key;
    struct path prefix;
    TRY(path_format(&prefix, err, "%s%s", key, *key ? "/" : ""));
    if (request->flags & CKPT_STORE_UNFINISHED)
        return list_uploads(request, prefix.text, err);
    struct s3_call call = {
        request, "GET",
        .query = {{"continuation-token", request->version},
                  {"delimiter", request->flags & CKPT_STORE_RECURSIVE ? NULL : "/"},
                  {"encoding-type", "url"},
                  {"list-type", "2"},
                  {"prefix", prefix.text}},
        .root_name = "ListBucketResult"};
    return list_page(&call, prefix.text, err);
}

static ckpt_status remove_object(const ckpt_store_request *request, ckpt_error *err)
{
    bool is_upload = request->flags & CKPT_STORE_UNFINISHED;
    /* Without the id, the request would be one to delete the object. */
    if (is_upload && !(request->version && *request->version))
        return error_set(err, CKPT_INVALID, "removing an unfinished put needs its version");
    struct s3_call call = {request, "DELETE",
                           .query = {{"uploadId", is_upload ? request->version : NULL}}};
    ckpt_status status = s3_call(&call, err);
    bool is_absent = status == CKPT_NOT_FOUND || strcmp(call.code, "NoSuchUpload") == 0;
    return is_absent ? CKPT_OK : status;
}

static ckpt_status run_verb(ckpt_status (*verb)(const ckpt_store_request *, ckpt_error *),
                            const ckpt_store_request *request, ckpt_error *err)
{
    ckpt_status status = verb(request, err);
    return status == CKPT_OK ? status : error_prepend(err, status, "%s: ", request->url);
}

static ckpt_status s3_put(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    return run_verb(put_object, request, err);
}

static ckpt_status s3_get(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    return run_verb(get_object, request, err);
}

static ckpt_status s3_list(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    return run_verb(list_objects, request, err);
}

static ckpt_status s3_remove(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    return run_verb(remove_object, request, err);
}

const ckpt_store s3_store = {sizeof s3_store, .put = s3_put, .get = s3_get, .list = s3_list,
                             .remove = s3_remove};
