/* The tensors of a reader's files as one list, and the check of each one's checksum. */
#include "read/catalog.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "base/path.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/tiling.h"

struct location *catalog_find(const ckpt_reader *reader, const char *name)
{
    size_t index = dict_index(reader->contents, name);
    return index == DICT_ABSENT ? NULL : &reader->locations[index];
}

ckpt_status catalog_check_dtype(const struct location *location, const ckpt_tensor *target,
                                ckpt_error *err)
{
    if (location->tensor->dtype == target->dtype)
        return CKPT_OK;
    return error_set(err, CKPT_MISMATCH, "%s: \"%s\" is %s in the file and %s in the target",
                     location->file->path, target->name, ckpt_dtype_name(location->tensor->dtype),
                     ckpt_dtype_name(target->dtype));
}

/* One tensor of one file, and the position of its location in the reader. */
struct file_tensor {
    const ckpt_tensor *tensor; /* a block, if it is one that the reader joins */
    size_t location;           /* DICT_ABSENT if it is passed over */
};

const ckpt_tensor *catalog_block_or_tensor(const struct header *header, size_t index)
{
    const ckpt_tensor *tensor = ckpt_dict_at(header->dict, index);
    const ckpt_tensor *block = header->blocks ? ckpt_dict_find(header->blocks, tensor->name) : NULL;
    return block ? block : tensor;
}

static const ckpt_tensor *tensor_at(const ckpt_reader *reader, const struct header *header,
                                    size_t index)
{
    return reader->joins_blocks ? catalog_block_or_tensor(header, index)
                                : ckpt_dict_at(header->dict, index);
}

ckpt_status catalog_check_joinable(const ckpt_tensor *theirs, const char *their_path,
                                   const ckpt_tensor *tensor, const char *path, ckpt_error *err)
{
    if (!tensor_is_block(tensor))
        return error_set(err, CKPT_DAMAGED, "tensor \"%s\" is in both %s and %s", tensor->name,
                         their_path, path);
    ckpt_tensor whole = tensor_whole(tensor);
    if (whole.dtype != theirs->dtype || !shape_equal(&whole, theirs))
        return error_set(err, CKPT_DAMAGED, "tensor \"%s\" is %s %s in %s, but %s %s in %s",
                         tensor->name, ckpt_dtype_name(theirs->dtype), shape_text(theirs).text,
                         their_path, ckpt_dtype_name(whole.dtype), shape_text(&whole).text, path);
    return CKPT_OK;
}

/* Finds the position in the contents for a tensor of `file`, adding it if its name is new. */
static ckpt_status find_or_add_name(ckpt_reader *reader, const struct stored_file *file, bool alias,
                                    struct file_tensor *entry, ckpt_error *err)
{
    entry->location = dict_index(reader->contents, entry->tensor->name);
    if (entry->location == DICT_ABSENT) {
        ckpt_tensor whole = tensor_whole(entry->tensor);
        entry->location = ckpt_dict_count(reader->contents);
        return dict_append(reader->contents, &whole, err);
    }
    const struct stored_file *earlier = reader->locations[entry->location].file;
    if (!earlier) /* list_known has added it, as this file has it */
        return CKPT_OK;
    /* A tool that copied the alias along may have stored its name in another shard. */
    if (alias && !file->header.checksummed && !tensor_is_block(entry->tensor)) {
        entry->location = DICT_ABSENT;
        return CKPT_OK;
    }
    return catalog_check_joinable(ckpt_dict_at(reader->contents, entry->location), earlier->path,
                                  entry->tensor, file->path, err);
}

/* Gives a location to either the stored tensors of every file, or their aliases. */
static ckpt_status assign_locations(ckpt_reader *reader, struct file_tensor *entries, bool aliases,
                                    ckpt_error *err)
{
    for (size_t f = 0; f < reader->file_count; f++) {
        struct stored_file *file = &reader->files[f];
        const struct header *header = &file->header;
        size_t count = ckpt_dict_count(header->dict);
        for (size_t i = aliases ? header->stored : 0; i < (aliases ? count : header->stored); i++) {
            entries[i] = (struct file_tensor){tensor_at(reader, header, i), i};
            if (reader->contents != header->dict)
                TRY(find_or_add_name(reader, file, aliases, &entries[i], err));
            if (entries[i].location == DICT_ABSENT)
                continue;
            struct location *location = &reader->locations[entries[i].location];
            if (!location->file) {
                location->file = file;
                location->stored =
                    &reader->locations[entries[header->extents[i].stored_as].location];
            }
            location->part_count += entries[i].tensor->bytes > 0;
            location->checksummed |= header->checksummed;
        }
        entries += count;
    }
    return CKPT_OK;
}

/* Gives each location the room for the parts that it has counted, and empties it. */
static void allot_parts(ckpt_reader *reader)
{
    for (size_t i = 0; i < ckpt_dict_count(reader->contents); i++) {
        struct location *location = &reader->locations[i];
        location->tensor = ckpt_dict_at(reader->contents, i);
        if (!location->file) { /* all of it is in files that were not opened */
            location->file = reader->files;
            location->stored = location;
        }
        location->parts = reader->parts + reader->part_count;
        reader->part_count += location->part_count;
        location->part_count = 0;
    }
}

static void fill_tiles(ckpt_reader *reader, const struct file_tensor *entry)
{
    struct tile *tiles = reader->tiles;
    for (size_t f = 0; f < reader->file_count; f++) {
        struct stored_file *file = &reader->files[f];
        for (size_t i = 0; i < ckpt_dict_count(file->header.dict); i++, entry++) {
            const struct extent *extent = &file->header.extents[i];
            if (i < file->header.stored)
                tiles[i] = (struct tile){
                    .tensor = entry->tensor,
                    .file = file,
                    .offset = extent->offset,
                    .crc = extent->crc,
                    .traits =
                        (uint8_t)(file->format->describe ? file->format->describe(file, i) : 0)};
            if (entry->location == DICT_ABSENT || entry->tensor->bytes == 0)
                continue;
            struct location *location = &reader->locations[entry->location];
            location->parts[location->part_count++] =
                (struct part){box_of(entry->tensor), &tiles[extent->stored_as]};
        }
        tiles += file->header.stored;
    }
}

/* A name is an alias only if every rank has tied it to the same one. */
static void untie_partial_aliases(ckpt_reader *reader)
{
    for (size_t i = 0; i < ckpt_dict_count(reader->contents); i++) {
        struct location *location = &reader->locations[i];
        bool tied = location->part_count == location->stored->part_count;
        for (size_t p = 0; tied && p < location->part_count; p++)
            tied = location->parts[p].tile == location->stored->parts[p].tile;
        if (!tied)
            location->stored = location;
    }
}

static ckpt_status start_contents(ckpt_reader *reader, size_t count, ckpt_error *err)
{
    if (reader->file_count == 1 && !reader->joins_blocks) {
        reader->contents = dict_retain(reader->files[0].header.dict);
        return CKPT_OK;
    }
    reader->contents = ckpt_dict_new();
    if (!reader->contents)
        return error_no_memory(err);
    /* Backwards, so that the first file wins where their metadata differ. */
    for (size_t i = reader->file_count; i-- > 0;)
        TRY(dict_copy_metadata(reader->contents, reader->files[i].header.dict, err));
    return reader->joins_blocks ? CKPT_OK : dict_reserve(reader->contents, count, err);
}

/* As the first file that stores it has it, or else the first that has it as an alias; or NULL. */
static const ckpt_tensor *find_in_headers(const ckpt_reader *reader, const char *name)
{
    const ckpt_tensor *alias = NULL;
    for (size_t f = 0; f < reader->file_count; f++) {
        const struct header *header = &reader->files[f].header;
        size_t index = dict_index(header->dict, name);
        if (index < header->stored)
            return tensor_at(reader, header, index);
        if (index != DICT_ABSENT && !alias)
            alias = tensor_at(reader, header, index);
    }
    return alias;
}

/*
 * Lists what the first file stores and then the `known` tensors, so that the order is the same
 * whichever other files are open. A header that has one is believed over `known`.
 */
static ckpt_status list_known(ckpt_reader *reader, const ckpt_dict *known, ckpt_error *err)
{
    const struct header *first = &reader->files->header;
    for (size_t i = 0; i < first->stored; i++) {
        ckpt_tensor whole = tensor_whole(tensor_at(reader, first, i));
        TRY(dict_append(reader->contents, &whole, err));
    }
    for (size_t i = 0; i < ckpt_dict_count(known); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(known, i);
        if (dict_index(reader->contents, tensor->name) != DICT_ABSENT)
            continue;
        const ckpt_tensor *found = find_in_headers(reader, tensor->name);
        ckpt_tensor whole = tensor_whole(found ? found : tensor);
        TRY(dict_append(reader->contents, &whole, err));
    }
    return CKPT_OK;
}

ckpt_status catalog_refuse_overlap(const char *path, const ckpt_tensor *whole, const char *file,
                                   const char *other_file, ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "%s: the blocks of \"%s\" in %s and %s overlap", path,
                     whole->name, file, other_file);
}

ckpt_status catalog_refuse_gap(const char *path, const ckpt_tensor *whole, uint64_t covered,
                               ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED,
                     "%s: the blocks of \"%s\" leave a gap: they hold %" PRIu64 " of the %" PRIu64
                     " bytes of %s",
                     path, whole->name, covered, whole->bytes, shape_text(whole).text);
}

static const char *file_of(const struct location *location, const struct box *box)
{
    const struct part *part = location->parts;
    while (&part->box != box)
        part++;
    return path_name(part->tile->file->path);
}

/* Boxes within the tensor that do not overlap cover it if they add up to its size. */
static ckpt_status check_location(const ckpt_reader *reader, struct location *location,
                                  struct tiling_entry *entries, ckpt_error *err)
{
    const ckpt_tensor *tensor = location->tensor;
    uint64_t covered = 0;
    for (size_t i = 0; i < location->part_count; i++) {
        const struct part *part = &location->parts[i];
        entries[i].box = &part->box;
        covered += part->tile->tensor->bytes;
    }
    if (tiling_find_overlap(entries, location->part_count))
        return catalog_refuse_overlap(reader->path, tensor, file_of(location, entries[0].box),
                                      file_of(location, entries[1].box), err);
    location->has_gaps = covered != tensor->bytes;
    if (location->has_gaps && !reader->partial)
        return catalog_refuse_gap(reader->path, tensor, covered, err);
    return CKPT_OK;
}

/* Parts that overlap are CKPT_DAMAGED. So are gaps, unless the reader is partial: it marks them. */
static ckpt_status check_tiling(ckpt_reader *reader, ckpt_error *err)
{
    struct tiling_entry *entries = mem_zeroed(reader->file_count, sizeof *entries);
    ckpt_status status = entries ? CKPT_OK : error_no_memory(err);
    for (size_t i = 0; status == CKPT_OK && i < ckpt_dict_count(reader->contents); i++)
        status = check_location(reader, &reader->locations[i], entries, err);
    mem_free(entries);
    return status;
}

ckpt_status catalog_check_opened(const struct location *location, const struct box *box,
                                 ckpt_error *err)
{
    if (!location->has_gaps)
        return CKPT_OK;
    uint64_t covered = 0;
    for (size_t i = 0; i < location->part_count; i++)
        covered += box_common_bytes(&location->parts[i].box, box);
    if (covered == box_bytes(box))
        return CKPT_OK;
    return error_set(err, CKPT_INVALID, "%s: some of \"%s\" is in files that were not opened",
                     location->file->path, location->tensor->name);
}

/* Whether two tensors of one shape are cut into the same boxes, in the same order. */
static bool is_cut_alike(const struct location *a, const struct location *b)
{
    if (a->part_count != b->part_count)
        return false;
    for (size_t i = 0; i < a->part_count; i++)
        if (!box_equal(&a->parts[i].box, &b->parts[i].box))
            return false;
    return true;
}

static ckpt_status build(ckpt_reader *reader, const ckpt_dict *known, struct file_tensor *entries,
                         size_t count, ckpt_error *err)
{
    reader->locations = mem_zeroed(count + ckpt_dict_count(known), sizeof *reader->locations);
    reader->parts = mem_zeroed(count, sizeof *reader->parts);
    reader->tiles = mem_zeroed(count, sizeof *reader->tiles);
    if (!entries || !reader->locations || !reader->parts || !reader->tiles)
        return error_no_memory(err);
    TRY(start_contents(reader, count, err));
    if (known)
        TRY(list_known(reader, known, err));
    TRY(assign_locations(reader, entries, false, err));
    TRY(assign_locations(reader, entries, true, err));
    allot_parts(reader);
    fill_tiles(reader, entries);
    if (!reader->joins_blocks)
        return CKPT_OK;
    untie_partial_aliases(reader);
    return check_tiling(reader, err);
}

static ckpt_status count_and_build(ckpt_reader *reader, const ckpt_dict *known, ckpt_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < reader->file_count; i++)
        count += ckpt_dict_count(reader->files[i].header.dict);
    struct file_tensor *entries = mem_zeroed(count, sizeof *entries);
    ckpt_status status = build(reader, known, entries, count, err);
    mem_free(entries);
    return status;
}

ckpt_status catalog_build(ckpt_reader *reader, ckpt_error *err)
{
    return count_and_build(reader, NULL, err);
}

ckpt_status catalog_build_partial(ckpt_reader *reader, const ckpt_dict *known, ckpt_error *err)
{
    reader->partial = true;
    reader->joins_blocks |= known != NULL;
    return count_and_build(reader, known, err);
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
    return catalog_finish_copy(copy_contents(*dict, reader->contents, err), dict);
}

ckpt_status catalog_finish_copy(ckpt_status status, ckpt_dict **dict)
{
    if (status != CKPT_OK) {
        ckpt_dict_free(*dict);
        *dict = NULL;
    }
    return status;
}

ckpt_status catalog_add_to_crc(struct tile_crc *running_crc, struct tile *tile, uint64_t offset,
                               uint64_t length, uint32_t crc, ckpt_error *err)
{
    uint64_t bytes = tile->tensor->bytes;
    if (length < bytes) {
        atomic_fetch_xor(&running_crc->crc, crc32_contribution(crc, bytes - offset - length));
        if (atomic_fetch_add(&running_crc->bytes, length) + length < bytes)
            return CKPT_OK;
        crc = atomic_exchange(&running_crc->crc, 0);
        atomic_store(&running_crc->bytes, 0);
    }
    if (tile->traits & STORED_SHARES_CRC) {
        TRY(tile->file->format->check_shared(tile->file, tile->tensor, err));
        crc = tile->crc;
    }
    atomic_store(&tile->verified, crc == tile->crc);
    if (crc != tile->crc)
        return error_set(err, CKPT_DAMAGED, "%s: tensor \"%s\" fails its checksum",
                         tile->file->path, tile->tensor->name);
    return CKPT_OK;
}

bool catalog_compare_checksums(const struct location *a, const struct location *b, bool *equal)
{
    if (!is_cut_alike(a, b))
        return false;
    *equal = true;
    for (size_t i = 0; i < a->part_count; i++) {
        const struct tile *ours = a->parts[i].tile, *theirs = b->parts[i].tile;
        if (!tile_has_crc(ours) || !tile_has_crc(theirs))
            return false;
        *equal &= ours->crc == theirs->crc;
    }
    return true;
}
