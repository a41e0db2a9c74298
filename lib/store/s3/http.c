/* One HTTP request and its reply, through libcurl. */
#include "store/s3/http.h"

#include <stdio.h>

#include "os/guard.h"
#include "os/process.h"
#include "os/socket.h"
#include "store/s3/pool.h"

#define BUFFER_BYTES (512L << 10)
#define MAX_SECONDS_TO_CONNECT 10
#define MS_BETWEEN_ASKING 50

struct transfer {
    const struct http_request *request;
    struct reply *reply;
    struct connection connection;
    struct curl_slist *headers;
    size_t sent;
    curl_off_t moved; /* bytes, in both directions */
    double last_moved;
    bool has_ended;
    CURLcode result;
    long os_error;
    char detail[CURL_ERROR_SIZE];
};

static size_t give_body(char *buffer, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    size_t length = min_u64(size * count, transfer->request->length - transfer->sent);
    if (length)
        memcpy(buffer, (const char *)transfer->request->body + transfer->sent, length);
    transfer->sent += length;
    return length;
}

/* libcurl starts again by itself when a kept connection turns out to be closed. */
static int rewind_body(void *context, curl_off_t offset, int whence)
{
    if (offset != 0 || whence != SEEK_SET)
        return CURL_SEEKFUNC_FAIL;
    ((struct transfer *)context)->sent = 0;
    return CURL_SEEKFUNC_OK;
}

static size_t take_header(char *line, size_t size, size_t count, void *reply)
{
    reply_take_header(reply, (struct span){line, line + size * count});
    return size * count;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *reply)
{
    return reply_take_body(reply, bytes, size * count) ? size * count : 0;
}

static int take_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                         curl_off_t sent)
{
    (void)to_get;
    (void)to_send;
    struct transfer *transfer = context;
    if (transfer->moved != got + sent)
        transfer->last_moved = os_monotonic_time();
    transfer->moved = got + sent;
    return 0;
}

/* libcurl's own sockets would pass to the programs that this one starts. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)context;
    (void)purpose;
    return os_open_socket(address->family, address->socktype, address->protocol);
}

static bool add_header(struct transfer *transfer, const char *line)
{
    struct curl_slist *longer = libcurl.slist_append(transfer->headers, line);
    transfer->headers = longer ? longer : transfer->headers;
    return longer;
}

static bool list_headers(struct transfer *transfer)
{
    const struct strings *lines = transfer->request->headers;
    for (size_t i = 0; i < lines->count; i++)
        if (!add_header(transfer, lines->at[i]))
            return false;
    /* Waiting for "100 Continue" would add a round trip to each part. */
    return add_header(transfer, "Expect:");
}

#define SET(option, value) (libcurl.easy_setopt(easy, CURLOPT_##option, (value)) == CURLE_OK)

static bool set_options(struct transfer *transfer)
{
    const struct http_request *request = transfer->request;
    CURL *easy = transfer->connection.easy;
    long has_body = *request->method == 'P';
    /* An older libcurl refuses these, and is only slower. */
    (void)SET(BUFFERSIZE, BUFFER_BYTES);
    (void)SET(UPLOAD_BUFFERSIZE, BUFFER_BYTES);
    /* A bundle takes the place of the system's certificates, as it does for the AWS tools. */
    if (*request->ca_bundle)
        (void)SET(CAPATH, (char *)NULL);
    return SET(URL, request->url) && SET(PATH_AS_IS, 1L) && SET(CUSTOMREQUEST, request->method) &&
           SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(HTTPHEADER, transfer->headers) &&
           SET(USERAGENT, "libckpt") && SET(NOSIGNAL, 1L) && SET(ERRORBUFFER, transfer->detail) &&
           SET(CONNECTTIMEOUT, (long)min_u64(request->timeout, MAX_SECONDS_TO_CONNECT)) &&
           (!*request->ca_bundle || SET(CAINFO, request->ca_bundle)) &&
           SET(SUPPRESS_CONNECT_HEADERS, 1L) && SET(OPENSOCKETFUNCTION, open_socket) &&
           SET(UPLOAD, has_body) && SET(INFILESIZE_LARGE, (curl_off_t)request->length) &&
           SET(READFUNCTION, give_body) && SET(READDATA, transfer) &&
           SET(SEEKFUNCTION, rewind_body) && SET(SEEKDATA, transfer) &&
           SET(HEADERFUNCTION, take_header) && SET(HEADERDATA, transfer->reply) &&
           SET(WRITEFUNCTION, take_body) && SET(WRITEDATA, transfer->reply) &&
           SET(XFERINFOFUNCTION, take_progress) && SET(XFERINFODATA, transfer) &&
           SET(NOPROGRESS, 0L);
}

static ckpt_status start(struct transfer *transfer, ckpt_error *err)
{
    struct connection *connection = &transfer->connection;
    TRY(pool_take(connection, err));
    if (!list_headers(transfer) || !set_options(transfer) ||
        libcurl.multi_add_handle(connection->multi, connection->easy) != CURLM_OK)
        return error_set(err, CKPT_IO, "libcurl is out of memory, or older than 7.54");
    return CKPT_OK;
}

static void advance(struct transfer *transfer)
{
    struct connection connection = transfer->connection;
    struct os_guard guard = os_guard_begin();
    int count;
    bool works = libcurl.multi_perform(connection.multi, &count) == CURLM_OK;
    const CURLMsg *end = libcurl.multi_info_read(connection.multi, &count);
    transfer->has_ended = end || !works;
    transfer->result = end ? end->data.result : CURLE_OUT_OF_MEMORY;
    if (end)
        libcurl.easy_getinfo(connection.easy, CURLINFO_OS_ERRNO, &transfer->os_error);
    os_guard_end(guard);
}

/* Not curl_easy_perform, which in a silence would let `stop` be asked only once a second. */
static ckpt_status run(struct transfer *transfer, ckpt_error *err)
{
    const struct http_request *request = transfer->request;
    double last_asked = transfer->last_moved = os_monotonic_time();
    for (advance(transfer); !transfer->has_ended; advance(transfer)) {
        double now = os_monotonic_time();
        /* The extra time lets a connection that is never made be reported as that. */
        if (now - transfer->last_moved > request->timeout + 0.2) {
            error_fill(err, CKPT_IO, EAGAIN, "was silent for %u s (CKPT_STORE_TIMEOUT)",
                       request->timeout);
            return CKPT_IO;
        }
        if (now - last_asked >= MS_BETWEEN_ASKING / 1e3) {
            if (request->stop(request->context))
                return error_set(err, CKPT_CANCELLED, "cancelled by the progress callback");
            last_asked = now;
        }
        libcurl.multi_wait(transfer->connection.multi, NULL, 0, MS_BETWEEN_ASKING, NULL);
    }
    return CKPT_OK;
}

/* libcurl's detail is given only for certificates, since elsewhere it may hold a proxy's password.
 */
static ckpt_status explain(const struct transfer *transfer, ckpt_error *err)
{
    const struct reply *reply = transfer->reply;
    const char *cause = libcurl.easy_strerror(transfer->result);
    if (transfer->result == CURLE_OUT_OF_MEMORY || reply->body.failed)
        return error_no_memory(err);
    switch (transfer->result) {
    case CURLE_WRITE_ERROR:
        return error_set(err, CKPT_IO, "sent far more than S3 would; check AWS_ENDPOINT_URL");
    case CURLE_PEER_FAILED_VERIFICATION:
        return error_set(err, CKPT_IO,
                         "has a certificate that is not trusted (%s); if its authority is your "
                         "own, name that in AWS_CA_BUNDLE",
                         transfer->detail);
    case CURLE_SSL_CACERT_BADFILE:
        return error_set(err, CKPT_IO,
                         "cannot be verified, since no certificates can be read from %s; check "
                         "AWS_CA_BUNDLE",
                         *transfer->request->ca_bundle ? transfer->request->ca_bundle
                                                       : "the system's bundle");
    case CURLE_COULDNT_CONNECT:
        cause = transfer->os_error ? strerror((int)transfer->os_error) : cause;
        break;
    default:
        break;
    }
    if (reply->status)
        error_fill(err, CKPT_IO, EAGAIN, "broke off its reply (%s)", cause);
    else
        error_fill(err, CKPT_IO, ENOTCONN, "does not answer (%s)", cause);
    return CKPT_IO;
}

static ckpt_status conclude(const struct transfer *transfer, ckpt_error *err)
{
    struct reply *reply = transfer->reply;
    if (transfer->result == CURLE_OK)
        reply_end(reply);
    /* A server that refuses a put may hang up while its body is still being sent. */
    else if (!reply->has_enough && !reply_has_root(reply, "Error", &(struct element){0}))
        return explain(transfer, err);
    return CKPT_OK;
}

ckpt_status http_send(const struct http_request *request, struct reply *reply, ckpt_error *err)
{
    struct transfer transfer = {.request = request, .reply = reply};
    struct os_guard guard = os_guard_begin();
    ckpt_status status = start(&transfer, err);
    os_guard_end(guard);
    if (status == CKPT_OK)
        status = run(&transfer, err);
    if (status == CKPT_OK)
        status = conclude(&transfer, err);

    guard = os_guard_begin();
    if (transfer.connection.multi) {
        libcurl.multi_remove_handle(transfer.connection.multi, transfer.connection.easy);
        pool_give_back(transfer.connection);
    }
    libcurl.slist_free_all(transfer.headers);
    os_guard_end(guard);
    return status;
}
