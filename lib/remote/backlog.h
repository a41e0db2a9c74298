/* Working off what a store lacks: uploads, marks and deletions. It needs the token. */
#pragma once

#include "remote/remote.h"

/* Start from {0}. One thread at a time uses it, but for the two that the monitor guards. */
struct backlog {
    bool only_copies; /* a push: it uploads all, and deletes nothing */
    bool oldest_is_next;
    uint64_t uploaded;         /* the number of checkpoints */
    struct strings unsendable; /* the ids of those that have proved damaged */
    ckpt_error damage;         /* of the last of them */

    struct head_id sending; /* or "" */
    size_t waiting;         /* how many are still to go, with that one */
};

/* Returns once nothing is left, or at the first failure. It keeps `io` told of what is to go. */
MUST_CHECK ckpt_status backlog_drain(struct backlog *backlog, struct remote *remote, struct io *io,
                                     ckpt_error *err);
void backlog_clear(struct backlog *backlog);

/* Sends the scores and pins that were made in the folder alone, if any. This needs no token. */
MUST_CHECK ckpt_status backlog_send_marks(struct remote *remote, struct io *io, ckpt_error *err);
