/* The exchanges by which the ranks of a group stay in step. */
#include "state/group.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/sized.h"
#include "format/safetensors/index.h"

/* Every exchange is of one slot, so that even ranks in different calls agree on the length. */
struct group_slot {
    uint32_t rank;
    ckpt_status status;
    int32_t os_error;
    uint32_t message_size;
    _Alignas(uint64_t) char payload[GROUP_PAYLOAD];
};

/* A run without a group may be used by several threads at once. */
static _Thread_local struct group_slot alone;

ckpt_status group_import(ckpt_group *ours, const ckpt_group *theirs, ckpt_error *err)
{
    TRY(SIZED_READ(ckpt_group, ours, theirs, err));
    TRY(sized_check_flags(ours->flags, 0, "ckpt_group.flags", err));
    if (!theirs)
        ours->ranks = 1;
    if (ours->rank >= ours->ranks)
        return error_set(err, CKPT_INVALID,
                         "ckpt_group.rank is %" PRIu32 ", but must be below ranks (%" PRIu32 ")",
                         ours->rank, ours->ranks);
    if (ours->ranks > 1 && !ours->allgather)
        return error_set(err, CKPT_INVALID, "a group of %" PRIu32 " ranks needs an allgather",
                         ours->ranks);
    if (ours->background_context && ours->background_context == ours->context)
        return error_set(err, CKPT_INVALID,
                         "ckpt_group.background_context must be a second channel, or NULL");
    return CKPT_OK;
}

ckpt_status group_open(struct group *group, const ckpt_group *imported, void *context,
                       ckpt_error *err)
{
    *group = (struct group){.rank = imported->rank,
                            .ranks = imported->ranks,
                            .allgather = imported->allgather,
                            .context = context};
    if (group->ranks == 1)
        return CKPT_OK;
    group->slots = mem_zeroed(group->ranks, sizeof *group->slots);
    return group->slots ? CKPT_OK : error_no_memory(err);
}

void group_close(struct group *group)
{
    mem_free(group->slots);
    group->slots = NULL;
}

static ckpt_status allgather(struct group *group, const struct group_slot *mine, ckpt_error *err)
{
    ckpt_error cause = ERROR_INIT;
    ckpt_status status = group->allgather(group->context, mine, group->slots, sizeof *mine, &cause);
    if (status != CKPT_OK) {
        /* No status that a caller acts on, as on damage or absence, may come from the channel. */
        status = status == CKPT_CANCELLED || status == CKPT_NO_MEMORY ? status : CKPT_IO;
        error_fill(err, status, cause.os_error, "rank %" PRIu32 " lost touch with its group: %.*s",
                   group->rank, (int)sizeof cause.message - 1,
                   cause.message[0] ? cause.message : "the allgather failed");
        return status;
    }
    for (uint32_t rank = 0; rank < group->ranks; rank++) {
        if (group->slots[rank].rank != rank)
            return error_set(err, CKPT_INVALID,
                             "the allgather gave something else in the place of rank %" PRIu32
                             "; check ckpt_group.rank and ranks",
                             rank);
    }
    return CKPT_OK;
}

static ckpt_status exchange(struct group *group, const struct group_slot *mine, ckpt_error *err)
{
    if (group->broken)
        return error_set(err, CKPT_IO,
                         "rank %" PRIu32 " lost touch with its group earlier; open the run again",
                         group->rank);
    ckpt_status status = allgather(group, mine, err);
    group->broken = status != CKPT_OK;
    return status;
}

static ckpt_status broadcast_from(struct group *group, uint32_t from, char *bytes, size_t length,
                                  ckpt_error *err)
{
    for (size_t at = 0; at < length; at += GROUP_PAYLOAD) {
        size_t piece = min_u64(GROUP_PAYLOAD, length - at);
        struct group_slot mine = {.rank = group->rank};
        if (group->rank == from)
            memcpy(mine.payload, bytes + at, piece);
        TRY(exchange(group, &mine, err));
        memcpy(bytes + at, group->slots[from].payload, piece);
    }
    return CKPT_OK;
}

/* `failure` is this rank's own, if it has one. */
static ckpt_status broadcast_failure(struct group *group, uint32_t from, ckpt_error *failure,
                                     ckpt_error *err)
{
    struct group_slot slot = group->slots[from];
    size_t size = min_u64(slot.message_size, sizeof failure->message - 1);
    TRY(broadcast_from(group, from, failure->message, size, err));
    error_fill(err, slot.status, slot.os_error, "rank %" PRIu32 ": %.*s", from, (int)size,
               failure->message);
    return slot.status;
}

ckpt_status group_gather(struct group *group, ckpt_status status, const void *mine, size_t length,
                         ckpt_error *err)
{
    struct group_slot slot = {.rank = group->rank, .status = status};
    if (status == CKPT_OK && length)
        memcpy(slot.payload, mine, length);
    if (group->ranks == 1) {
        alone = slot;
        return status;
    }
    ckpt_error failure = ERROR_INIT;
    if (status != CKPT_OK) {
        error_fill(&failure, status, err ? err->os_error : 0, "%s",
                   err ? err->message : ckpt_status_name(status));
        slot.os_error = failure.os_error;
        slot.message_size = (uint32_t)strlen(failure.message);
    }
    TRY(exchange(group, &slot, err));
    for (uint32_t rank = 0; rank < group->ranks; rank++) {
        if (group->slots[rank].status != CKPT_OK)
            return broadcast_failure(group, rank, &failure, err);
    }
    return status;
}

const void *group_part(const struct group *group, uint32_t rank)
{
    return group->ranks == 1 ? alone.payload : group->slots[rank].payload;
}

ckpt_status group_agree(struct group *group, ckpt_status status, ckpt_error *err)
{
    return group->ranks == 1 ? status : group_gather(group, status, NULL, 0, err);
}

ckpt_status group_broadcast(struct group *group, ckpt_status status, void *bytes, size_t length,
                            ckpt_error *err)
{
    if (group->ranks == 1)
        return status;
    size_t first = min_u64(length, GROUP_PAYLOAD);
    TRY(group_gather(group, status, bytes, group->rank == 0 ? first : 0, err));
    memcpy(bytes, group_part(group, 0), first);
    return broadcast_from(group, 0, (char *)bytes + first, length - first, err);
}

struct rank_name group_rank_name(const char *item, uint32_t rank)
{
    struct rank_name name;
    snprintf(name.text, sizeof name.text, "%s" RANK_FORMAT, item, rank);
    return name;
}
