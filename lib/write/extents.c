/* Where the tensors of one file lie in its data, and their checksums, gathered piece by piece. */
#include "write/extents.h"

#include "base/alloc.h"
#include "base/crc32.h"

ckpt_status extents_init(struct extents *extents, const struct header_request *request,
                         ckpt_error *err)
{
    *extents = (struct extents){.tensors = request->tensors, .count = request->count};
    TRY(header_draft(request, &extents->header, err));
    extents->starts = mem_zeroed(request->count + 1, sizeof *extents->starts);
    extents->crcs = mem_zeroed(request->count, sizeof *extents->crcs);
    if (!extents->starts || !extents->crcs)
        return error_no_memory(err);
    for (size_t i = 0; i < request->count; i++) {
        extents->starts[i + 1] = extents->starts[i] + request->tensors[i]->bytes;
        TRY(devices_add(&extents->devices, request->tensors[i], err));
    }
    return CKPT_OK;
}

void extents_clear(struct extents *extents)
{
    header_draft_clear(&extents->header);
    mem_free(extents->starts);
    mem_free(extents->crcs);
    devices_clear(&extents->devices);
}

size_t extents_find(const struct extents *extents, uint64_t offset)
{
    size_t low = 0, high = extents->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (extents->starts[middle + 1] <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void extents_add_crc(struct extents *extents, size_t index, uint64_t end, uint32_t crc)
{
    uint32_t contribution = crc32_contribution(crc, extents->tensors[index]->bytes - end);
    __atomic_fetch_xor(&extents->crcs[index], contribution, __ATOMIC_RELAXED);
}
