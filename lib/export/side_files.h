/* The files that go with a model's weights, such as its configuration and its tokenizer. */
#pragma once

#include "export/filling.h"
#include "format/run/export_plan.h"
#include "read/reader.h"

/* Start from {0}, with a `plan`. */
struct side_files {
    const struct export_plan *plan; /* of the main model; it may be clear */
    const struct reader_origin *origin;
    const char *folder; /* borrowed from the origin */
    struct path stem;   /* that the main model gets, such as "model"; empty if there is none */
    /* An item that goes along is listed by the name of the file that it becomes. */
    struct file_records files;
    struct strings left; /* what stays behind, and is worth a warning */
    bool recorded;       /* in a manifest, so that the copies can be checked */
    bool in_place;       /* they are those of the destination itself */
};

/* Whether a loader would take the file `name` for the model called "model". */
bool side_files_is_model(const char *name);

/*
 * Lists those of `origin` that belong in the folder `destination`, with the main model that
 * `source` reads, which is NULL if there is none. The caller clears `side`, also on failure.
 */
MUST_CHECK ckpt_status side_files_list(struct side_files *side, const struct reader_origin *origin,
                                       const ckpt_reader *source, const char *destination,
                                       ckpt_error *err);

/* Leaves out what the patterns `exclude` match, and warns of any that is idle. Both are optional.
 */
MUST_CHECK ckpt_status side_files_exclude(struct side_files *side, const char *const *exclude,
                                          const struct io *io, ckpt_error *err);

/* What the listed file `name` is called in the folder: the item's own files are in a subfolder. */
const char *side_files_stored_name(const struct side_files *side, const char *name);

void side_files_leave_out(struct side_files *side, size_t index);

/* Copies and syncs them, with the new dtype in each config.json. */
MUST_CHECK ckpt_status side_files_copy(const struct side_files *side, struct filling *to,
                                       ckpt_error *err);

/* Adds the warning that names what is `left`, if anything is. */
MUST_CHECK ckpt_status side_files_report(const struct side_files *side, struct filling *to,
                                         ckpt_error *err);

void side_files_clear(struct side_files *side);
