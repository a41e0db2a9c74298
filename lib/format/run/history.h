/*
 * history.jsonl, the scores of a run, to and from bytes.
 *
 * A line holds all the scores of one checkpoint, and a replay reports only those that are new. So a
 * writer that cannot know whether an earlier line reached the disk simply writes it again.
 */
#pragma once

#include "format/run/manifest.h"

#define HISTORY_NAME "history.jsonl"

/* The line for the scores of `manifest`, with its newline. Free it with mem_free. */
MUST_CHECK ckpt_status history_line(const struct manifest *manifest, double time, char **line,
                                    ckpt_error *err);

/* Going through scores in order. Start from {0}, or with `each` and `context`. */
struct history_replay {
    json_t *seen; /* id -> metric -> the value last reported */
    size_t new_scores;
    size_t bad_lines;
    ckpt_score_fn each; /* optional */
    void *context;
};

MUST_CHECK ckpt_status history_replay_start(struct history_replay *replay, ckpt_error *err);
void history_replay_clear(struct history_replay *replay);

/* Replays the lines of a file. Those that are torn or fail their checksums are only counted. */
MUST_CHECK ckpt_status history_replay_lines(struct history_replay *replay, const char *bytes,
                                            size_t length, const char *path, ckpt_error *err);

/* Replays the scores of a manifest, as if they were a line. */
MUST_CHECK ckpt_status history_replay_manifest(struct history_replay *replay,
                                               const struct manifest *manifest, ckpt_error *err);
