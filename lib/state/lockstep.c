/* Making sure that all the ranks of a group are in the same call, with the same arguments. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "state/group.h"
#include "state/state.h"

struct digest {
    int64_t step;
    uint32_t kind, flags, io_flags, wanted;
    uint32_t items, tensors;
};

static uint32_t digest_text(uint32_t crc, const char *text)
{
    return crc32_update(crc, text, strlen(text) + 1);
}

/* A sum, since the order of a dict means nothing to a file. */
static uint32_t digest_tensors(const struct state_item *item, enum group_call_kind kind)
{
    if (item->flags & CKPT_ITEM_PER_RANK ||
        (kind == GROUP_RESUME && item->flags & CKPT_ITEM_ALLOCATE))
        return 0;
    uint32_t sum = 0;
    for (size_t i = 0; i < ckpt_dict_count(item->dict); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(item->dict, i);
        const uint32_t facts[] = {(uint32_t)tensor->dtype, tensor->whole_shape != NULL};
        uint32_t crc = crc32_update(digest_text(0, tensor->name), facts, sizeof facts);
        if (tensor->rank)
            crc = crc32_update(crc, tensor->whole_shape ? tensor->whole_shape : tensor->shape,
                               tensor->rank * sizeof *tensor->shape);
        sum += crc;
    }
    return sum;
}

static struct digest digest_call(const struct group_call *call)
{
    struct digest digest = {.step = call->step,
                            .kind = call->kind,
                            .flags = call->flags,
                            .io_flags = call->io_flags,
                            .wanted = call->wanted};
    for (size_t i = 0; call->state && i < call->state->item_count; i++) {
        const struct state_item *item = &call->state->items[i];
        uint32_t tensors = digest_tensors(item, call->kind);
        digest.items =
            crc32_update(digest_text(digest.items, item->name), &item->flags, sizeof item->flags);
        digest.tensors = crc32_update(digest.tensors, &tensors, sizeof tensors);
    }
    return digest;
}

static const char *call_name(uint32_t kind)
{
    static const char *const names[] = {
        [GROUP_RESUME] = "resume",       [GROUP_SHOULD_SAVE] = "should_save",
        [GROUP_SAVE] = "save",           [GROUP_START_SAVE] = "start_save",
        [GROUP_BEGIN] = "begin",         [GROUP_COMMIT] = "commit",
        [GROUP_FALL_BACK] = "fall_back", [GROUP_RESUME_OR_FALL_BACK] = "resume_or_fall_back",
    };
    return kind < COUNT_OF(names) ? names[kind] : "something else";
}

static ckpt_status compare_calls(const struct digest *first, const struct digest *other,
                                 ckpt_error *err)
{
    if (other->kind != first->kind)
        return error_set(err, CKPT_MISMATCH, "it calls %s, and rank 0 calls %s",
                         call_name(other->kind), call_name(first->kind));
    if (other->step != first->step)
        return error_set(err, CKPT_MISMATCH, "it gives step %" PRId64 ", and rank 0 step %" PRId64,
                         other->step, first->step);
    if (other->flags != first->flags)
        return error_set(err, CKPT_MISMATCH, "it gives other flags than rank 0");
    if (other->io_flags != first->io_flags)
        return error_set(err, CKPT_MISMATCH,
                         "its run differs from rank 0's in compression, syncing, or having a "
                         "background channel");
    if (other->items != first->items)
        return error_set(err, CKPT_MISMATCH,
                         "its items differ from rank 0's in their names, flags or order");
    return CKPT_OK;
}

/* Every rank knows that the tensors of `rank` differ from rank 0's, and helps to find where. */
static ckpt_status name_differing_item(struct group *group, const struct group_call *call,
                                       uint32_t rank, ckpt_error *err)
{
    const char *name = "";
    for (size_t i = 0; !*name && call->state && i < call->state->item_count; i++) {
        uint32_t tensors = digest_tensors(&call->state->items[i], call->kind);
        TRY(group_gather(group, CKPT_OK, &tensors, sizeof tensors, err));
        if (memcmp(group_part(group, 0), group_part(group, rank), sizeof tensors) != 0)
            name = call->state->items[i].name;
    }
    return error_set(err, CKPT_MISMATCH,
                     "rank %" PRIu32 ": the tensors of its item \"%s\" differ from rank 0's in "
                     "their names, dtypes or whole shapes; give each as a block on every rank, or "
                     "make the item per-rank",
                     rank, name);
}

ckpt_status group_enter(struct group *group, ckpt_status status, struct group_call *call,
                        ckpt_error *err)
{
    if (group->ranks == 1)
        return status;
    struct digest mine = digest_call(call);
    TRY(group_gather(group, status, &mine, sizeof mine, err));
    struct digest first, other;
    memcpy(&first, group_part(group, 0), sizeof first);
    for (uint32_t rank = 0; rank < group->ranks; rank++) {
        memcpy(&other, group_part(group, rank), sizeof other);
        if (compare_calls(&first, &other, err) != CKPT_OK)
            return error_prepend(err, CKPT_MISMATCH, "rank %" PRIu32 ": ", rank);
        call->wanted |= other.wanted != 0;
    }
    for (uint32_t rank = 1; rank < group->ranks; rank++) {
        memcpy(&other, group_part(group, rank), sizeof other);
        if (other.tensors != first.tensors)
            return name_differing_item(group, call, rank, err);
    }
    return CKPT_OK;
}
