/* The library's own access to readers. Each call works under the `io` of the job that it is in. */
#pragma once

#include "format/run/record.h"
#include "io/call.h"

/* As ckpt_reader_open, where the file must have one of the formats that libckpt writes. */
MUST_CHECK ckpt_status reader_open_own(const char *path, const ckpt_options *options,
                                       ckpt_reader **reader, ckpt_error *err);

/* As ckpt_reader_open. If the file is imported, it takes the entry `item` (optional) of it. */
MUST_CHECK ckpt_status reader_open_any(const char *path, const char *item,
                                       const ckpt_options *options, ckpt_reader **reader,
                                       ckpt_error *err);

/*
 * Opens the tensor files among `files`, in `folder`, as one reader. A file that is missing, or is
 * not the one recorded, is CKPT_DAMAGED. The blocks in ranks' files are joined into whole tensors,
 * and are CKPT_DAMAGED too unless they tile those exactly.
 */
MUST_CHECK ckpt_status reader_open_recorded(const char *folder, const struct file_records *files,
                                            const ckpt_options *resolved, ckpt_reader **reader,
                                            ckpt_error *err);

/*
 * The same for only some of the ranks' files. It lists the tensors that those have any of, and the
 * `known` ones (optional). A target that they do not cover is CKPT_INVALID.
 */
MUST_CHECK ckpt_status reader_open_partial(const char *folder, const struct file_records *files,
                                           const ckpt_dict *known, const ckpt_options *resolved,
                                           ckpt_reader **reader, ckpt_error *err);

struct stored_file;

/* Opens and checks one such file, for its header alone. Close it whether or not that succeeds. */
MUST_CHECK ckpt_status reader_open_header(struct stored_file *file, const char *folder,
                                          const struct file_record *record, ckpt_error *err);

/* Where a reader came from. It owns what this points to. */
struct reader_origin {
    char *folder; /* absolute: the one that holds its files; NULL for an item, or if none does */
    bool whole_folder; /* it was opened by that folder, not by a file in it */
    bool in_parts;     /* it has no tensors or item, and stands for the models in that folder */
    ckpt_checkpoint *checkpoint; /* that it is an item of, or NULL */
    const char *item;
    void (*release)(ckpt_checkpoint *checkpoint);
};

const struct reader_origin *reader_origin(const ckpt_reader *reader);

/* Only for a reader that is not shared, and has no origin but a folder. */
void reader_set_origin(ckpt_reader *reader, const struct reader_origin *origin);

/* The resolved options that it was opened with. */
const ckpt_options *reader_options(const ckpt_reader *reader);

/* What messages call it: the file, or the folder of several. */
const char *reader_path(const ckpt_reader *reader);

/* The bytes of its stored tensors: what loading or verifying all of it adds to an `io`. */
uint64_t reader_bytes(const ckpt_reader *reader);

/* Whether any of its files is a .ckptz, whatever its name. */
bool reader_is_compressed(const ckpt_reader *reader);

/* Whether any of them is in a format of torch, NumPy or Paddle. */
bool reader_is_imported(const ckpt_reader *reader);

/* Whether its tensors are put together from blocks, so that no one file is a copy of them. */
bool reader_joins_blocks(const ckpt_reader *reader);

/* Adds a record of each tensor file, by its name without the folder. */
MUST_CHECK ckpt_status reader_records(const ckpt_reader *reader, struct file_records *records,
                                      ckpt_error *err);

/* What ckpt_reader_read checks before it touches a target. With `exact`, a stored tensor that has
 * no target is CKPT_MISMATCH too. */
MUST_CHECK ckpt_status reader_check(const ckpt_reader *reader, const ckpt_dict *targets, bool exact,
                                    ckpt_error *err);

/* Its check on the names, as if the reader held `stored`. */
MUST_CHECK ckpt_status reader_check_names(const ckpt_reader *reader, const ckpt_dict *stored,
                                          const ckpt_dict *targets, bool exact, ckpt_error *err);

/* The bytes that reader_read adds to an `io` for these targets. It fails as reader_check does. */
MUST_CHECK ckpt_status reader_measure(const ckpt_reader *reader, const ckpt_dict *targets,
                                      uint64_t *bytes, ckpt_error *err);

MUST_CHECK ckpt_status reader_read(const ckpt_reader *reader, const ckpt_dict *targets,
                                   struct io *io, ckpt_error *err);
MUST_CHECK ckpt_status reader_load(const ckpt_reader *reader, ckpt_dict **dict, struct io *io,
                                   ckpt_error *err);

/* Reads every stored byte and checks what checksums there are, whatever CKPT_NO_VERIFY says. */
MUST_CHECK ckpt_status reader_verify(const ckpt_reader *reader, struct io *io, ckpt_error *err);

/*
 * Makes a dict of all that `reader` holds, aliases expanded, for the writer to stream in bounded
 * memory. Its sources are concurrent where that is faster, and verify: read each byte once, and the
 * call that completes a bad tensor gives CKPT_DAMAGED. One that has passed may be read again, at
 * random. Free the dict before the reader.
 */
MUST_CHECK ckpt_status reader_stream(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err);
