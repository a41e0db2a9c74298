/* The folder that an export replaces: where it really is, and whether it may be replaced. */
#pragma once

#include "format/run/marker.h"
#include "io/workdir.h"

/* How a refusal of the folder ends. */
#define EXPORT_ELSEWHERE "; export to a new or empty folder instead"

/* Start from {0}. It must stay put while it is open. */
struct destination {
    struct path path; /* absolute, with no symlink in it */
    struct path parent;
    struct path prefix; /* of the hidden names beside it */
    struct workplace workplace;
    struct workdir work; /* the folder to fill */
    /* Optional: the marker_id that the folder must still have, or else it is CKPT_MISMATCH. */
    const char *replaces;
};

/* Refuses a tensor file's `path` that is inside a checkpoint, or a run's private folder. */
MUST_CHECK ckpt_status destination_check_file(const char *path, ckpt_error *err);

/* Gives the absolute path, with no symlink in it, of a folder that need not exist. */
MUST_CHECK ckpt_status destination_resolve(const char *given, struct path *folder, ckpt_error *err);

/* Gives the real path of the folder that `given` names, unless no export may go there. */
MUST_CHECK ckpt_status destination_locate(const char *given, struct path *folder, ckpt_error *err);

/* The next five only read, and take a `folder` from destination_locate. */

/* Leaves `marker` as it is if there is none. The caller clears it, also on failure. */
MUST_CHECK ckpt_status destination_read_marker(const char *folder, struct marker *marker,
                                               ckpt_error *err);

/* Reads all that `marker` lists. CKPT_DAMAGED unless it is as it was written. */
MUST_CHECK ckpt_status destination_verify(const char *folder, const struct marker *marker,
                                          struct io *io, ckpt_error *err);

/* CKPT_DAMAGED if a file that `marker` lists is missing, or a tensor file has another size. */
MUST_CHECK ckpt_status destination_check_complete(const char *folder, const struct marker *marker,
                                                  ckpt_error *err);

/* Refuses a folder that cannot be renamed, or that is neither empty nor an earlier export. */
MUST_CHECK ckpt_status destination_check_kind(const char *folder, ckpt_error *err);

/* The same, and refuses an export whose weights have changed, or whose other files would be lost.
 */
MUST_CHECK ckpt_status destination_check(const char *folder, const struct io *io, ckpt_error *err);

/* Makes durable an export that is to stay, whoever wrote it, and clears what was left beside it. */
MUST_CHECK ckpt_status destination_sync(const char *path, const struct io *io, ckpt_error *err);

/* Puts in place an export that a crash left between its two renames, if there is one. */
MUST_CHECK ckpt_status destination_finish(const char *path, const struct io *io, ckpt_error *err);

/* Refuses what destination_publish would, makes the parents, and opens the folder to fill. */
MUST_CHECK ckpt_status destination_open(struct destination *destination, const char *path,
                                        const struct io *io, ckpt_error *err);

/* Puts the filled folder in place, with the owner's files from an earlier export. */
MUST_CHECK ckpt_status destination_publish(struct destination *destination, const struct io *io,
                                           ckpt_error *err);

/* Gives the export of `source` at `path` its scores as they are now. It fails as `replaces` does.
 */
MUST_CHECK ckpt_status destination_rescore(const char *path, const struct manifest *source,
                                           const struct io *io, ckpt_error *err);

/* Removes what was replaced, or what was never published. */
void destination_close(struct destination *destination);
