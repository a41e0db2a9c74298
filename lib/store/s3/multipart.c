/*
 * Putting a large object as parts, several at a time. The caller's thread reads them, and each is
 * sent by a thread of its own, so that reading and encrypting use several cores.
 */
#include "store/s3/multipart.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/process.h"
#include "store/retry.h"
#include "store/s3/call.h"
#include "store/s3/listing.h"

#define MAX_PARTS 10000
#define MAX_PART_BYTES (5ULL << 30)
#define MAX_SENDERS 12
#define MAX_MEMORY (MAX_SENDERS * PART_BYTES)

#define SECONDS_BETWEEN_LOOKS 0.001
#define LOOKS_BETWEEN_ASKING 50
#define SECONDS_TO_ABORT 2

struct sender {
    struct upload *upload;
    void *buffer;
    size_t part, length;
    os_thread thread;
    bool has_thread;
    atomic_bool is_busy;
    ckpt_error failure;
};

struct upload {
    const ckpt_store_request *request;
    struct os_id mark;
    char id[TOKEN_SIZE];
    uint64_t part_size;
    size_t part_count;
    char (*etags)[ETAG_SIZE];
    atomic_bool has_failed;
    size_t sender_count;
    struct sender senders[MAX_SENDERS];
};

uint64_t multipart_part_size(uint64_t length)
{
    return max_u64(PART_BYTES, round_up(length / MAX_PARTS + (length % MAX_PARTS != 0), 1 << 20));
}

static ckpt_status call_with_retries(struct s3_call *call, ckpt_error *err)
{
    struct retry retry = {0};
    ckpt_status status;
    do
        status = s3_call(call, err);
    while (retry_again(&retry, &status, call->request->stop, call->request->context, err));
    return status;
}

static ckpt_status begin(struct upload *upload, ckpt_error *err)
{
    TRY(os_random_id(&upload->mark, err));
    struct s3_call call = {upload->request,
                           "POST",
                           .query = {{"uploads", ""}},
                           .headers = {{UPLOAD_MARK, upload->mark.text}},
                           .expected = EXPECT_XML,
                           .root_name = "InitiateMultipartUpload"}; /* rclone adds no "Result" */
    TRY(s3_call(&call, err));
    xml_text(call.root, "UploadId", upload->id, sizeof upload->id);
    reply_clear(&call.reply);
    return *upload->id ? CKPT_OK : error_set(err, CKPT_IO, "the server gave no UploadId");
}

static int32_t upload_has_failed(void *upload)
{
    return ((struct upload *)upload)->has_failed;
}

/* `request` has the `stop` that this thread may ask. */
static void send_part(struct sender *sender, const ckpt_store_request *request)
{
    struct upload *upload = sender->upload;
    char number[24];
    snprintf(number, sizeof number, "%zu", sender->part + 1);
    struct s3_call call = {request,
                           "PUT",
                           .query = {{"partNumber", number}, {"uploadId", upload->id}},
                           .body = sender->buffer,
                           .length = sender->length,
                           .expected = EXPECT_OBJECT};
    sender->failure = ERROR_INIT;
    sender->failure.status = call_with_retries(&call, &sender->failure);
    memcpy(upload->etags[sender->part], call.reply.etag, ETAG_SIZE);
    sender->is_busy = false;
}

static void *send_on_thread(void *context)
{
    struct sender *sender = context;
    send_part(sender, &(ckpt_store_request){.url = sender->upload->request->url,
                                            .stop = upload_has_failed,
                                            .context = sender->upload});
    return NULL;
}

static void join(struct sender *sender)
{
    if (sender->has_thread)
        os_thread_join(sender->thread);
    sender->has_thread = false;
}

/* Waits until `wanted` senders are idle, and gives the first. A part's failure ends the wait. */
static ckpt_status wait_for(struct upload *upload, size_t wanted, struct sender **first,
                            ckpt_error *err)
{
    for (unsigned looks = 1;; looks++) {
        size_t idle = 0;
        for (size_t i = upload->sender_count; i-- > 0;) {
            struct sender *sender = &upload->senders[i];
            if (sender->is_busy)
                continue;
            join(sender);
            if (sender->failure.status != CKPT_OK)
                return error_copy(err, &sender->failure);
            *first = sender;
            idle++;
        }
        if (idle >= wanted)
            return CKPT_OK;
        if (looks % LOOKS_BETWEEN_ASKING == 0)
            TRY(s3_check_stop(upload->request, err));
        os_sleep(SECONDS_BETWEEN_LOOKS);
    }
}

static ckpt_status start_part(struct upload *upload, struct sender *sender, size_t part,
                              ckpt_error *err)
{
    if (!sender->buffer) {
        TRY(os_map_memory(upload->part_size, &sender->buffer, err));
        os_hide_from_forks(sender->buffer, upload->part_size);
    }
    uint64_t offset = part * upload->part_size;
    sender->upload = upload;
    sender->part = part;
    sender->length = min_u64(upload->part_size, upload->request->length - offset);
    TRY(s3_read_source(upload->request, offset, sender->buffer, sender->length, err));
    sender->is_busy = true;
    sender->has_thread = os_thread_start(&sender->thread, send_on_thread, sender);
    if (!sender->has_thread)
        send_part(sender, upload->request);
    return CKPT_OK;
}

static ckpt_status send_parts(struct upload *upload, ckpt_error *err)
{
    struct sender *idle = upload->senders;
    for (size_t part = 0; part < upload->part_count; part++) {
        TRY(wait_for(upload, 1, &idle, err));
        TRY(start_part(upload, idle, part, err));
    }
    TRY(wait_for(upload, upload->sender_count, &idle, err));
    return s3_check_stop(upload->request, err);
}

static void end_senders(struct upload *upload)
{
    for (size_t i = 0; i < upload->sender_count; i++) {
        join(&upload->senders[i]);
        if (upload->senders[i].buffer)
            os_unmap(upload->senders[i].buffer, upload->part_size);
    }
}

static ckpt_status list_parts(const struct upload *upload, char **xml, ckpt_error *err)
{
    struct text text = {0};
    text_add(&text, "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (size_t part = 0; part < upload->part_count; part++) {
        text_format(&text, "<Part><PartNumber>%zu</PartNumber><ETag>", part + 1);
        xml_add_escaped(&text, upload->etags[part]);
        text_add(&text, "</ETag></Part>");
    }
    text_add(&text, "</CompleteMultipartUpload>");
    return text_finish(&text, xml, err);
}

static bool has_landed(const struct upload *upload)
{
    struct s3_call call = {upload->request, "GET", .headers = {{"range", "bytes=0-0"}},
                           .expected = EXPECT_OBJECT, .reply.window = &(struct window){0}};
    return call_with_retries(&call, &ERROR_INIT) == CKPT_OK &&
           strcmp(call.reply.upload_mark, upload->mark.text) == 0;
}

static ckpt_status complete(const struct upload *upload, ckpt_error *err)
{
    char *xml;
    TRY(list_parts(upload, &xml, err));
    struct s3_call call = {upload->request,
                           "POST",
                           .query = {{"uploadId", upload->id}},
                           .headers = {{"content-type", "application/xml"}},
                           .body = xml,
                           .length = strlen(xml),
                           .expected = EXPECT_XML,
                           .root_name = "CompleteMultipartUploadResult"};
    ckpt_status status = call_with_retries(&call, err);
    reply_clear(&call.reply);
    mem_free(xml);
    if (status != CKPT_IO || strcmp(call.code, "NoSuchUpload") != 0)
        return status;
    /* An attempt whose reply was lost may have ended the upload. If not, all starts again. */
    err->os_error = EAGAIN;
    return has_landed(upload) ? CKPT_OK : status;
}

static int32_t is_past(void *deadline)
{
    return os_monotonic_time() > *(double *)deadline;
}

/* It must not hold up a cancel. What it leaves can be listed as unfinished. */
static void abort_upload(const struct upload *upload)
{
    double deadline = os_monotonic_time() + SECONDS_TO_ABORT;
    ckpt_store_request request = {
        .url = upload->request->url, .stop = is_past, .context = &deadline};
    struct s3_call call = {&request, "DELETE", .query = {{"uploadId", upload->id}}};
    (void)call_with_retries(&call, &ERROR_INIT);
}

static ckpt_status put_parts(struct upload *upload, ckpt_error *err)
{
    TRY(begin(upload, err));
    ckpt_status status = send_parts(upload, err);
    upload->has_failed = status != CKPT_OK;
    end_senders(upload);
    if (status == CKPT_OK)
        status = complete(upload, err);
    if (status != CKPT_OK)
        abort_upload(upload);
    return status;
}

ckpt_status multipart_put(const ckpt_store_request *request, ckpt_error *err)
{
    struct upload upload = {.request = request, .part_size = multipart_part_size(request->length)};
    if (upload.part_size > MAX_PART_BYTES)
        return error_set(err, CKPT_LIMIT, "%" PRIu64 " bytes are too many for one object of S3",
                         request->length);
    upload.part_count = (request->length + upload.part_size - 1) / upload.part_size;
    upload.sender_count = max_u64(2, MAX_MEMORY / upload.part_size);
    upload.etags = mem_zeroed(upload.part_count, sizeof *upload.etags);
    ckpt_status status = upload.etags ? put_parts(&upload, err) : error_no_memory(err);
    mem_free(upload.etags);
    return status;
}
