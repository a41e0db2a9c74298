/* Checking that the parts of a reader's tensors fit together. */
#include "read/mosaic.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/path.h"
#include "tensor/tiling.h"

static const char *file_of(const struct place *place, const struct box *box)
{
    const struct part *part = place->parts;
    while (&part->box != box)
        part++;
    return path_name(part->tile->file->path);
}

/* Boxes within the tensor that do not overlap cover it if they add up to its size. */
static ckpt_status check_place(const ckpt_reader *reader, struct place *place,
                               struct tiling_entry *entries, ckpt_error *err)
{
    const ckpt_tensor *tensor = place->tensor;
    uint64_t covered = 0;
    for (size_t i = 0; i < place->part_count; i++) {
        const struct part *part = &place->parts[i];
        entries[i].box = &part->box;
        covered += part->tile->tensor->bytes;
    }
    if (tiling_find_overlap(entries, place->part_count))
        return error_set(err, CKPT_DAMAGED, "%s: the blocks of \"%s\" in %s and %s overlap",
                         reader->path, tensor->name, file_of(place, entries[0].box),
                         file_of(place, entries[1].box));
    place->has_gaps = covered != tensor->bytes;
    if (place->has_gaps && !reader->partial)
        return error_set(err, CKPT_DAMAGED,
                         "%s: the blocks of \"%s\" leave a gap: they hold %" PRIu64
                         " of the %" PRIu64 " bytes of %s",
                         reader->path, tensor->name, covered, tensor->bytes,
                         shape_text(tensor).text);
    return CKPT_OK;
}

ckpt_status mosaic_check(ckpt_reader *reader, ckpt_error *err)
{
    struct tiling_entry *entries = mem_zeroed(reader->file_count, sizeof *entries);
    ckpt_status status = entries ? CKPT_OK : error_no_memory(err);
    for (size_t i = 0; status == CKPT_OK && i < ckpt_dict_count(reader->contents); i++)
        status = check_place(reader, &reader->places[i], entries, err);
    mem_free(entries);
    return status;
}

ckpt_status mosaic_check_held(const struct place *place, const struct box *box, ckpt_error *err)
{
    bool held = !place->has_gaps || (box && box_bytes(box) == 0);
    for (size_t i = 0; !held && box && i < place->part_count; i++)
        held = box_equal(&place->parts[i].box, box);
    if (held)
        return CKPT_OK;
    return error_set(err, CKPT_INVALID, "%s: some of \"%s\" is in files that were not opened",
                     place->file->path, place->tensor->name);
}

bool mosaic_is_cut_alike(const struct place *a, const struct place *b)
{
    if (a->part_count != b->part_count)
        return false;
    for (size_t i = 0; i < a->part_count; i++)
        if (!box_equal(&a->parts[i].box, &b->parts[i].box))
            return false;
    return true;
}
