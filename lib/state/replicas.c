/* Noticing that ranks disagree about an item of which only rank 0's is saved. */
#include "state/replicas.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "base/text.h"
#include "state/state.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

/* Every save pays for this, so it looks at only so many bytes at each end of a tensor. */
enum { END_MOST = 4096, END_LEAST = 32, ENDS_OF_ITEM = 1 << 20 };

struct sample {
    uint32_t tree;
    uint32_t names; /* of the tensors in `values`: another rank may have them on a device */
    uint32_t values;
};

enum { SAMPLES_AT_ONCE = GROUP_PAYLOAD / sizeof(struct sample) };

/*
 * Data-parallel ranks update their own running statistics, and rank 0's count. In weights, any
 * vector may be one.
 */
static bool may_be_statistic(const struct state_item *item, const ckpt_tensor *tensor)
{
    static const char *const endings[] = {"running_mean", "running_var", "num_batches_tracked",
                                          "._mean", "._variance"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (text_ends_with(tensor->name, endings[i]))
            return true;
    return !(item->flags & CKPT_ITEM_TRAINING) && tensor->rank < 2;
}

static uint32_t crc_of_text(const char *text)
{
    return text ? crc32_update(0, text, strlen(text)) : 0;
}

static ckpt_status add_ends(const ckpt_tensor *tensor, size_t most, uint32_t *crc, ckpt_error *err)
{
    char buffer[END_MOST];
    size_t length = min_u64(tensor->bytes, dtype_round_down(tensor->dtype, most));
    const uint64_t offsets[] = {0, tensor->bytes - length};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        TRY(tensor_get(tensor, offsets[i], buffer, length, err));
        *crc = crc32_update(*crc, buffer, length);
    }
    return CKPT_OK;
}

static ckpt_status take_sample(const struct state_item *item, struct sample *sample,
                               ckpt_error *err)
{
    if (item->flags & CKPT_ITEM_PER_RANK)
        return CKPT_OK;
    size_t count = ckpt_dict_count(item->dict);
    size_t most = min_u64(END_MOST, max_u64(END_LEAST, ENDS_OF_ITEM / (count + 1)));
    sample->tree = crc_of_text(dict_tree(item->dict));
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(item->dict, i);
        if (!tensor->data || !tensor->bytes || tensor_is_block(tensor) ||
            may_be_statistic(item, tensor))
            continue;
        /* Sums, since the order of a dict means nothing to a file. */
        uint32_t crc = crc_of_text(tensor->name);
        sample->names += crc;
        TRY(add_ends(tensor, most, &crc, err));
        sample->values += crc;
    }
    return CKPT_OK;
}

static bool ranks_differ(const struct group *group, size_t position)
{
    const struct sample *first = (const struct sample *)group_part(group, 0) + position;
    for (uint32_t rank = 1; rank < group->ranks; rank++) {
        const struct sample *other = (const struct sample *)group_part(group, rank) + position;
        if (other->tree != first->tree ||
            (other->names == first->names && other->values != first->values))
            return true;
    }
    return false;
}

ckpt_status replicas_compare(struct group *group, const ckpt_state *state, const struct io *io,
                             ckpt_error *err)
{
    if (group->ranks == 1 || group->replicas_differ || !state)
        return CKPT_OK;
    char names[512] = "";
    for (size_t done = 0; done < state->item_count; done += SAMPLES_AT_ONCE) {
        const struct state_item *items = state->items + done;
        size_t count = min_u64(SAMPLES_AT_ONCE, state->item_count - done);
        struct sample samples[SAMPLES_AT_ONCE] = {{0}};
        ckpt_status status = CKPT_OK;
        for (size_t i = 0; status == CKPT_OK && i < count; i++)
            status = take_sample(&items[i], &samples[i], err);
        TRY(group_gather(group, status, samples, sizeof samples, err));
        for (size_t i = 0; i < count; i++) {
            size_t used = strlen(names);
            if (ranks_differ(group, i))
                (void)snprintf(names + used, sizeof names - used, "%s\"%s\"", used ? ", " : "",
                               items[i].name);
        }
    }
    group->replicas_differ = names[0] != '\0';
    if (group->replicas_differ && group->rank == 0)
        io_log(io, CKPT_LOG_WARNING,
               "the ranks differ in %s, but only rank 0's is saved, and all would resume with "
               "that; make such an item per-rank, or keep it the same on every rank",
               names);
    return CKPT_OK;
}
