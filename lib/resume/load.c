/* Loading one checkpoint into a state, on all the ranks of a group together. */
#include "resume/load.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/text.h"
#include "read/overlaps.h"
#include "read/reader.h"
#include "resume/needed_files.h"
#include "state/state.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"

/* One item of the state, and where it comes from. */
struct source {
    struct state_item *item;
    const struct manifest_entry *entry; /* NULL if nothing is stored for it on this rank */
    ckpt_reader *reader;
    ckpt_dict *added; /* the new tensors of an item that grows or is replaced */
};

struct load {
    struct group *group;
    const ckpt_checkpoint *checkpoint;
    ckpt_state *state;
    struct source *sources;
    struct overlap_item *overlaps; /* for each source */
    struct io io;
    bool touched_optional;
};

typedef ckpt_status (*load_step)(struct load *load, struct source *source, ckpt_error *err);

static bool is_replaced(const struct source *source)
{
    return source->item->flags & CKPT_ITEM_ALLOCATE;
}

/* A per-rank item counts, since an older checkpoint may be of fewer ranks. */
static bool is_optional_in_place(const struct source *source)
{
    return source->item->flags & (CKPT_ITEM_OPTIONAL | CKPT_ITEM_PER_RANK) && !is_replaced(source);
}

static bool needs_verifying_first(const struct load *load, const struct source *source)
{
    return is_optional_in_place(source) && !(load->io.options.flags & CKPT_NO_VERIFY);
}

/* Whether this rank loads less than all that is stored. */
static bool is_partial(const struct source *source)
{
    return source->item->choose || (!is_replaced(source) && dict_first_block(source->item->dict));
}

static void expect_plain(struct load *load, const struct manifest_entry *entry)
{
    io_expect(&load->io, file_records_bytes(&entry->files, false));
}

static ckpt_status expect_source(struct load *load, const struct source *source, ckpt_error *err)
{
    uint64_t added_bytes = 0, filled = 0;
    if (!is_partial(source))
        filled = reader_bytes(source->reader);
    else if (!is_replaced(source))
        TRY(reader_measure(source->reader, source->item->dict, &filled, err));
    if (is_partial(source) && source->added)
        TRY(reader_measure(source->reader, source->added, &added_bytes, err));
    expect_plain(load, source->entry);
    io_expect(&load->io, added_bytes + filled * (needs_verifying_first(load, source) ? 2 : 1));
    return CKPT_OK;
}

const struct manifest_entry *load_find_rank_item(const ckpt_checkpoint *checkpoint,
                                                 const char *item, uint32_t rank)
{
    const struct manifest *manifest = &checkpoint->manifest;
    const struct manifest_entry *own =
        manifest_find(manifest, group_rank_name(item, rank).text, true);
    /* What several ranks saved as one item was every rank's. */
    return own || (rank > 0 && manifest->ranks <= 1) ? own : manifest_find(manifest, item, true);
}

static ckpt_status find_entry(const struct load *load, struct source *source, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = load->checkpoint;
    const char *name = source->item->name;
    struct rank_name first = group_rank_name(name, 0);
    if (source->item->flags & CKPT_ITEM_PER_RANK) {
        source->entry = load_find_rank_item(checkpoint, name, load->group->rank);
        if (source->entry || load_find_rank_item(checkpoint, name, 0))
            return CKPT_OK;
        if (manifest_was_stripped(&checkpoint->manifest, first.text))
            name = first.text;
    }
    if (checkpoint_find_item(checkpoint, name, &source->entry, err) == CKPT_OK ||
        source->item->flags & CKPT_ITEM_OPTIONAL)
        return CKPT_OK;
    bool per_rank = manifest_find(&checkpoint->manifest, first.text, true);
    return error_append(err, CKPT_MISMATCH, "; mark it %s, or resume from another step",
                        per_rank ? "per-rank" : "optional");
}

static ckpt_status callback_failed(ckpt_status status, const ckpt_error *failure, const char *doing,
                                   const char *tensor, const char *item, ckpt_error *err)
{
    /* A failure of a callback must not count as damage to the checkpoint. */
    status = status == CKPT_DAMAGED ? CKPT_INVALID : status;
    error_fill(err, status, failure->os_error, "%s tensor \"%s\" of \"%s\": %.*s", doing, tensor,
               item, (int)sizeof failure->message - 1,
               failure->message[0] ? failure->message : "the callback failed");
    return status;
}

static ckpt_status choose_block(const struct state_item *item, const ckpt_tensor *stored,
                                uint64_t *start, uint64_t *shape, ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = item->choose(item->choose_context, stored, start, shape, &failure);
    if (status == CKPT_OK)
        return CKPT_OK;
    return callback_failed(status, &failure, "choosing a block of", stored->name, item->name, err);
}

static ckpt_status place_tensor(const struct state_item *item, ckpt_tensor *tensor, ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT;
    const char *name = tensor->name;
    ckpt_status status = item->place(item->place_context, tensor, &failure);
    if (status == CKPT_OK)
        return CKPT_OK;
    return callback_failed(status, &failure, "placing", name, item->name, err);
}

static ckpt_status allocate_tensor(struct source *source, const ckpt_tensor *stored,
                                   ckpt_error *err)
{
    ckpt_tensor tensor = *stored;
    tensor.size = sizeof tensor;
    tensor.flags = CKPT_TENSOR_OWNED;
    uint64_t start[TENSOR_MAX_RANK] = {0}, shape[TENSOR_MAX_RANK];
    if (source->item->choose) {
        for (uint32_t i = 0; i < stored->rank; i++)
            shape[i] = stored->shape[i];
        TRY(choose_block(source->item, stored, start, shape, err));
        bool whole = true;
        for (uint32_t i = 0; i < stored->rank; i++)
            whole &= start[i] == 0 && shape[i] == stored->shape[i];
        tensor.shape = shape;
        tensor.whole_shape = whole ? NULL : stored->shape;
        tensor.start = whole ? NULL : start;
    }
    if (source->item->place)
        TRY(place_tensor(source->item, &tensor, err));
    return ckpt_dict_add_tensor(source->added, &tensor, err);
}

static ckpt_status allocate_added(struct source *source, ckpt_error *err)
{
    const ckpt_dict *stored = ckpt_reader_contents(source->reader);
    source->added = ckpt_dict_new();
    if (!source->added)
        return error_no_memory(err);
    for (uint64_t i = 0; i < ckpt_dict_count(stored); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(stored, i);
        if (is_replaced(source) || !ckpt_dict_find(source->item->dict, tensor->name))
            TRY(allocate_tensor(source, tensor, err));
    }
    return is_replaced(source) ? dict_copy_metadata(source->added, stored, err) : CKPT_OK;
}

static void close_reader(struct source *source)
{
    ckpt_reader_free(source->reader);
    source->reader = NULL;
}

static bool is_file_of(const struct file_record *file, const struct rank_name *stem)
{
    return text_starts_with(file->name, stem->text) && file->name[strlen(stem->text)] == '.';
}

/*
 * For an item without a map of its blocks, opens only rank 0's file and this rank's, if they name
 * every tensor. The commit has proved the tiling.
 */
static ckpt_status open_two_files(const struct load *load, struct source *source, ckpt_error *err)
{
    const struct manifest_entry *entry = source->entry;
    if (entry->files.count != load->group->ranks)
        return CKPT_OK;
    uint32_t rank = load->group->rank;
    struct file_record pair[] = {entry->files.at[0], entry->files.at[rank]};
    struct file_records files = {.at = pair, .count = rank ? 2 : 1};
    TRY(reader_open_partial(load->checkpoint->info.path, &files, NULL, &load->checkpoint->options,
                            &source->reader, err));
    if (manifest_check_shapes(entry, ckpt_reader_contents(source->reader), NULL) != CKPT_OK)
        close_reader(source);
    return CKPT_OK;
}

static ckpt_status open_needed(const struct load *load, struct source *source, ckpt_error *err)
{
    close_reader(source);
    return needed_files_open(load->checkpoint, source->entry,
                             is_replaced(source) ? NULL : source->item->dict, source->added,
                             &source->reader, err);
}

/* Gives no reader if it takes all the files. */
static ckpt_status open_some(const struct load *load, struct source *source, ckpt_error *err)
{
    const struct manifest_entry *entry = source->entry;
    struct rank_name first = group_rank_name(entry->name, 0);
    if (!is_partial(source) || !entry->shapes || entry->files.count == 1 ||
        !is_file_of(entry->files.at, &first))
        return CKPT_OK;
    return entry->blocks ? open_needed(load, source, err) : open_two_files(load, source, err);
}

/* If the files that are open cannot fill the targets, this closes them. */
static ckpt_status check_some(struct source *source, const ckpt_dict *targets, bool exact,
                              ckpt_error *err)
{
    ckpt_status status =
        source->reader ? reader_check(source->reader, targets, exact, err) : CKPT_OK;
    if (status != CKPT_OK)
        close_reader(source);
    return status == CKPT_NO_MEMORY ? status : CKPT_OK;
}

static bool adds_tensors(const struct source *source)
{
    return source->item->flags & CKPT_ITEM_GROW || source->item->choose || source->item->place;
}

static bool must_match_exactly(const struct source *source)
{
    return !(source->item->flags & CKPT_ITEM_GROW);
}

/* Gives a reader only if some of the files are enough. What is wrong is left for all to say. */
static ckpt_status try_some_files(const struct load *load, struct source *source, ckpt_error *err)
{
    TRY(open_some(load, source, err));
    if (!is_replaced(source))
        TRY(check_some(source, source->item->dict, must_match_exactly(source), err));
    if (!source->reader || !adds_tensors(source))
        return CKPT_OK;
    TRY(allocate_added(source, err));
    /* Only now is it known which blocks were chosen. */
    TRY(check_some(source, source->added, false, err));
    if (source->reader || !source->entry->blocks)
        return CKPT_OK;
    TRY(open_needed(load, source, err));
    if (!is_replaced(source))
        TRY(check_some(source, source->item->dict, must_match_exactly(source), err));
    return check_some(source, source->added, false, err);
}

static ckpt_status open_all_files(const struct load *load, struct source *source, ckpt_error *err)
{
    TRY(checkpoint_open_entry(load->checkpoint, source->entry, &source->reader, err));
    if (!is_replaced(source)) {
        ckpt_status status =
            reader_check(source->reader, source->item->dict, must_match_exactly(source), err);
        TRY(status == CKPT_NOT_FOUND ? error_reclassify(err, CKPT_MISMATCH) : status);
    }
    /* What was chosen by the word of a wrong map is chosen again. */
    if (source->added && source->entry->blocks) {
        ckpt_dict_free(source->added);
        source->added = NULL;
    }
    return adds_tensors(source) && !source->added ? allocate_added(source, err) : CKPT_OK;
}

static ckpt_status open_source(struct load *load, struct source *source, ckpt_error *err)
{
    TRY(find_entry(load, source, err));
    if (!source->entry)
        return CKPT_OK;
    TRY(try_some_files(load, source, err));
    if (!source->reader)
        TRY(open_all_files(load, source, err));
    return expect_source(load, source, err);
}

static ckpt_status open_sources(struct load *load, ckpt_error *err)
{
    TRY(checkpoint_condition(load->checkpoint, err));
    load->sources = mem_zeroed(load->state->item_count, sizeof(*load->sources));
    load->overlaps = mem_zeroed(load->state->item_count, sizeof(*load->overlaps));
    if (!load->sources || !load->overlaps)
        return error_no_memory(err);
    for (size_t i = 0; i < load->state->item_count; i++) {
        struct source *source = &load->sources[i];
        source->item = &load->state->items[i];
        TRY(open_source(load, source, err));
        if (source->reader && !is_replaced(source))
            load->overlaps[i] = (struct overlap_item){.name = source->item->name,
                                                      .reader = source->reader,
                                                      .targets = source->item->dict};
    }
    return overlaps_watch(load->overlaps, load->state->item_count, err);
}

static ckpt_status discard(void *context, uint64_t offset, void *buffer, uint64_t length,
                           ckpt_error *err)
{
    (void)context, (void)offset, (void)buffer, (void)length, (void)err;
    return CKPT_OK;
}

/* Reads and checks only what the item's tensors are going to be filled from. */
static ckpt_status verify_part(struct load *load, const struct source *source, ckpt_error *err)
{
    const ckpt_dict *targets = source->item->dict;
    ckpt_dict *discarding = ckpt_dict_new();
    ckpt_status status = discarding ? CKPT_OK : error_no_memory(err);
    for (uint64_t i = 0; status == CKPT_OK && i < ckpt_dict_count(targets); i++) {
        ckpt_tensor tensor = *ckpt_dict_at(targets, i);
        tensor.flags = CKPT_TENSOR_CONCURRENT;
        tensor.data = NULL;
        tensor.strides = NULL;
        tensor.sink = discard;
        tensor.device = NULL;
        status = dict_append(discarding, &tensor, err);
    }
    if (status == CKPT_OK)
        status = reader_read(source->reader, discarding, &load->io, err);
    ckpt_dict_free(discarding);
    return status;
}

/* Finds what damage it can while every target is still untouched. */
static ckpt_status read_ahead(struct load *load, struct source *source, ckpt_error *err)
{
    TRY(checkpoint_verify_plain(load->checkpoint, source->entry, &load->io, err));
    if (source->added)
        TRY(reader_read(source->reader, source->added, &load->io, err));
    else if (is_replaced(source))
        TRY(reader_load(source->reader, &source->added, &load->io, err));
    if (!needs_verifying_first(load, source))
        return CKPT_OK;
    return is_partial(source) ? verify_part(load, source, err)
                              : reader_verify(source->reader, &load->io, err);
}

static ckpt_status fill(struct load *load, const struct source *source, ckpt_error *err)
{
    const ckpt_dict *targets = load->overlaps[source - load->sources].targets;
    return reader_read(source->reader, targets, &load->io, err);
}

/* If this meets damage, the older checkpoint overwrites all that it wrote. */
static ckpt_status fill_required(struct load *load, struct source *source, ckpt_error *err)
{
    if (is_replaced(source) || is_optional_in_place(source))
        return CKPT_OK;
    return fill(load, source, err);
}

static ckpt_status fill_optional(struct load *load, struct source *source, ckpt_error *err)
{
    if (!is_optional_in_place(source))
        return CKPT_OK;
    load->touched_optional = true;
    return fill(load, source, err);
}

/* This comes last, so that no tensor is added from a checkpoint that turns out to be damaged. */
static ckpt_status grow(struct load *load, struct source *source, ckpt_error *err)
{
    (void)load;
    if (!(source->item->flags & CKPT_ITEM_GROW))
        return CKPT_OK;
    ckpt_dict *dict = source->item->dict;
    TRY(dict_keep_alive(dict, source->added, err));
    for (uint64_t i = 0; i < ckpt_dict_count(source->added); i++)
        TRY(dict_append(dict, ckpt_dict_at(source->added, i), err));
    TRY(dict_set_tree(dict, NULL, err));
    return dict_copy_metadata(dict, ckpt_reader_contents(source->reader), err);
}

static ckpt_status verify_attached(struct load *load, ckpt_error *err)
{
    const struct manifest *manifest = &load->checkpoint->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        if (!manifest->entries[i].is_item)
            expect_plain(load, &manifest->entries[i]);
    }
    for (size_t i = 0; i < manifest->entry_count; i++) {
        if (!manifest->entries[i].is_item)
            TRY(checkpoint_verify_plain(load->checkpoint, &manifest->entries[i], &load->io, err));
    }
    return CKPT_OK;
}

static ckpt_status each_stored(struct load *load, load_step step, ckpt_error *err)
{
    for (size_t i = 0; load->sources && i < load->state->item_count; i++) {
        if (load->sources[i].reader)
            TRY(step(load, &load->sources[i], err));
    }
    return CKPT_OK;
}

/* No rank begins a step until all have finished the one before. */
static ckpt_status load_sources(struct load *load, ckpt_error *err)
{
    static const load_step steps[] = {read_ahead, fill_required, fill_optional};
    ckpt_status status = open_sources(load, err);
    if (status == CKPT_OK && load->group->rank == 0)
        status = verify_attached(load, err);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        TRY(group_agree(load->group, status, err));
        status = each_stored(load, steps[i], err);
    }
    if (status == CKPT_OK)
        status = overlaps_check_filled(load->overlaps, load->state->item_count, err);
    TRY(group_agree(load->group, status, err));
    return group_agree(load->group, each_stored(load, grow, err), err);
}

ckpt_status load_checkpoint(struct group *group, const ckpt_checkpoint *checkpoint,
                            ckpt_state *state, bool *touched_optional, ckpt_error *err)
{
    struct load load = {.group = group,
                        .checkpoint = checkpoint,
                        .state = state,
                        .io = io_start(&checkpoint->options)};
    ckpt_status status = load_sources(&load, err);
    for (size_t i = 0; load.sources && i < state->item_count; i++) {
        struct source *source = &load.sources[i];
        state->items[i].loaded = status == CKPT_OK && source->reader;
        if (state->items[i].loaded && is_replaced(source))
            dict_swap(source->item->dict, source->added);
        ckpt_dict_free(source->added);
        ckpt_reader_free(source->reader);
    }
    if (load.overlaps)
        overlaps_clear(load.overlaps, state->item_count);
    mem_free(load.overlaps);
    mem_free(load.sources);
    *touched_optional = load.touched_optional;
    return status;
}
