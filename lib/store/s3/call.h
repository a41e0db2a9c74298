/* One call of S3's API: addressed, signed, sent and judged. */
#pragma once

#include "store/s3/address.h"
#include "store/s3/reply.h"

/* What the reply must be to count as a success. Any web server can say 200. */
enum expectation { EXPECT_NOTHING, EXPECT_OBJECT, EXPECT_XML };

struct s3_call {
    const ckpt_store_request *request; /* for its URL and `stop` */
    const char *method;
    bool is_of_bucket;
    struct field query[MAX_FIELDS]; /* in the order of their names */
    struct field headers[MAX_FIELDS];
    bool is_conditional;
    const void *body;
    size_t length;
    enum expectation expected;
    const char *root_name; /* of the XML */

    struct reply reply; /* Clear it afterwards, if it is of XML and the call has succeeded. */
    struct element root;
    char code[64]; /* the server's, of a failure */
};

/*
 * Sends it again where a change may help: to the bucket's region, or with new keys. Other retries
 * are the caller's. The message of a failure lacks the URL. `err` is not NULL.
 */
MUST_CHECK ckpt_status s3_call(struct s3_call *call, ckpt_error *err);

/* Fills `buffer` from the request's source, unless `stop` has something against it. */
MUST_CHECK ckpt_status s3_read_source(const ckpt_store_request *request, uint64_t offset,
                                      void *buffer, uint64_t length, ckpt_error *err);

MUST_CHECK ckpt_status s3_check_stop(const ckpt_store_request *request, ckpt_error *err);
