/*
 * The exchanges by which the ranks of a group stay in step.
 *
 * Each takes this rank's `status` so far, with its message in `err`, and gives every rank the same
 * result: CKPT_OK, or the failure of the lowest rank that has one, after "rank N: ". So a rank that
 * has failed still makes the next exchange, and TRY on an exchange returns on all ranks or on none.
 * None allocates. In a group of one, each just returns `status`.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* The other ranks want the message, even if this one's caller does not. It lasts for the block. */
#define ERROR_OR_OWN(err) ((err) ? (err) : &ERROR_INIT)

/* The most that a rank can add to one exchange. */
enum { GROUP_PAYLOAD = 112 };

/* One channel to the other ranks, for one thread at a time. */
struct group {
    uint32_t rank;
    uint32_t ranks;
    ckpt_allgather_fn allgather;
    void *context;
    struct group_slot *slots; /* what each rank gave to the last exchange */
    bool broken; /* an allgather has failed, so the ranks may be out of step: all else fails too */
    bool replicas_differ; /* rank 0 has warned of it */
};

/* Checks a caller's group, which may be NULL, and copies it. */
MUST_CHECK ckpt_status group_import(ckpt_group *ours, const ckpt_group *theirs, ckpt_error *err);

MUST_CHECK ckpt_status group_open(struct group *group, const ckpt_group *imported, void *context,
                                  ckpt_error *err);
void group_close(struct group *group);

MUST_CHECK ckpt_status group_agree(struct group *group, ckpt_status status, ckpt_error *err);

/* On success, every rank has rank 0's `bytes`. Each GROUP_PAYLOAD of them takes an exchange. */
MUST_CHECK ckpt_status group_broadcast(struct group *group, ckpt_status status, void *bytes,
                                       size_t length, ckpt_error *err);

/* On success, and until the next exchange, group_part gives the bytes that each had at `mine`. */
MUST_CHECK ckpt_status group_gather(struct group *group, ckpt_status status, const void *mine,
                                    size_t length, ckpt_error *err);

/* It is aligned for any integer. */
const void *group_part(const struct group *group, uint32_t rank);

enum group_call_kind {
    GROUP_RESUME,
    GROUP_SHOULD_SAVE,
    GROUP_SAVE,
    GROUP_START_SAVE,
    GROUP_BEGIN,
    GROUP_COMMIT,
    GROUP_FALL_BACK,
    GROUP_RESUME_OR_FALL_BACK
};

/* Stands among a call's `io_flags` for a run with a remote, whose calls make more exchanges. */
#define GROUP_HAS_STORE (1U << 30)

/* What the ranks must have in common when they make a collective call. */
struct group_call {
    enum group_call_kind kind;
    int64_t step;
    uint32_t flags;
    uint32_t io_flags;       /* those of the run's options that shape what it writes */
    const ckpt_state *state; /* or NULL. A resume ignores the tensors of items that it replaces */
    bool wanted;             /* may differ; afterwards it tells whether any rank had it set */
};

/* The first exchange of a collective call. Ranks that disagree get CKPT_MISMATCH. */
MUST_CHECK ckpt_status group_enter(struct group *group, ckpt_status status, struct group_call *call,
                                   ckpt_error *err);

/* Room for the name of an item and any rank. */
struct rank_name {
    char text[224];
};

/* "ITEM.rank-00003": the stem of that rank's file of a sharded item, or its own per-rank item. */
struct rank_name group_rank_name(const char *item, uint32_t rank);
