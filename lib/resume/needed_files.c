/*
 * Opening only those files of a sharded item that a rank's blocks lie in, by the manifest's map.
 * The map only chooses files. Where bytes go is up to their headers, and the reader fills no target
 * that those do not cover, so a wrong map costs time and never gives a wrong value.
 */
#include "resume/needed_files.h"

#include "base/alloc.h"
#include "format/run/block_map.h"
#include "read/catalog.h"
#include "tensor/dict.h"

struct choice {
    const struct manifest_entry *entry;
    struct block_map map;
    size_t *positions;          /* for each file: one more than its place in `chosen`, or 0 */
    struct file_records chosen; /* it borrows the names */
    bool misleads;              /* a failure is the map's, and not a file's */
};

static ckpt_status refuse_map(struct choice *choice, size_t tensor, const char *why,
                              ckpt_error *err)
{
    choice->misleads = true;
    return error_set(err, CKPT_DAMAGED, "it is %s for tensor \"%s\"", why,
                     ckpt_dict_at(choice->map.tensors, tensor)->name);
}

static bool walk(const struct choice *choice, size_t tensor, placement_visit_fn visit,
                 void *context)
{
    return placement_walk(choice->map.placements[tensor], ckpt_dict_at(choice->map.tensors, tensor),
                          choice->entry->files.count, visit, context);
}

struct search {
    struct box target;
    size_t *positions;
};

static bool mark_if_needed(void *context, const struct placed_block *block)
{
    const struct search *search = context;
    if (box_overlaps(&block->box, &search->target))
        search->positions[block->file] = 1;
    return true;
}

/* A target that does not fit is left for the reader to refuse. */
static ckpt_status mark_files(struct choice *choice, const ckpt_dict *targets, ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(targets); i++) {
        const ckpt_tensor *target = ckpt_dict_at(targets, i);
        size_t tensor = dict_index(choice->map.tensors, target->name);
        if (tensor == DICT_ABSENT ||
            target->rank != ckpt_dict_at(choice->map.tensors, tensor)->rank)
            continue;
        struct search search = {box_of(target), choice->positions};
        if (!walk(choice, tensor, mark_if_needed, &search))
            return refuse_map(choice, tensor, "malformed", err);
    }
    return CKPT_OK;
}

static ckpt_status choose_files(struct choice *choice, const ckpt_dict *targets,
                                const ckpt_dict *more, ckpt_error *err)
{
    const struct file_records *files = &choice->entry->files;
    choice->positions = mem_zeroed(files->count, sizeof *choice->positions);
    choice->chosen.at = mem_zeroed(files->count, sizeof *choice->chosen.at);
    if (!choice->positions || !choice->chosen.at)
        return error_no_memory(err);
    choice->positions[0] = 1; /* for the whole tensors, the metadata and the tree */
    TRY(mark_files(choice, targets, err));
    TRY(mark_files(choice, more, err));
    for (size_t i = 0; i < files->count; i++) {
        /* The reader passes over other files, so that they have no place in it. */
        bool chosen = choice->positions[i] && files->at[i].tensors;
        if (chosen)
            choice->chosen.at[choice->chosen.count++] = files->at[i];
        choice->positions[i] = chosen ? choice->chosen.count : 0;
    }
    return CKPT_OK;
}

struct comparison {
    const ckpt_reader *reader;
    const size_t *positions;
    const char *name;
    size_t matches;
};

static bool is_in_header(void *context, const struct placed_block *block)
{
    struct comparison *comparison = context;
    size_t position = comparison->positions[block->file];
    if (!position)
        return true;
    const struct header *header = &comparison->reader->files[position - 1].header;
    size_t index = dict_index(header->dict, comparison->name);
    if (index == DICT_ABSENT)
        return false;
    struct box box = box_of(catalog_block_or_tensor(header, index));
    comparison->matches++;
    return box_equal(&box, &block->box);
}

static ckpt_status compare_headers(struct choice *choice, const ckpt_reader *reader,
                                   ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(choice->map.tensors); i++) {
        const ckpt_tensor *mapped = ckpt_dict_at(choice->map.tensors, i);
        const struct location *location = catalog_find(reader, mapped->name);
        struct comparison comparison = {reader, choice->positions, mapped->name, 0};
        if (location->tensor->dtype != mapped->dtype || !shape_equal(location->tensor, mapped) ||
            !walk(choice, i, is_in_header, &comparison) ||
            comparison.matches != location->part_count)
            return refuse_map(choice, i, "wrong", err);
    }
    return CKPT_OK;
}

static ckpt_status open_chosen(struct choice *choice, const ckpt_checkpoint *checkpoint,
                               const ckpt_dict *targets, const ckpt_dict *more,
                               ckpt_reader **reader, ckpt_error *err)
{
    ckpt_status status = block_map_parse(choice->entry, &choice->map, err);
    choice->misleads = status == CKPT_DAMAGED;
    TRY(status);
    TRY(choose_files(choice, targets, more, err));
    TRY(reader_open_partial(checkpoint->info.path, &choice->chosen, choice->map.tensors,
                            &checkpoint->options, reader, err));
    return compare_headers(choice, *reader, err);
}

ckpt_status needed_files_open(const ckpt_checkpoint *checkpoint, const struct manifest_entry *entry,
                              const ckpt_dict *targets, const ckpt_dict *more, ckpt_reader **reader,
                              ckpt_error *err)
{
    struct choice choice = {.entry = entry};
    ckpt_error failure = ERROR_INIT;
    *reader = NULL;
    ckpt_status status = open_chosen(&choice, checkpoint, targets, more, reader, &failure);
    block_map_clear(&choice.map);
    mem_free(choice.positions);
    mem_free(choice.chosen.at);
    if (status == CKPT_OK)
        return CKPT_OK;
    ckpt_reader_free(*reader);
    *reader = NULL;
    if (!choice.misleads)
        return error_copy(err, &failure);
    struct io io = io_start(&checkpoint->options);
    io_log(&io, CKPT_LOG_WARNING,
           "%s/" MANIFEST_NAME ": ignoring the map of the blocks of item \"%s\", and opening all "
           "its files: %s",
           checkpoint->info.path, entry->name, failure.message);
    return CKPT_OK;
}
