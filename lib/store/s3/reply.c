/* Taking in a server's reply, piece by piece, without I/O. */
#include "store/s3/reply.h"

/* Several times a page of the longest keys. */
#define MAX_BODY (16 << 20)

/* Reading so much that is not wanted costs less than a new connection. */
#define MAX_DISCARDED (64 << 10)

void reply_clear(struct reply *reply)
{
    text_clear(&reply->body);
    *reply = (struct reply){.window = reply->window, .object_size = SIZE_UNKNOWN};
}

static void take_word(struct span value, char *word, size_t size)
{
    span_copy(span_is_one_word(value) ? value : span_of(""), word, size);
}

static void take_size(struct reply *reply, struct span value)
{
    if (!span_take_number(&value, 10, &reply->object_size) || span_length(value))
        reply->object_size = SIZE_UNKNOWN;
}

/* "bytes FIRST-LAST/SIZE". It counts with any status, since rclone sends a range with 200. */
static void take_range(struct reply *reply, struct span value)
{
    reply->is_range = true;
    reply->object_size = SIZE_UNKNOWN;
    if (!span_skip(&value, "bytes ") || !span_take_number(&value, 10, &reply->position))
        return;
    span_take_until(&value, "/");
    if (span_skip(&value, "/"))
        take_size(reply, value);
}

void reply_take_header(struct reply *reply, struct span line)
{
    uint64_t status;
    /* A proxy's reply, or an interim one, may come first. */
    if (span_skip(&line, "HTTP/")) {
        reply_clear(reply);
        span_take_until(&line, " ");
        if (span_skip(&line, " ") && span_take_number(&line, 10, &status) && status < 1000)
            reply->status = (int)status;
        reply->is_range = reply->status == 206;
        return;
    }
    struct span name = span_take_until(&line, ":");
    span_skip(&line, ":");
    struct span value = span_trimmed(line);
    if (span_is_in_any_case(name, "etag"))
        take_word(value, reply->etag, sizeof reply->etag);
    else if (span_is_in_any_case(name, "x-amz-bucket-region"))
        take_word(value, reply->region, sizeof reply->region);
    else if (span_is_in_any_case(name, UPLOAD_MARK))
        take_word(value, reply->upload_mark, sizeof reply->upload_mark);
    else if (span_is_in_any_case(name, "content-range"))
        take_range(reply, value);
    else if (span_is_in_any_case(name, "content-length") && !reply->is_range)
        take_size(reply, value);
    else if (span_is_in_any_case(name, "transfer-encoding"))
        reply->is_chunked = span_is_in_any_case(value, "chunked");
}

bool reply_is_of_object(const struct reply *reply)
{
    return (reply->status == 200 || reply->status == 206) && *reply->etag;
}

/* A server may ignore the range, and send the object from its start. */
static bool fill_window(struct reply *reply, const char *bytes, size_t length)
{
    const struct window *window = reply->window;
    uint64_t next = window->offset + reply->filled;
    if (reply->position <= next && next - reply->position < length) {
        uint64_t skipped = next - reply->position;
        uint64_t taken = min_u64(length - skipped, window->length - reply->filled);
        if (taken)
            memcpy((char *)window->buffer + reply->filled, bytes + skipped, taken);
        reply->filled += taken;
    }
    if (!checked_add(reply->position, length, &reply->position))
        return false;
    reply->has_enough = !reply->is_range && reply->filled == window->length &&
                        reply->object_size != SIZE_UNKNOWN &&
                        reply->object_size - reply->position > MAX_DISCARDED;
    return !reply->has_enough;
}

bool reply_take_body(struct reply *reply, const char *bytes, size_t length)
{
    if (reply->window && reply_is_of_object(reply))
        return fill_window(reply, bytes, length);
    if (length > MAX_BODY - reply->body.length)
        return false;
    text_add_bytes(&reply->body, bytes, length);
    return !reply->body.failed;
}

void reply_end(struct reply *reply)
{
    if (reply->is_chunked && !reply->is_range)
        reply->object_size = reply->position;
}

bool reply_has_root(const struct reply *reply, const char *name, struct element *root)
{
    const struct text *body = &reply->body;
    return body->length && xml_root((struct span){body->bytes, body->bytes + body->length}, root) &&
           span_length(root->name) >= strlen(name) &&
           memcmp(root->name.at, name, strlen(name)) == 0;
}
