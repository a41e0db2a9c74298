/* Connections that are kept between requests, each used by one thread at a time. */
#pragma once

#include "store/s3/libcurl.h"

struct connection {
    CURLM *multi; /* holds the sockets */
    CURL *easy;
};

/* Call both under a guard of os/guard.h. */
MUST_CHECK ckpt_status pool_take(struct connection *connection, ckpt_error *err);
void pool_give_back(struct connection connection);
