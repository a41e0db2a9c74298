/* Writing the result of an export, conversion or average: as a tensor file or a model folder. */
#pragma once

#include "io/call.h"

/* Checks a caller's options (NULL: the defaults). `item` must be NULL unless it `names_item`. */
MUST_CHECK ckpt_status model_folder_read_options(ckpt_export_options *ours,
                                                 const ckpt_export_options *theirs, bool names_item,
                                                 ckpt_error *err);

struct export_request {
    /*
     * What to write, with its metadata and tree. Each byte is read once. Floating tensors that are
     * not of options.dtype yet are cast in place, so afterwards the dict is only good for freeing.
     */
    ckpt_dict *tensors;
    /* Gives the I/O options and a folder's other files. A tree in `tensors` must be this one's. */
    const ckpt_reader *source;
    const struct average *average; /* optional: that `tensors` is the result of */
    const ckpt_options *io;        /* optional: resolved options, in place of those of the source */
    const char *destination;
    const char *replaces;        /* optional: as in struct destination */
    ckpt_export_options options; /* from model_folder_read_options */
    bool verbatim;               /* `tensors` is all of `source`, as it is stored */
    bool renamed;                /* some of them have other names than there */
    bool *dropped;               /* optional: set for each tensor that a plan leaves out */
    bool as_folder;              /* a destination that is named like a file is refused */
};

/* Writes atomically, and reports progress and overflows under the options of the source. */
MUST_CHECK ckpt_status model_folder_export(const struct export_request *request, ckpt_error *err);

/* Makes a model folder of a checkpoint whose weights are not an item, but attached files. */
MUST_CHECK ckpt_status model_folder_copy_weights(const ckpt_checkpoint *checkpoint,
                                                 const struct export_request *request,
                                                 ckpt_error *err);

/* Whether it ends as a file of weights does, such as "best.pt". */
bool model_folder_is_named_as_file(const char *destination);
