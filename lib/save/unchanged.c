/* Noticing that saves no longer see the weights that are being trained. */
#include "save/unchanged.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/checked.h"
#include "read/formats/formats.h"
#include "tensor/dict.h"

struct comparison {
    const char *new_folder, *old_folder;
    bool has_weights; /* some of what was compared is equal */
    bool trained;
};

/* Counters and generators move on by themselves, whether or not anything is trained. */
static bool may_be_trained(const ckpt_tensor *tensor, uint32_t role)
{
    const char *dtype = ckpt_dtype_name(tensor->dtype);
    bool is_float = !strchr("IU", *dtype) && tensor->dtype != CKPT_BOOL;
    if (tensor->bytes == 0)
        return false;
    return role == CKPT_ITEM_WEIGHTS ? is_float || tensor->rank > 0 : is_float && tensor->rank > 0;
}

static uint32_t crc_at(const struct header *header, size_t index)
{
    return header->extents[header->extents[index].stored_as].crc;
}

/* By the tensors' own checksums, since that of a header also covers its metadata. */
static void compare_headers(struct comparison *comparison, const struct header *new,
                            const struct header *old, uint32_t role)
{
    for (size_t i = 0; i < ckpt_dict_count(new->dict); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(new->dict, i);
        if (!may_be_trained(tensor, role))
            continue;
        size_t twin = dict_index(old->dict, tensor->name);
        if (twin == DICT_ABSENT || crc_at(new, i) != crc_at(old, twin))
            comparison->trained = true;
        else
            comparison->has_weights = true;
    }
}

static ckpt_status open_in(struct stored_file *file, struct path *path, const char *folder,
                           const char *name)
{
    TRY(path_join(path, folder, name, NULL));
    return stored_open(file, path->text, CKPT_IO_BUFFERED, NULL, NULL);
}

static ckpt_status compare_tensor_files(struct comparison *comparison, const char *name,
                                        uint32_t role)
{
    struct path new_path, old_path;
    struct chunk_cache cache = {.slots = {NULL}};
    struct stored_file new = {.cache = &cache}, old = {.cache = &cache};
    ckpt_status status = open_in(&new, &new_path, comparison->new_folder, name);
    if (status == CKPT_OK)
        status = open_in(&old, &old_path, comparison->old_folder, name);
    if (status == CKPT_OK)
        compare_headers(comparison, &new.header, &old.header, role);
    stored_close(&new);
    stored_close(&old);
    chunk_cache_clear(&cache);
    return status;
}

/* An optimizer's moments change even while the weights are stale, and so do logs and configs. */
static bool holds_no_parameters(const struct manifest_entry *entry)
{
    static const char *const words[] = {"opt", "adam", "sgd", "moment"};
    static const char *const texts[] = {".json", ".jsonl", ".yaml", ".yml", ".toml",
                                        ".txt",  ".log",   ".csv",  ".md"};
    if (!entry->is_item) {
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            if (text_ends_with(entry->name, texts[i]))
                return true;
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strstr(entry->name, words[i]))
            return true;
    return false;
}

static bool is_weights(const struct manifest_entry *entry)
{
    return entry->is_item && entry->role == CKPT_ITEM_WEIGHTS;
}

/* Given the `old` entry (optional), it need not open the files that have the same checksum. */
static ckpt_status compare_entry(struct comparison *comparison, const struct manifest_entry *entry,
                                 uint32_t role, const struct manifest_entry *old)
{
    for (size_t i = 0; !comparison->trained && i < entry->files.count; i++) {
        const struct file_record *file = &entry->files.at[i];
        if (old && i < old->files.count && file->crc == old->files.at[i].crc)
            continue;
        if (!entry->is_item)
            comparison->trained = true;
        else if (file->tensors)
            TRY(compare_tensor_files(comparison, file->name, role));
    }
    return CKPT_OK;
}

static ckpt_status compare_others(struct comparison *comparison, const struct manifest *new)
{
    struct manifest old;
    ckpt_status status = checkpoint_read_manifest(comparison->old_folder, &old, NULL);
    for (size_t i = 0; status == CKPT_OK && i < new->entry_count; i++) {
        const struct manifest_entry *entry = &new->entries[i];
        if (!is_weights(entry) && !holds_no_parameters(entry))
            status = compare_entry(comparison, entry, entry->role,
                                   manifest_find(&old, entry->name, entry->is_item));
    }
    manifest_clear(&old);
    return status;
}

/* Where no item has the role, one with an equal array of floats is taken for the weights. */
static ckpt_status compare_as_weights(struct comparison *comparison,
                                      const struct manifest_entry *entry)
{
    struct comparison own = *comparison;
    own.has_weights = false;
    TRY(compare_entry(&own, entry, CKPT_ITEM_TRAINING, NULL));
    comparison->trained = own.trained;
    return own.has_weights ? compare_entry(comparison, entry, CKPT_ITEM_WEIGHTS, NULL) : CKPT_OK;
}

/* The weights go first, so that an ordinary save stops after one pair of headers. */
static bool is_unchanged(const struct stage *stage, const char *old_folder)
{
    const struct manifest *new = &stage->manifest;
    struct comparison comparison = {.new_folder = stage->work.path, .old_folder = old_folder};
    bool has_role = false;
    for (size_t i = 0; i < new->entry_count; i++)
        has_role |= is_weights(&new->entries[i]);
    for (size_t i = 0; i < new->entry_count; i++) {
        const struct manifest_entry *entry = &new->entries[i];
        ckpt_status status = CKPT_OK;
        if (is_weights(entry))
            status = compare_entry(&comparison, entry, entry->role, NULL);
        else if (!has_role && entry->is_item && !holds_no_parameters(entry))
            status = compare_as_weights(&comparison, entry);
        if (status != CKPT_OK)
            return false;
    }
    return comparison.has_weights && !comparison.trained &&
           compare_others(&comparison, new) == CKPT_OK && !comparison.trained;
}

void unchanged_warn(ckpt_run *run, const struct stage *stage, const struct io *io)
{
    int64_t last_step = run->last_step;
    if (!io->options.log || run->warned_of_unchanged || last_step < 0 ||
        last_step == stage->manifest.step)
        return;
    struct path last;
    if (path_format(&last, NULL, "%s/" CHECKPOINT_PREFIX "%" PRId64, run->path, last_step) !=
            CKPT_OK ||
        !is_unchanged(stage, last.text) || atomic_exchange(&run->warned_of_unchanged, true))
        return;
    io_log(io, CKPT_LOG_WARNING,
           "the weights of step %" PRId64 " are the same as those in %s; that is right if no "
           "update came between them, but if training makes new arrays, as in JAX, put them in "
           "the state before each save",
           stage->manifest.step, last.text);
}
