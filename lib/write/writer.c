/* Writing a dict as new tensor files, or as the bytes of one. */
#include "write/writer.h"

#include <string.h>

#include "base/alloc.h"
#include "format/foreign/model_files.h"
#include "format/run/manifest.h"
#include "io/plain.h"
#include "tensor/dict.h"
#include "write/encode.h"
#include "write/layout.h"
#include "write/reuse.h"

const char *writer_suffix(const struct io *io)
{
    return io_compresses(io) ? COMPRESSED_SUFFIX : TENSOR_SUFFIX;
}

ckpt_status writer_add_alias(ckpt_dict *dict, const char *name, const char *stored_as,
                             ckpt_error *err)
{
    const ckpt_tensor *stored = ckpt_dict_find(dict, stored_as);
    ckpt_tensor alias = {.flags = TENSOR_IS_ALIAS,
                         .name = name,
                         .dtype = stored->dtype,
                         .rank = stored->rank,
                         .shape = stored->shape,
                         .bytes = stored->bytes,
                         .context = (char *)stored->name};
    return dict_append(dict, &alias, err);
}

ckpt_status writer_measure(const ckpt_dict *dict, const struct io *io, uint64_t *bytes,
                           ckpt_error *err)
{
    struct layout layout;
    TRY(layout_init(&layout, dict, &io->options, err));
    *bytes = layout.bytes;
    layout_clear(&layout);
    return CKPT_OK;
}

static ckpt_status index_add_shards(struct index *index, const struct layout *layout,
                                    const struct file_record *shards, const char *stem,
                                    const char *suffix, ckpt_error *err)
{
    for (size_t i = 0; i < layout->shard_count; i++) {
        struct path name;
        TRY(index_shard_name(&name, stem, suffix, i + 1, layout->shard_count, err));
        struct file_record shard = {
            .name = name.text, .crc = shards[i].crc, .tensors = layout->request.checksummed};
        TRY(file_records_add(&index->shards, &shard, err));
    }
    return CKPT_OK;
}

/* Aliases are left out: other readers would look for them among the shard's tensors. */
static ckpt_status index_add_tensors(struct index *index, const struct layout *layout,
                                     ckpt_error *err)
{
    index->entries = mem_zeroed(layout->count, sizeof *index->entries);
    if (!index->entries)
        return error_no_memory(err);
    for (size_t i = 0; i < layout->count; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(layout->dict, i);
        if (layout->stored_as[i] != i)
            continue;
        index->entries[index->entry_count++] = (struct index_entry){tensor->name, layout->shard[i]};
        index->total_parameters += tensor->bytes * 8 / ckpt_dtype_bits(tensor->dtype);
    }
    index->total_size = layout->bytes;
    return CKPT_OK;
}

static ckpt_status write_index(const struct layout *layout, const struct file_record *shards,
                               const char *stem, const char *path, const struct io *io,
                               struct file_record *record, ckpt_error *err)
{
    struct index index = {0};
    char *text = NULL;
    ckpt_status status = index_add_shards(&index, layout, shards, stem, writer_suffix(io), err);
    if (status == CKPT_OK)
        status = index_add_tensors(&index, layout, err);
    if (status == CKPT_OK)
        status = index_to_text(&index, &text, err);
    if (status == CKPT_OK)
        status = plain_write(path, text, strlen(text), io, record, err);
    mem_free(text);
    index_clear(&index);
    return status;
}

ckpt_status writer_write_index(const ckpt_dict *dict, const struct file_record *shards,
                               const char *stem, const char *path, const struct io *io,
                               struct file_record *record, ckpt_error *err)
{
    struct layout layout;
    TRY(layout_init(&layout, dict, &io->options, err));
    ckpt_status status = write_index(&layout, shards, stem, path, io, record, err);
    layout_clear(&layout);
    return status;
}

static ckpt_status write_shard(struct layout *layout, size_t shard, const struct old_item *old,
                               const char *path, struct io *io, struct file_record *record,
                               ckpt_error *err)
{
    const struct header_request *request = layout_request(layout, shard);
    enum share_outcome outcome = SHARE_DIFFERS;
    if (old && shard < old->files->count && old->files->at[shard].tensors && !io_compresses(io))
        TRY(reuse_file((struct old_file){old->folder, &old->files->at[shard]}, request, path, io,
                       record, &outcome, err));
    return outcome == SHARE_DONE ? CKPT_OK : encode_file(request, path, io, record, err);
}

/* `old` is optional. */
static ckpt_status write_files(struct layout *layout, const struct old_item *old,
                               const char *folder, const char *stem, struct io *io,
                               struct file_records *written, ckpt_error *err)
{
    const char *suffix = writer_suffix(io);
    size_t first = written->count;
    struct path name;
    struct path path;
    for (size_t i = 0; i < layout->shard_count; i++) {
        struct file_record record = {.name = name.text};
        if (layout->shard_count == 1)
            TRY(path_format(&name, err, "%s%s", stem, suffix));
        else
            TRY(index_shard_name(&name, stem, suffix, i + 1, layout->shard_count, err));
        TRY(path_join(&path, folder, name.text, err));
        TRY(write_shard(layout, i, old, path.text, io, &record, err));
        TRY(file_records_add(written, &record, err));
    }
    if (layout->shard_count == 1)
        return CKPT_OK;

    struct file_record index = {.name = name.text};
    TRY(path_format(&name, err, "%s%s" INDEX_SUFFIX, stem, suffix));
    TRY(path_join(&path, folder, name.text, err));
    TRY(write_index(layout, written->at + first, stem, path.text, io, &index, err));
    return file_records_add(written, &index, err);
}

ckpt_status writer_write(const ckpt_dict *dict, const char *folder, const char *stem, struct io *io,
                         struct file_records *written, ckpt_error *err)
{
    struct layout layout;
    TRY(layout_init(&layout, dict, &io->options, err));
    ckpt_status status = write_files(&layout, NULL, folder, stem, io, written, err);
    layout_clear(&layout);
    return status;
}

ckpt_status writer_write_changes(const ckpt_dict *dict, struct old_item old, const char *folder,
                                 const char *stem, struct io *io, struct file_records *written,
                                 ckpt_error *err)
{
    /* peft reads no shards, and an index cannot hold every name. */
    bool may_shard = !model_file_is_adapters(stem) && manifest_can_name_all(dict);
    struct layout layout;
    TRY((may_shard ? layout_init_frozen : layout_init)(&layout, dict, &io->options, err));
    ckpt_status status = write_files(&layout, &old, folder, stem, io, written, err);
    layout_clear(&layout);
    return status;
}

ckpt_status writer_measure_rank(const ckpt_dict *dict, uint32_t rank, const struct io *io,
                                uint64_t *bytes, ckpt_error *err)
{
    struct layout layout;
    TRY(layout_init_rank(&layout, dict, rank, &io->options, err));
    *bytes = layout.bytes;
    layout_clear(&layout);
    return CKPT_OK;
}

ckpt_status writer_write_rank(const ckpt_dict *dict, uint32_t rank, const char *folder,
                              const char *stem, struct io *io, struct file_records *written,
                              ckpt_error *err)
{
    struct path ranked;
    struct layout layout;
    TRY(path_format(&ranked, err, "%s" RANK_FORMAT, stem, rank));
    TRY(layout_init_rank(&layout, dict, rank, &io->options, err));
    ckpt_status status = write_files(&layout, NULL, folder, ranked.text, io, written, err);
    layout_clear(&layout);
    return status;
}

ckpt_status ckpt_dict_serialize(const ckpt_dict *dict, const ckpt_options *options, void *buffer,
                                uint64_t capacity, uint64_t *length, ckpt_error *err)
{
    REQUIRE(length);
    *length = 0;
    REQUIRE(dict);
    ckpt_options resolved;
    TRY(io_resolve(&resolved, options, err));
    if (resolved.flags & CKPT_COMPRESS)
        return error_set(err, CKPT_INVALID,
                         "a dict cannot be serialized with CKPT_COMPRESS, since its length must be "
                         "known beforehand; save it to a " COMPRESSED_SUFFIX " file");
    resolved.max_shard_size = 0;

    struct layout layout;
    TRY(layout_init(&layout, dict, &resolved, err));
    struct io io = io_start(&resolved);
    io_expect(&io, layout.bytes);
    ckpt_status status =
        encode_memory(layout_request(&layout, 0), &io, buffer, capacity, length, err);
    layout_clear(&layout);
    return status;
}
