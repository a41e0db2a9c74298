/* Checking that a header's entries cover the data of its file exactly. */
#include "format/safetensors/extents.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"

/* Empty tensors share offsets. They stay as the header lists them, which is the writer's order. */
static int by_offset(const void *left, const void *right)
{
    const struct header_entry *a = left;
    const struct header_entry *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static void sort_entries(struct header_entry *entries, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (by_offset(&entries[i - 1], &entries[i]) > 0) {
            qsort(entries, count, sizeof *entries, by_offset);
            return;
        }
    }
}

static ckpt_status add_tensor(ckpt_dict *dict, const struct header_entry *entry, ckpt_error *err)
{
    ckpt_tensor tensor = {
        .name = entry->name, .dtype = entry->dtype, .rank = entry->rank, .shape = entry->shape};
    const char *problem = shape_bytes(tensor.dtype, tensor.rank, tensor.shape, &tensor.bytes);
    if (!problem && (entry->end < entry->begin || entry->end - entry->begin != tensor.bytes))
        problem = "its offsets do not match its size";
    if (problem)
        return error_set(err, CKPT_DAMAGED, "tensor \"%s\" is %s %s, and %s", tensor.name,
                         ckpt_dtype_name(tensor.dtype), shape_text(&tensor).text, problem);
    ckpt_status status = dict_append(dict, &tensor, err);
    if (status == CKPT_EXISTS)
        return error_set(err, CKPT_DAMAGED, "the header has a duplicate tensor name: \"%s\"",
                         tensor.name);
    return status;
}

static ckpt_status check_coverage(const struct header_entry *entries, size_t count,
                                  uint64_t data_bytes, ckpt_error *err)
{
    uint64_t end = 0;
    for (size_t i = 0; i < count; end = entries[i++].end) {
        if (entries[i].begin < end)
            return error_set(err, CKPT_DAMAGED, "tensor \"%s\" overlaps \"%s\"", entries[i].name,
                             entries[i - 1].name);
        if (entries[i].begin > end)
            return error_set(err, CKPT_DAMAGED,
                             "there is a hole of %" PRIu64 " bytes before tensor \"%s\"",
                             entries[i].begin - end, entries[i].name);
    }
    if (end > data_bytes)
        return error_set(err, CKPT_DAMAGED,
                         "the file is cut off: %" PRIu64
                         " bytes are missing; copy or download it again",
                         end - data_bytes);
    if (end < data_bytes)
        return error_set(err, CKPT_DAMAGED, "the file has %" PRIu64 " bytes after its last tensor",
                         data_bytes - end);
    return CKPT_OK;
}

ckpt_status extents_assign(struct header_entry *entries, size_t count, uint64_t file_size,
                           struct header *header, ckpt_error *err)
{
    header->extents = mem_zeroed(count, sizeof *header->extents);
    if (!header->extents)
        return error_no_memory(err);
    TRY(dict_reserve(header->dict, count, err));
    sort_entries(entries, count);
    for (size_t i = 0; i < count; i++) {
        TRY(add_tensor(header->dict, &entries[i], err));
        header->extents[i].offset = header->data_start + entries[i].begin;
        header->extents[i].stored_as = (uint32_t)i;
    }
    header->stored = count;
    return check_coverage(entries, count, file_size - header->data_start, err);
}
