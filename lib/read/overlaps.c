/* Refusing targets that share memory but are stored with different values. */
#include "read/overlaps.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "read/catalog.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "tensor/tied.h"
#include "tensor/transfer.h"

#define ADVICE "; give one of them memory of its own, as by a copy"

/* A range of a target that has been written. */
struct piece {
    uint64_t offset, length;
    uint32_t crc;
};

struct watch {
    const ckpt_tensor *target; /* NULL if it is not watched */
    struct piece *pieces;
    size_t count, capacity;
};

/* The addresses that a tensor lies between. Behind callbacks, it has none. */
struct span {
    uintptr_t begin, end;
};

struct target {
    const ckpt_tensor *tensor;
    struct overlap_item *item;
    struct span span;
    bool suspect;
};

static struct span span_of(const ckpt_tensor *tensor)
{
    uintptr_t first = (uintptr_t)tensor->data;
    if (!tensor->strides)
        return (struct span){first, first ? first + tensor->bytes : 0};
    struct span span = {first, first + dtype_unit(tensor->dtype)};
    for (uint32_t i = 0; i < tensor->rank; i++) {
        uint64_t reach = stride_length(tensor->strides[i]) * (tensor->shape[i] - 1);
        if (tensor->strides[i] < 0)
            span.begin -= reach;
        else
            span.end += reach;
    }
    return span;
}

struct label {
    char text[320];
};

static struct label label_of(const struct overlap_item *item, const ckpt_tensor *tensor)
{
    struct label label;
    (void)snprintf(label.text, sizeof label.text, "\"%.200s%s%.100s\"", tensor->name,
                   item->name ? "\" of \"" : "", item->name ? item->name : "");
    return label;
}

/* Finding the overlaps. */

static int by_place(const void *left, const void *right)
{
    const struct target *a = left, *b = right;
    if (a->span.begin != b->span.begin)
        return a->span.begin < b->span.begin ? -1 : 1;
    int order = tensor_compare_views(a->tensor, b->tensor);
    return order ? order : (a->item > b->item) - (a->item < b->item);
}

/* Lists the targets whose memory is known, by place. One that cannot be filled is refused later. */
static ckpt_status list_targets(struct overlap_item *items, size_t item_count, struct target **list,
                                size_t *count, ckpt_error *err)
{
    size_t most = 0;
    for (size_t i = 0; i < item_count; i++)
        most += ckpt_dict_count(items[i].targets);
    if (!(*list = mem_zeroed(most, sizeof **list)))
        return error_no_memory(err);
    for (struct overlap_item *item = items; item < items + item_count; item++) {
        for (size_t i = 0; i < ckpt_dict_count(item->targets); i++) {
            const ckpt_tensor *tensor = ckpt_dict_at(item->targets, i);
            if (tensor->bytes && tensor_memory(tensor) &&
                tensor_check_target(tensor, NULL) == CKPT_OK)
                (*list)[(*count)++] = (struct target){tensor, item, span_of(tensor), false};
        }
    }
    qsort(*list, *count, sizeof **list, by_place);
    return CKPT_OK;
}

static bool is_same_view(const struct target *a, const struct target *b)
{
    return tensor_compare_views(a->tensor, b->tensor) == 0;
}

static ckpt_status compare_stored(struct target *a, struct target *b, ckpt_error *err)
{
    const struct location *first = catalog_find(a->item->reader, a->tensor->name);
    const struct location *second = catalog_find(b->item->reader, b->tensor->name);
    bool equal = false;
    if (!first || !second || !shape_equal(first->tensor, second->tensor) ||
        !catalog_compare_checksums(first, second, &equal))
        a->suspect = b->suspect = true;
    else if (!equal)
        return error_set(err, CKPT_MISMATCH,
                         "%s: %s and %s are stored with different values, but their targets are "
                         "the same memory" ADVICE,
                         b->item->reader->path, label_of(a->item, a->tensor).text,
                         label_of(b->item, b->tensor).text);
    return CKPT_OK;
}

static ckpt_status compare_same_views(struct target *list, size_t count, ckpt_error *err)
{
    for (size_t i = 1; i < count; i++)
        if (list[i - 1].item != list[i].item && is_same_view(&list[i - 1], &list[i]))
            TRY(compare_stored(&list[i - 1], &list[i], err));
    return CKPT_OK;
}

/*
 * Suspects each cluster of spans that is more than one view. Telling interleaved views from
 * overlapping ones would take a look at every pair, and reading them back does not.
 */
static void suspect_clusters(struct target *list, size_t count)
{
    for (size_t first = 0, next; first < count; first = next) {
        uintptr_t end = list[first].span.end;
        bool suspect = list[first].suspect;
        for (next = first + 1; next < count; next++) {
            bool same = is_same_view(&list[first], &list[next]);
            if (!same && list[next].span.begin >= end)
                break;
            end = max_u64(end, list[next].span.end);
            suspect |= !same || list[next].suspect;
        }
        for (size_t i = first; i < next; i++)
            list[i].suspect = suspect;
    }
}

/* Watching a target. */

static ckpt_status fill_watched(void *context, uint64_t offset, void *buffer, uint64_t length,
                                ckpt_error *err)
{
    struct watch *watch = context;
    struct piece *last = watch->count ? &watch->pieces[watch->count - 1] : NULL;
    if (!last || last->offset + last->length != offset) {
        TRY(MEM_RESERVE(watch->pieces, watch->capacity, watch->count + 1, err));
        last = &watch->pieces[watch->count++];
        *last = (struct piece){.offset = offset};
    }
    last->length += length;
    last->crc = crc32_update(last->crc, buffer, length);
    return tensor_put(watch->target, offset, buffer, length, err);
}

static ckpt_status copy_targets(struct overlap_item *item, ckpt_error *err)
{
    size_t count = ckpt_dict_count(item->targets);
    item->stand_ins = ckpt_dict_new();
    item->watches = mem_zeroed(count, sizeof *item->watches);
    if (!item->stand_ins || !item->watches)
        return error_no_memory(err);
    TRY(dict_reserve(item->stand_ins, count, err));
    for (size_t i = 0; i < count; i++)
        TRY(dict_append(item->stand_ins, ckpt_dict_at(item->targets, i), err));
    return CKPT_OK;
}

/* The stand-ins are not concurrent, so no checksum is taken of memory that another read changes. */
static ckpt_status watch_suspects(const struct target *list, size_t count, ckpt_error *err)
{
    struct watch *watch = NULL;
    for (const struct target *target = list; target < list + count; target++) {
        struct overlap_item *item = target->item;
        if (!target->suspect)
            continue;
        if (!item->stand_ins)
            TRY(copy_targets(item, err));
        size_t index = (size_t)(target->tensor - ckpt_dict_at(item->targets, 0));
        /* Tied targets share a watch, and so stay tied. */
        if (!watch || target[-1].item != item || !is_same_view(target - 1, target)) {
            watch = &item->watches[index];
            watch->target = target->tensor;
        }
        ckpt_tensor *stand_in = &dict_tensors(item->stand_ins)[index];
        stand_in->flags = CKPT_TENSOR_TIED;
        stand_in->data = NULL;
        stand_in->strides = NULL;
        stand_in->source = NULL;
        stand_in->sink = fill_watched;
        stand_in->context = watch;
        stand_in->device = NULL;
    }
    return CKPT_OK;
}

static ckpt_status examine(struct overlap_item *items, size_t item_count, bool watch,
                           ckpt_error *err)
{
    struct target *list = NULL;
    size_t count = 0;
    ckpt_status status = list_targets(items, item_count, &list, &count, err);
    if (status == CKPT_OK)
        status = compare_same_views(list, count, err);
    if (status == CKPT_OK && watch) {
        suspect_clusters(list, count);
        status = watch_suspects(list, count, err);
    }
    mem_free(list);
    return status;
}

ckpt_status overlaps_check_stored(struct overlap_item *items, size_t count, ckpt_error *err)
{
    return examine(items, count, false, err);
}

ckpt_status overlaps_watch(struct overlap_item *items, size_t count, ckpt_error *err)
{
    TRY(examine(items, count, true, err));
    for (size_t i = 0; i < count; i++)
        if (items[i].stand_ins)
            items[i].targets = items[i].stand_ins;
    return CKPT_OK;
}

/* Reading back. */

static ckpt_status is_intact(const struct watch *watch, bool *intact, ckpt_error *err)
{
    char buffer[16 << 10];
    *intact = true;
    for (size_t i = 0; *intact && i < watch->count; i++) {
        const struct piece *piece = &watch->pieces[i];
        size_t most = dtype_round_down(watch->target->dtype, sizeof buffer);
        uint32_t crc = 0;
        for (uint64_t done = 0; done < piece->length; done += most) {
            size_t length = min_u64(most, piece->length - done);
            TRY(tensor_get(watch->target, piece->offset + done, buffer, length, err));
            crc = crc32_update(crc, buffer, length);
        }
        *intact = crc == piece->crc;
    }
    return CKPT_OK;
}

/* Names a target that may have overwritten `watch`. */
static struct label find_neighbour(const struct overlap_item *items, size_t count,
                                   const struct watch *watch)
{
    struct span ours = span_of(watch->target);
    for (const struct overlap_item *item = items; item < items + count; item++) {
        for (size_t i = 0; i < ckpt_dict_count(item->stand_ins); i++) {
            const struct watch *other = &item->watches[i];
            if (other == watch || !other->count)
                continue;
            struct span theirs = span_of(other->target);
            if (theirs.begin < ours.end && ours.begin < theirs.end)
                return label_of(item, other->target);
        }
    }
    return (struct label){"one that is tied to it"};
}

ckpt_status overlaps_check_filled(const struct overlap_item *items, size_t count, ckpt_error *err)
{
    for (const struct overlap_item *item = items; item < items + count; item++) {
        for (size_t i = 0; i < ckpt_dict_count(item->stand_ins); i++) {
            const struct watch *watch = &item->watches[i];
            bool intact;
            TRY(is_intact(watch, &intact, err));
            if (!intact)
                return error_set(err, CKPT_MISMATCH,
                                 "%s: %s was overwritten by a target that overlaps it in memory, "
                                 "such as %s, and is stored with different values" ADVICE,
                                 item->reader->path, label_of(item, watch->target).text,
                                 find_neighbour(items, count, watch).text);
        }
    }
    return CKPT_OK;
}

void overlaps_clear(struct overlap_item *items, size_t count)
{
    for (struct overlap_item *item = items; item < items + count; item++) {
        for (size_t i = 0; i < ckpt_dict_count(item->stand_ins); i++)
            mem_free(item->watches[i].pieces);
        mem_free(item->watches);
        ckpt_dict_free(item->stand_ins);
    }
}
