/* Telling whether the ranks of a group have the same weights under the path of a fallback. */
#include "resume/fingerprint.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "read/by_tensor.h"

enum { SAMPLE_BYTES = 4096 };

static uint32_t add_text(uint32_t crc, const char *text)
{
    return crc32_update(crc, text, strlen(text) + 1);
}

/* Other tools' files have no checksums, and reading them twice would double the start of a job. */
static ckpt_status add_samples(const struct location *location, uint32_t *crc, ckpt_error *err)
{
    const ckpt_tensor *tensor = location->tensor;
    char buffer[SAMPLE_BYTES];
    size_t length = min_u64(tensor->bytes, dtype_round_down(tensor->dtype, sizeof buffer));
    uint64_t last = tensor->bytes - length;
    const uint64_t offsets[] = {0, dtype_round_down(tensor->dtype, last / 2), last};
    for (size_t i = 0; length && i < (last ? COUNT_OF(offsets) : 1); i++) {
        TRY(by_tensor_peek(location, offsets[i], buffer, length, err));
        *crc = crc32_update(*crc, buffer, length);
    }
    return CKPT_OK;
}

ckpt_status fingerprint_add(struct fingerprint *print, const char *target,
                            const ckpt_reader *reader, ckpt_error *err)
{
    print->targets += add_text(0, target);
    for (size_t i = 0; i < ckpt_dict_count(reader->contents); i++) {
        const struct location *location = &reader->locations[i];
        const ckpt_tensor *tensor = location->tensor;
        uint32_t label = add_text(add_text(0, target), tensor->name);
        uint32_t crc = add_text(label, shape_text(tensor).text);
        TRY(add_samples(location, &crc, err));
        print->samples += crc;
        if (location->part_count == 1 && tile_has_crc(location->parts->tile)) {
            print->checksummed += label;
            print->checksums += crc32_update(label, &location->parts->tile->crc, sizeof crc);
        }
    }
    return CKPT_OK;
}

ckpt_status fingerprint_compare(struct group *group, ckpt_status status,
                                const struct fingerprint *print, ckpt_error *err)
{
    TRY(group_gather(group, status, print, sizeof *print, err));
    for (uint32_t rank = 1; rank < group->ranks; rank++) {
        const struct fingerprint *first = group_part(group, 0), *other = group_part(group, rank);
        bool differs =
            other->samples != first->samples ||
            (other->checksummed == first->checksummed && other->checksums != first->checksums);
        if (other->targets == first->targets && differs)
            return error_set(err, CKPT_MISMATCH,
                             "rank %" PRIu32 ": its copy of the fallback holds other weights than "
                             "rank 0's; give every rank the same files",
                             rank);
    }
    return CKPT_OK;
}
