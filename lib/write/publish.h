/*
 * Moving a staged model over whichever form of it is there, single or sharded. At every moment, and
 * after a power cut at any, a reader that prefers a single file to an index finds the old model or
 * the new one, whole.
 */
#pragma once

#include "format/run/record.h"
#include "io/call.h"

/* The folder and file names of a model. */
struct model_names {
    const char *folder;
    const char *name;
    const char *suffix; /* of its shards */
    const char *stem;   /* NULL if the name does not allow for shards */
    const char *index;  /* the path of the index; NULL likewise */
    const char *tag;    /* a short text that depends on the name alone, compressed or not */
    const struct model_names *other_form; /* its other form, if it is a folder's model; else NULL */
};

struct publish_request {
    const struct model_names *to;
    const ckpt_dict *dict;
    const char *staging;              /* the folder that writer_write filled, */
    const struct file_records *files; /* and what it wrote */
    const struct io *io;
    bool after_crash;  /* a killed save may have left shards that no index names */
    bool *left_shards; /* set if this one may have */
};

/*
 * The caller keeps other saves of the destination out. After CKPT_NOT_DURABLE the new model is in
 * place, and after any other failure the old one is. What fails later than that is a warning. If
 * the model's other form is uncompressed and cannot be removed, the new files stay, hidden by it.
 */
MUST_CHECK ckpt_status publish_model(const struct publish_request *request, ckpt_error *err);
