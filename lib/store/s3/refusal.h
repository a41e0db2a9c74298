/* What a reply that is no success means, and how to say so, without I/O. */
#pragma once

#include "store/s3/reply.h"

/* What is absent is "". */
struct refusal {
    int status;
    char code[64];
    char message[1024];
    char region[REGION_SIZE]; /* the bucket's, if that may be why */
};

void refusal_read(struct refusal *refusal, const struct reply *reply);

bool refusal_is_of_expired_keys(const struct refusal *refusal);

/* Gives the status that store.h asks for, and a message that goes on from the server's name. */
MUST_CHECK ckpt_status refusal_explain(const struct refusal *refusal,
                                       const struct s3_settings *settings, bool is_conditional,
                                       ckpt_error *err);

/* Leaves only printable ASCII in a server's text, and no stretch of any of the keys. */
void refusal_censor(char *text, const ckpt_s3_keys *keys);
