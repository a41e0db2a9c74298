/* What a caller gives as a path, where that may also be a URL. */
#pragma once

#include "base/path.h"
#include "format/run/head.h"
#include "io/watch.h"

/* CKPT_INVALID unless it is a local path or a sound URL. After this, lib/os can read such a URL. */
MUST_CHECK ckpt_status location_check(const char *given, ckpt_error *err);

/* For an argument of a public function. */
#define REQUIRE_LOCATION(argument)                                                                 \
    do {                                                                                           \
        REQUIRE(argument);                                                                         \
        TRY(location_check((argument), err));                                                      \
    } while (0)

/* Reads the head of the run at `url`. It stays clear if there is none. Free `version` (optional).
 */
MUST_CHECK ckpt_status location_read_head(const char *url, struct head *head, char **version,
                                          ckpt_error *err);

/* The URL of the folder that holds the files of `entry`. */
MUST_CHECK ckpt_status location_of_entry(struct path *url, const char *run,
                                         const struct head_entry *entry, ckpt_error *err);

/* A URL that leads into a checkpoint of a run with a head. The caller clears `head`. */
struct place_in_run {
    struct path run;
    struct head head;               /* clear if the URL is no such one */
    const struct head_entry *entry; /* NULL if the head has no such checkpoint */
    struct path inside;             /* what follows the checkpoint's folder; may be "" */
};

MUST_CHECK ckpt_status location_find_run(const char *url, struct place_in_run *place,
                                         ckpt_error *err);

/* CKPT_INVALID if `url` is part of a run's checkpoints, or of its private folder. */
MUST_CHECK ckpt_status location_check_destination(const char *url, ckpt_error *err);

/* A call that reads what its caller has named, and lets the caller cancel a wait for a store. */
struct reading {
    struct path path; /* where it really is: "RUN/checkpoint-N" leads to the folder of an id */
    struct io io;
    struct watch watch;
};

/* Checks the caller's arguments, and resolves the options into `io`. After a success, end it. */
MUST_CHECK ckpt_status reading_begin(struct reading *reading, const char *given,
                                     const ckpt_options *options, ckpt_error *err);
void reading_end(struct reading *reading);
