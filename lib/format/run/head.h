/* head.json, which says what a run has in a store, to and from bytes. */
#pragma once

#include <string.h>

#include "format/run/manifest.h"

#define HEAD_NAME "head.json"
#define HEAD_MAX_BYTES (32u << 20)

/* What has become of a checkpoint. All but the first are retired. */
enum head_fate {
    HEAD_LIVE,
    HEAD_PRUNED,
    HEAD_REPLACED,  /* by another save of its step */
    HEAD_ABANDONED, /* its upload never ended */
    HEAD_REWOUND,   /* its data stays, as does that of the next */
    HEAD_DAMAGED
};

enum head_flag {
    HEAD_WEIGHTS = 1, /* these three are those of a struct candidate */
    HEAD_TRAINING = 2,
    HEAD_RESUMABLE = 4,
    HEAD_STRIPPED = 8,  /* since its upload, so its stored manifest still lists training state */
    HEAD_DELETING = 16, /* its data, or if it is live its training state, may still be there */
    HEAD_PLAIN = 32     /* another tool has copied it there, and not under its id */
};

struct head_entry {
    struct manifest facts; /* its id, step, time, pin and scores */
    enum head_fate fate;
    uint32_t flags;
    uint64_t bytes; /* 0 once its data is deleted */
    uint64_t training_bytes;
    int64_t after; /* the newest step at its commit, if that was a higher one; or 0 */
};

struct head_entries {
    struct head_entry *at;
    size_t count;
    size_t capacity;
};

/* 32 hexadecimal digits, or "" for none. */
struct head_id {
    char text[33];
};

/* Start from {0}, which stands for no head. */
struct head {
    struct head_id run;
    int64_t sequence;            /* counts its swaps */
    int64_t rewinds;             /* counts its overwrites and rewinds */
    struct head_id writer;       /* the token that may commit */
    struct head_id committer;    /* the token that last did */
    json_t *policy;              /* as in policy.json; or NULL */
    json_t *former;              /* an array of objects with "before" and "rules"; or NULL */
    struct head_entries live;    /* by rising step */
    struct head_entries retired; /* in the order of their retirement */

    /* Only a folder's record of the head that it last saw has these. */
    char *url;
    struct head_id token; /* of the last trainer in that folder */

    json_t *original; /* so that a rewrite keeps unknown keys */
};

/* Gives CKPT_DAMAGED or CKPT_TOO_NEW for what cannot be trusted, and leaves `head` clear. */
MUST_CHECK ckpt_status head_parse(const char *bytes, size_t length, const char *path,
                                  struct head *head, ckpt_error *err);

/* Equal heads give equal text. Free it with mem_free. */
MUST_CHECK ckpt_status head_to_text(const struct head *head, char **text, ckpt_error *err);
void head_clear(struct head *head);

bool head_is_id(const char *text);

static inline bool head_same_id(const struct head_id *a, const struct head_id *b)
{
    return strcmp(a->text, b->text) == 0;
}

/* An entry, live or retired, or NULL. The pointer is valid until the entries change. */
struct head_entry *head_find(const struct head *head, const char *id);

/* The same by the step and id of `save`, which is quick among many live ones. */
struct head_entry *head_find_save(const struct head *head, const struct manifest *save);

/* The live entry with the highest step, or NULL. */
static inline const struct head_entry *head_newest(const struct head *head)
{
    return head->live.count ? &head->live.at[head->live.count - 1] : NULL;
}

/* The newest live step if it is above `step`, or else 0. */
static inline int64_t head_newest_above(const struct head *head, int64_t step)
{
    const struct head_entry *newest = head_newest(head);
    return newest && newest->facts.step > step ? newest->facts.step : 0;
}

/* The live entry at `step`, or NULL. */
struct head_entry *head_at_step(const struct head *head, int64_t step);

/* Adds `entry` where its fate says, with a copy of the id, step, time, pin and scores of `facts`.
 */
MUST_CHECK ckpt_status head_add(struct head *head, struct head_entry entry,
                                const struct manifest *facts, ckpt_error *err);

/* Retires the live entry at `position`. Its data is to be deleted, unless its fate keeps that. */
MUST_CHECK ckpt_status head_retire(struct head *head, size_t position, enum head_fate fate,
                                   ckpt_error *err);

/* Takes the retired entry at `position` out of the head. */
void head_forget(struct head *head, size_t position);

static inline bool head_fate_keeps_data(enum head_fate fate)
{
    return fate == HEAD_LIVE || fate == HEAD_REWOUND || fate == HEAD_DAMAGED;
}
