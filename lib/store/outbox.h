/* Writing to a URL: the files are made in a work folder of the cache, and then uploaded. */
#pragma once

#include "format/run/record.h"
#include "io/watch.h"
#include "io/workdir.h"

/* Start from {0}. It must stay put while it is open. */
struct outbox {
    struct path url;
    bool to_folder;    /* the URL ends in a slash, or has objects below it */
    struct path local; /* what to write in its place: it has the same name, and is of that kind */
    struct workdir work;
    struct io *io;
    struct watch watch;
};

/* Call outbox_close whatever the result. `io` is borrowed, and no longer waits for the disk. */
MUST_CHECK ckpt_status outbox_open(struct outbox *outbox, const char *url, struct io *io,
                                   ckpt_error *err);
void outbox_close(struct outbox *outbox);

/* Adds the name and size of each file below `folder`. The caller clears `files`. */
MUST_CHECK ckpt_status outbox_list(const char *folder, struct file_records *files, ckpt_error *err);

/* Uploads `files` from `folder` to below `url`, any index after its shards. */
MUST_CHECK ckpt_status outbox_send(struct outbox *outbox, const char *folder, const char *url,
                                   const struct file_records *files, ckpt_error *err);

/* Uploads the model that was saved to `local`, and removes whatever other form the URL had. */
MUST_CHECK ckpt_status outbox_send_model(struct outbox *outbox, ckpt_error *err);
