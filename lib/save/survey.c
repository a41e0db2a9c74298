/*
 * Checking the files of a new item one at a time, and recording where its blocks lie. A tensor's
 * blocks are a chain, which it shares with all that have been cut alike so far. A model has few
 * different shapes, so memory grows with the ranks plus the tensors, and not with their product.
 */
#include "save/survey.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/path.h"
#include "format/run/placement.h"
#include "io/watch.h"
#include "read/catalog.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/tiling.h"

/* The most text of placements in a manifest, which every scan of the run parses. */
enum { BYTES_FOR_ANY_ITEM = 64 << 10, BYTES_FOR_EACH_FILE_OR_TENSOR = 256 };

struct link {
    struct link *earlier;
    uint32_t file;
    bool checked;     /* no two blocks of the chain that ends here overlap */
    size_t recorded;  /* one more than the position of that chain in "blocks"; or 0 */
    uint64_t place[]; /* the start, and then the shape */
};

struct surveyed {
    struct link *last;
    size_t first_file;
    uint64_t covered; /* bytes */
};

/* A block of the present file, and the tensor whose chain it is to end. */
struct arrival {
    const ckpt_tensor *block;
    struct link *earlier;
    size_t tensor;
};

/* One call of survey_files. */
struct pass {
    struct survey *survey;
    const char *folder;
    const struct file_records *files;
    struct arrival *arrivals;
    size_t arrival_count, arrival_capacity;
};

static int by_chain_and_block(const void *left, const void *right)
{
    const struct arrival *a = left, *b = right;
    if (a->earlier != b->earlier)
        return (uintptr_t)a->earlier < (uintptr_t)b->earlier ? -1 : 1;
    if (a->block->dtype != b->block->dtype)
        return a->block->dtype < b->block->dtype ? -1 : 1;
    struct box ours = box_of(a->block), theirs = box_of(b->block);
    if (ours.rank != theirs.rank)
        return ours.rank < theirs.rank ? -1 : 1;
    for (uint32_t d = 0; d < ours.rank; d++) {
        if (ours.start[d] != theirs.start[d])
            return ours.start[d] < theirs.start[d] ? -1 : 1;
        if (ours.shape[d] != theirs.shape[d])
            return ours.shape[d] < theirs.shape[d] ? -1 : 1;
    }
    return 0;
}

/* NULL without memory. */
static struct link *new_link(struct survey *survey, const struct arrival *arrival, size_t file)
{
    struct box box = box_of(arrival->block);
    struct link *link =
        arena_zeroed(&survey->links, 1, sizeof *link + sizeof *link->place * 2 * box.rank);
    if (!link)
        return NULL;
    link->earlier = arrival->earlier;
    link->file = (uint32_t)file;
    for (uint32_t d = 0; d < box.rank; d++) {
        link->place[d] = box.start[d];
        link->place[box.rank + d] = box.shape[d];
    }
    return link;
}

static ckpt_status extend_chains(struct pass *pass, size_t file, ckpt_error *err)
{
    struct arrival *arrivals = pass->arrivals;
    if (pass->arrival_count > 1)
        qsort(arrivals, pass->arrival_count, sizeof *arrivals, by_chain_and_block);
    struct link *link = NULL;
    for (size_t i = 0; i < pass->arrival_count; i++) {
        if (i == 0 || by_chain_and_block(&arrivals[i - 1], &arrivals[i]))
            link = new_link(pass->survey, &arrivals[i], file);
        if (!link)
            return error_no_memory(err);
        pass->survey->tensors[arrivals[i].tensor].last = link;
    }
    return CKPT_OK;
}

static ckpt_status find_or_add(struct pass *pass, const ckpt_tensor *tensor, size_t file,
                               const char *path, size_t *index, ckpt_error *err)
{
    struct survey *survey = pass->survey;
    *index = dict_index(survey->contents, tensor->name);
    if (*index == DICT_ABSENT) {
        ckpt_tensor whole = tensor_whole(tensor);
        *index = ckpt_dict_count(survey->contents);
        TRY(MEM_RESERVE(survey->tensors, survey->capacity, *index + 1, err));
        survey->tensors[*index] = (struct surveyed){.first_file = file};
        return dict_append(survey->contents, &whole, err);
    }
    const ckpt_tensor *theirs = ckpt_dict_at(survey->contents, *index);
    if (catalog_check_joinable(theirs, "", tensor, "", NULL) == CKPT_OK)
        return CKPT_OK;
    struct path first;
    TRY(path_join(&first, pass->folder, pass->files->at[survey->tensors[*index].first_file].name,
                  err));
    return catalog_check_joinable(theirs, first.text, tensor, path, err);
}

static ckpt_status add_header(struct pass *pass, const struct stored_file *stored, size_t file,
                              ckpt_error *err)
{
    const struct header *header = &stored->header;
    size_t count = ckpt_dict_count(header->dict);
    TRY(MEM_RESERVE(pass->arrivals, pass->arrival_capacity, count, err));
    pass->arrival_count = 0;
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *block = catalog_block_or_tensor(header, i);
        size_t index;
        TRY(find_or_add(pass, block, file, stored->path, &index, err));
        struct surveyed *tensor = &pass->survey->tensors[index];
        tensor->covered += block->bytes;
        if (block->bytes)
            pass->arrivals[pass->arrival_count++] = (struct arrival){block, tensor->last, index};
    }
    return extend_chains(pass, file, err);
}

static ckpt_status add_file(struct pass *pass, size_t file, ckpt_error *err)
{
    struct stored_file stored = {0};
    ckpt_status status = reader_open_header(&stored, pass->folder, &pass->files->at[file], err);
    if (status == CKPT_OK)
        status = add_header(pass, &stored, file, err);
    stored_close(&stored);
    return status;
}

/* Lists a chain by rising file, and gives its length. There is room for a block from each file. */
static size_t list_chain(const struct link *last, const ckpt_tensor *whole,
                         struct placed_block *blocks)
{
    size_t count = 0;
    for (const struct link *link = last; link; link = link->earlier)
        count++;
    struct box box = box_of(whole);
    for (size_t i = count; last; last = last->earlier) {
        box.start = last->place;
        box.shape = last->place + box.rank;
        blocks[--i] = (struct placed_block){last->file, box};
    }
    return count;
}

static const char *file_of(const struct pass *pass, const struct placed_block *block,
                           const struct box *box)
{
    while (&block->box != box)
        block++;
    return pass->files->at[block->file].name;
}

static ckpt_status check_tensors(const struct pass *pass, struct placed_block *blocks,
                                 struct tiling_entry *entries, ckpt_error *err)
{
    struct path path;
    TRY(pass->files->count == 1 ? path_join(&path, pass->folder, pass->files->at->name, err)
                                : path_set(&path, pass->folder, err));
    for (size_t t = 0; t < ckpt_dict_count(pass->survey->contents); t++) {
        const ckpt_tensor *whole = ckpt_dict_at(pass->survey->contents, t);
        const struct surveyed *tensor = &pass->survey->tensors[t];
        if (tensor->last && !tensor->last->checked) {
            size_t count = list_chain(tensor->last, whole, blocks);
            for (size_t i = 0; i < count; i++)
                entries[i].box = &blocks[i].box;
            if (tiling_find_overlap(entries, count))
                return catalog_refuse_overlap(path.text, whole,
                                              file_of(pass, blocks, entries[0].box),
                                              file_of(pass, blocks, entries[1].box), err);
            tensor->last->checked = true;
        }
        if (tensor->covered != whole->bytes)
            return catalog_refuse_gap(path.text, whole, tensor->covered, err);
    }
    return CKPT_OK;
}

static ckpt_status check_tiling(const struct pass *pass, ckpt_error *err)
{
    struct placed_block *blocks = mem_zeroed(pass->files->count, sizeof *blocks);
    struct tiling_entry *entries = mem_zeroed(pass->files->count, sizeof *entries);
    ckpt_status status =
        blocks && entries ? check_tensors(pass, blocks, entries, err) : error_no_memory(err);
    mem_free(entries);
    mem_free(blocks);
    return status;
}

ckpt_status survey_files(struct survey *survey, const char *folder,
                         const struct file_records *files, ckpt_error *err)
{
    struct pass pass = {.survey = survey, .folder = folder, .files = files};
    survey->contents = ckpt_dict_new();
    ckpt_status status = survey->contents ? CKPT_OK : error_no_memory(err);
    /* Asking the thread's watches lets a pulse tell the other ranks why they wait. */
    for (size_t file = 0; status == CKPT_OK && file < files->count; file++)
        status = watch_is_cancelled()
                     ? error_set(err, CKPT_CANCELLED, "cancelled by the progress callback")
                     : add_file(&pass, file, err);
    mem_free(pass.arrivals);
    return status == CKPT_OK ? check_tiling(&pass, err) : status;
}

/* Adds the tensor's entry to `list`, and the length of any new text to `bytes`. */
static ckpt_status record_tensor(struct survey *survey, const char *name,
                                 struct placed_block *blocks, json_t *list, size_t *bytes,
                                 ckpt_error *err)
{
    size_t index = dict_index(survey->contents, name);
    const ckpt_tensor *whole = ckpt_dict_at(survey->contents, index);
    struct link *last = survey->tensors[index].last;
    json_t *value;
    if (last->recorded) {
        value = json_integer((json_int_t)last->recorded - 1);
    } else {
        char *text;
        TRY(placement_to_text(whole->dtype, blocks, list_chain(last, whole, blocks), &text, err));
        value = json_string(text);
        *bytes += strlen(text);
        mem_free(text);
        last->recorded = json_array_size(list) + 1;
    }
    return json_array_append_new(list, value) == 0 ? CKPT_OK : error_no_memory(err);
}

ckpt_status survey_record(struct survey *survey, struct manifest_entry *entry, ckpt_error *err)
{
    json_t *shapes = entry->shapes;
    if (!shapes || entry->files.count == 1)
        return CKPT_OK;
    size_t bytes = 0,
           most = BYTES_FOR_ANY_ITEM +
                  BYTES_FOR_EACH_FILE_OR_TENSOR * (entry->files.count + json_object_size(shapes));
    struct placed_block *blocks = mem_zeroed(entry->files.count, sizeof *blocks);
    json_t *list = json_array();
    ckpt_status status = blocks && list ? CKPT_OK : error_no_memory(err);
    for (void *at = json_object_iter(shapes); at && status == CKPT_OK && bytes <= most;
         at = json_object_iter_next(shapes, at))
        status = record_tensor(survey, json_object_iter_key(at), blocks, list, &bytes, err);
    if (status == CKPT_OK && bytes <= most)
        entry->blocks = json_incref(list);
    json_decref(list);
    mem_free(blocks);
    return status;
}

void survey_clear(struct survey *survey)
{
    ckpt_dict_free(survey->contents);
    mem_free(survey->tensors);
    arena_clear(&survey->links);
    *survey = (struct survey){0};
}
