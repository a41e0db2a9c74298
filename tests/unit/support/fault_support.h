/* Crashes, failures and lesser filesystems, for the tests of what changes a run. */
#pragma once

#include "support.h"

/* As on NFS: no RENAME_EXCHANGE and no RENAME_NOREPLACE. */
void refuse_rename_flags(void);
void refuse_locks(void);
void fill_the_disk(void);

/*
 * A change is a rename, an unlink or an fsync. This makes the `nth` from now, counting from 1, fail
 * with EIO; with `lasting`, all after it too.
 */
void fail_change(int nth, bool lasting);

/* Ends the above, and tells whether it came to a failure. */
bool stop_failing(void);

/* Runs `job` in a process that dies just before its `nth` change. False if it succeeded first. */
bool crashes_at(int nth, ckpt_status (*job)(void));

/* Runs `job` in `count` processes at once; counts those that give `status`, not `otherwise`. */
int count_outcomes(int count, ckpt_status (*job)(void), ckpt_status status, ckpt_status otherwise);

/* Starts recording changes as "sync NAME", "rename NAME" and "unlink NAME", by last component. */
void record_changes(void);

/* Whether the recording has these changes, separated by commas, in this order. */
bool happened_in_order(const char *changes);

/* The path of the one name in `folder` that starts with `prefix`, followed by `rest`. */
const char *only_match(const char *folder, const char *prefix, const char *rest);

void remove_tree(const char *path);
