/* The scores of a run in a store: those in its head, and the old ones that have moved out of it. */
#pragma once

#include "format/run/head.h"
#include "format/run/history.h"

/* How many retired entries a head forgets at a time. As many always stay. */
enum { ARCHIVE_BATCH = 100 };

/* The entries that have scores, oldest first. Free the array with mem_free. */
MUST_CHECK ckpt_status archive_scored_entries(const struct head *head,
                                              const struct head_entry ***entries, size_t *count,
                                              ckpt_error *err);

/* If many retired entries have no data left, uploads the scores of the oldest and forgets those. */
MUST_CHECK ckpt_status archive_old_entries(const char *url, struct head *head, ckpt_error *err);

MUST_CHECK ckpt_status archive_replay(const char *url, struct history_replay *replay,
                                      ckpt_error *err);
MUST_CHECK ckpt_status archive_replay_head(const struct head *head, struct history_replay *replay,
                                           ckpt_error *err);
