/* Reading a page of a listing, of objects or of unfinished uploads, without I/O. */
#pragma once

#include "libckpt/store.h"
#include "store/s3/xml.h"

/* The most that a token or an upload's id may take, with its NUL. */
enum { TOKEN_SIZE = 4096 };

/*
 * Calls the request's `each` for what `page` names below `prefix`. The token for a next page of
 * uploads is the last one's id, a line break, and its key.
 */
MUST_CHECK ckpt_status s3_read_listing(struct element page, const char *prefix,
                                       const ckpt_store_request *request, ckpt_error *err);
