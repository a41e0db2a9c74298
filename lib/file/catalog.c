/* The tensors of a reader's files as one list, and the verdict on each one's checksum. */
#include "file/catalog.h"

#include "base/alloc.h"
#include "base/crc32.h"
#include "tensor/dict.h"

struct place *catalog_find(const ckpt_reader *reader, const char *name)
{
    size_t index = dict_index(reader->contents, name);
    return index == DICT_ABSENT ? NULL : &reader->places[index];
}

ckpt_status catalog_check_dtype(const struct place *place, const ckpt_tensor *target,
                                ckpt_error *err)
{
    if (place->tensor->dtype == target->dtype)
        return CKPT_OK;
    return error_set(err, CKPT_MISMATCH, "%s: \"%s\" is %s in the file and %s in the target",
                     place->file->path, target->name, ckpt_dtype_name(place->tensor->dtype),
                     ckpt_dtype_name(target->dtype));
}

static ckpt_status add_name(ckpt_reader *reader, const struct stored_file *file,
                            const ckpt_tensor *tensor, ckpt_error *err)
{
    const struct place *earlier = catalog_find(reader, tensor->name);
    if (earlier)
        return error_set(err, CKPT_DAMAGED, "tensor \"%s\" is in both %s and %s", tensor->name,
                         earlier->file->path, file->path);
    return dict_append(reader->contents, tensor, err);
}

/* Places either the stored tensors of `file` or its aliases, from position `*next` on. */
static ckpt_status add_tensors(ckpt_reader *reader, struct stored_file *file, bool aliases,
                               size_t *next, ckpt_error *err)
{
    const struct header *header = &file->header;
    size_t end = aliases ? ckpt_dict_count(header->dict) : header->stored;
    for (size_t i = aliases ? header->stored : 0; i < end; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(header->dict, i);
        if (reader->contents != header->dict) {
            /* A tool that copied the alias along may have stored its name in another shard. */
            if (aliases && !header->checksummed && catalog_find(reader, tensor->name))
                continue;
            TRY(add_name(reader, file, tensor, err));
        }
        const struct extent *extent = &header->extents[i];
        struct place *place = &reader->places[(*next)++];
        place->file = file;
        place->offset = extent->offset;
        place->crc = extent->crc;
        place->stored =
            aliases ? catalog_find(reader, ckpt_dict_at(header->dict, extent->stored_as)->name)
                    : place;
    }
    return CKPT_OK;
}

static ckpt_status start_contents(ckpt_reader *reader, size_t count, ckpt_error *err)
{
    if (reader->file_count == 1) {
        reader->contents = dict_retain(reader->files[0].header.dict);
        return CKPT_OK;
    }
    reader->contents = ckpt_dict_new();
    if (!reader->contents)
        return error_no_memory(err);
    /* Backwards, so that the first file wins where their metadata differ. */
    for (size_t i = reader->file_count; i-- > 0;)
        TRY(dict_copy_metadata(reader->contents, reader->files[i].header.dict, err));
    return dict_reserve(reader->contents, count, err);
}

ckpt_status catalog_build(ckpt_reader *reader, ckpt_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < reader->file_count; i++)
        count += ckpt_dict_count(reader->files[i].header.dict);
    reader->places = mem_zeroed(count, sizeof *reader->places);
    if (!reader->places)
        return error_no_memory(err);
    TRY(start_contents(reader, count, err));

    size_t next = 0;
    for (size_t i = 0; i < reader->file_count; i++)
        TRY(add_tensors(reader, &reader->files[i], false, &next, err));
    reader->stored = next;
    for (size_t i = 0; i < reader->file_count; i++)
        TRY(add_tensors(reader, &reader->files[i], true, &next, err));
    for (size_t i = 0; i < next; i++)
        reader->places[i].tensor = ckpt_dict_at(reader->contents, i);
    return CKPT_OK;
}

static ckpt_status copy_contents(ckpt_dict *to, const ckpt_dict *from, ckpt_error *err)
{
    size_t count = ckpt_dict_count(from);
    TRY(dict_reserve(to, count, err));
    for (size_t i = 0; i < count; i++)
        TRY(dict_append(to, ckpt_dict_at(from, i), err));
    return dict_copy_metadata(to, from, err);
}

ckpt_status catalog_copy(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err)
{
    *dict = ckpt_dict_new();
    if (!*dict)
        return error_no_memory(err);
    return catalog_hand_over(copy_contents(*dict, reader->contents, err), dict);
}

ckpt_status catalog_hand_over(ckpt_status status, ckpt_dict **dict)
{
    if (status != CKPT_OK) {
        ckpt_dict_free(*dict);
        *dict = NULL;
    }
    return status;
}

ckpt_status tally_add(struct tally *tally, struct place *place, uint64_t offset, uint64_t length,
                      uint32_t crc, ckpt_error *err)
{
    uint64_t bytes = place->tensor->bytes;
    if (length < bytes) {
        atomic_fetch_xor(&tally->crc, crc32_share(crc, bytes - offset - length));
        if (atomic_fetch_add(&tally->bytes, length) + length < bytes)
            return CKPT_OK;
        crc = atomic_exchange(&tally->crc, 0);
        atomic_store(&tally->bytes, 0);
    }
    atomic_store(&place->verified, crc == place->crc);
    if (crc != place->crc)
        return error_set(err, CKPT_DAMAGED, "%s: tensor \"%s\" fails its checksum",
                         place->file->path, place->tensor->name);
    return CKPT_OK;
}
