/* What a handle knows of its run's tier in a store. doc/internals/format-remote.md has the
 * protocol. */
#pragma once

#include "format/run/head.h"
#include "policy/retention.h"
#include "run/run.h"

/* Where a folder keeps the head that it last saw. */
#define RECORD_PATH RUN_PRIVATE "/remote.json"

enum remote_mode {
    REMOTE_GIVEN,   /* a folder and a URL */
    REMOTE_CACHED,  /* a URL alone */
    REMOTE_RECALLED /* a folder alone, whose record names the store. It only reads and scores there
                     */
};

/* What a handle has seen of the head. */
struct sighting {
    struct head_id run, writer;
    int64_t sequence, rewinds;
    int64_t next_step;     /* after the folder's newest */
    bool folder_is_writer; /* the record's token is the head's */
    bool has_backlog;
    bool folder_is_ahead; /* it has the newest step, and nobody has taken over since it looked */
};

enum role {
    ROLE_READER,
    ROLE_HEIR,   /* it has resumed, and goes on with the uploads of its folder's last trainer */
    ROLE_TRAINER /* it has taken the token */
};

enum conditions { CONDITIONS_UNKNOWN, CONDITIONS_HONOURED, CONDITIONS_IGNORED };

struct remote {
    struct tier tier;
    char *url;
    enum remote_mode mode;
    ckpt_run folder; /* for scans: only a path, which a lone checkpoint lacks, and quiet options */
    int64_t keep_local;
    struct head_id own_token;
    struct uploader *uploader; /* NULL for a lone checkpoint, and once the run is freed */

    _Atomic bool prunes;  /* its run has rules of its own */
    _Atomic bool in_step; /* it has taken the token, and the record has all that it has committed */
    _Atomic bool is_taking_token; /* or has done so */
    _Atomic bool was_empty;       /* when it last looked for a run without a head */
    _Atomic bool displaced;       /* for good */
    _Atomic bool collected;
    _Atomic bool warned_of_no_upload;
    _Atomic enum conditions conditions;

    /* The monitor guards the rest. */
    struct sighting seen;     /* with the highest sequence */
    struct sighting scanned;  /* by the last scan */
    struct sighting resumed;  /* by that of the last resume, if it has_resumed */
    struct sighting taken_up; /* by that of the last resume or skipped save, */
    long taken_up_by;         /* in this process; or 0 */
    long token_taken_by;      /* likewise */
    long token_owed_by;       /* likewise; see token_owe */
    int64_t owed_since;
    bool has_resumed;
    enum role role;
    struct head_id token;    /* that it commits under */
    struct strings damaged;  /* the ids whose copies in the store have proved to be */
    struct strings deleted;  /* see collect.c */
    struct strings deferred; /* the ids that the folder's last prune has left to the uploader, */
    struct strings held;     /* and has kept against the policy, for an export or a symlink */
    struct strings warned;
    json_t *manifests; /* the text of the store's, by id */
};

static inline struct remote *remote_of(struct tier *tier)
{
    return (struct remote *)tier;
}

/* These take a list that the monitor guards. */
bool remote_list_has(const struct strings *list, const char *text);
MUST_CHECK ckpt_status remote_list_add(struct strings *list, const char *text, ckpt_error *err);

/* It takes `with` over. */
void remote_list_replace(struct strings *list, struct strings with);

/* Logs `message` unless this handle has logged one under the same `key`. */
void remote_warn_once(struct remote *remote, const struct io *io, const char *key,
                      const char *message);
