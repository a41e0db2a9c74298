/* The tensor files that go along with the main model, such as other adapters and a VAE. */
#include "export/companions.h"

#include <string.h>

#include "base/alloc.h"
#include "export/placeholders.h"
#include "export/weights.h"
#include "format/foreign/model_files.h"
#include "format/safetensors/index.h"
#include "io/plain.h"

struct opening {
    struct companions *companions;
    struct side_files *side;
    struct io *io;
    struct strings taken;
};

const struct companion *companions_find(const struct companions *companions, const char *stem)
{
    for (size_t i = 0; i < companions->count; i++)
        if (strcmp(companions->at[i].stem, stem) == 0)
            return &companions->at[i];
    return NULL;
}

/* An attached file has one checksum for all of it. That is checked after the file was opened. */
static ckpt_status take(struct opening *opening, const char *name, ckpt_error *err)
{
    const struct side_files *side = opening->side;
    const char *stored = side_files_stored_name(side, name);
    const struct manifest_entry *entry =
        side->recorded ? manifest_find(&side->origin->checkpoint->manifest, stored, false) : NULL;
    if (entry) {
        io_expect(opening->io, entry->files.at[0].size);
        TRY(checkpoint_verify_plain(side->origin->checkpoint, entry, opening->io, err));
    }
    return strings_add(&opening->taken, name, err);
}

static ckpt_status take_shards(struct opening *opening, const struct companion *companion,
                               ckpt_error *err)
{
    struct file_records shards = {0};
    int folder = (int)(path_name(companion->name) - companion->name);
    ckpt_status status = reader_records(companion->reader, &shards, err);
    for (size_t i = 0; status == CKPT_OK && i < shards.count; i++) {
        struct path name;
        status = path_format(&name, err, "%.*s%s", folder, companion->name, shards.at[i].name);
        if (status == CKPT_OK)
            status = take(opening, name.text, err);
    }
    file_records_clear(&shards);
    return status;
}

static bool is_model(const char *stem)
{
    return model_file_is_librarys(stem) || strcmp(path_name(stem), MODEL_STEM) == 0;
}

/* A stray file that does not open is left behind by name, and an attached one is copied. */
static ckpt_status open_file(struct opening *opening, struct companion *companion, ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, opening->side->folder,
                  side_files_stored_name(opening->side, companion->name), err));
    ckpt_status status = reader_open_own(path.text, &opening->io->options, &companion->reader, err);
    bool is_unreadable = status == CKPT_WRONG_FORMAT || status == CKPT_DAMAGED ||
                         status == CKPT_NOT_FOUND || status == CKPT_LIMIT;
    if (is_unreadable && !is_model(companion->stem))
        return CKPT_OK;
    if (status == CKPT_NOT_FOUND && opening->side->recorded)
        return error_reclassify(err, CKPT_DAMAGED);
    TRY(status);
    return companion->sharded ? take_shards(opening, companion, err) : CKPT_OK;
}

static ckpt_status open_reader(struct opening *opening, struct companion *companion,
                               ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = opening->side->origin->checkpoint;
    if (opening->side->recorded && model_file_is_librarys(companion->stem))
        companion->item = manifest_find(&checkpoint->manifest, companion->stem, true);
    TRY(companion->item
            ? ckpt_checkpoint_open_item(checkpoint, companion->stem, &companion->reader, err)
            : open_file(opening, companion, err));
    return companion->reader ? take(opening, companion->name, err) : CKPT_OK;
}

static void companion_clear(struct companion *companion)
{
    ckpt_reader_free(companion->reader);
    mem_free(companion->name);
    mem_free(companion->stem);
}

static ckpt_status add(struct opening *opening, const char *name, const struct tensor_name *parsed,
                       ckpt_error *err)
{
    struct companions *all = opening->companions;
    TRY(MEM_RESERVE(all->at, all->capacity, all->count + 1, err));
    struct companion companion = {.name = mem_string(name),
                                  .stem = mem_string(parsed->stem.text),
                                  .sharded = parsed->form == TENSOR_NAME_INDEX,
                                  .compressed = parsed->compressed};
    ckpt_status status = companion.name && companion.stem ? open_reader(opening, &companion, err)
                                                          : error_no_memory(err);
    if (status == CKPT_OK && companion.reader)
        all->at[all->count++] = companion;
    else
        companion_clear(&companion);
    return status;
}

static ckpt_status add_each(struct opening *opening, bool indexes, bool compressed, ckpt_error *err)
{
    const struct file_records *files = &opening->side->files;
    for (size_t i = 0; i < files->count; i++) {
        struct tensor_name parsed;
        const char *name = files->at[i].name;
        if (!model_file_parse(name, &parsed) || parsed.compressed != compressed ||
            parsed.form != (indexes ? TENSOR_NAME_INDEX : TENSOR_NAME_WHOLE) ||
            strings_contain(&opening->taken, name) ||
            companions_find(opening->companions, parsed.stem.text))
            continue;
        TRY(add(opening, name, &parsed, err));
    }
    return CKPT_OK;
}

/* What remains is another form of a model that is taken, or a shard that no index names. */
static ckpt_status remove_taken(const struct opening *opening, ckpt_error *err)
{
    struct side_files *side = opening->side;
    for (size_t i = side->files.count; i-- > 0;) {
        struct tensor_name parsed;
        const char *name = side->files.at[i].name;
        if (!strings_contain(&opening->taken, name)) {
            if (!model_file_parse(name, &parsed) ||
                (side->recorded && !companions_find(opening->companions, parsed.stem.text)))
                continue;
            TRY(strings_add(&side->left, name, err));
        }
        side_files_leave_out(side, i);
    }
    strings_sort(&side->left);
    return CKPT_OK;
}

/* In the order in which a reader prefers the forms of one model. */
static ckpt_status open_all(struct opening *opening, ckpt_error *err)
{
    TRY(add_each(opening, false, false, err));
    TRY(add_each(opening, true, false, err));
    TRY(add_each(opening, false, true, err));
    TRY(add_each(opening, true, true, err));
    return remove_taken(opening, err);
}

ckpt_status companions_open(struct companions *companions, struct side_files *side, struct io *io,
                            ckpt_error *err)
{
    struct opening opening = {companions, side, io, {0}};
    ckpt_status status = open_all(&opening, err);
    strings_clear(&opening.taken);
    return status;
}

/* The parts of a pipeline can be in shards, and the small modules beside a model cannot. */
ckpt_status companion_write(const struct companion *companion, const struct average *average,
                            const struct side_files *side, struct filling *to, ckpt_error *err)
{
    bool is_data = !is_model(companion->stem);
    struct weights weights = {.stem = companion->stem,
                              .tensors = average ? average->tensors : NULL,
                              .source = companion->reader,
                              .item = average ? NULL : companion->item,
                              .one_file = !companion->sharded && !companion->item &&
                                          (side->stem.text[0] || is_data),
                              .flags = companion->compressed && is_data ? CKPT_COMPRESS : 0};
    const ckpt_reader *own = companion->reader;
    if (!companion->item)
        weights.ties =
            average ? (struct ties){average->readers, average->count} : (struct ties){&own, 1};
    if (is_model(companion->stem))
        TRY(placeholders_check(own, to, err));
    if (average)
        return weights_write(&weights, to, err);
    TRY(reader_stream(companion->reader, &weights.tensors, err));
    ckpt_status status = weights_write(&weights, to, err);
    ckpt_dict_free(weights.tensors);
    return status;
}

void companions_clear(struct companions *companions)
{
    for (size_t i = 0; i < companions->count; i++)
        companion_clear(&companions->at[i]);
    mem_free(companions->at);
    *companions = (struct companions){0};
}
