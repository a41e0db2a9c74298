/* Reading a file of torch, NumPy or Paddle, through the arrays that its parser has found. */
#include "format/imported/imported.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "read/formats/formats.h"

struct imported_file {
    struct imported parsed;
    struct array_cache cache;
    const char *passed_over; /* only if no item was asked for */
};

static ckpt_status read_input(void *file, void *buffer, size_t length, uint64_t offset,
                              ckpt_error *err)
{
    return stored_read(file, buffer, length, offset, err);
}

static struct input input_of(struct stored_file *file)
{
    return (struct input){.memory = file->memory,
                          .read = read_input,
                          .context = file,
                          .size = file->size,
                          .slow = stored_is_object(file)};
}

static void log_choices(const struct stored_file *file, const ckpt_options *resolved)
{
    struct io io = io_start(resolved);
    struct imported *parsed = &file->imported->parsed;
    if (parsed->entry)
        io_log(&io, CKPT_LOG_INFO, "%s: reading the entry \"%s\" (found: %s)", file->path,
               parsed->entry, sample_finish(&parsed->keys));
    if (parsed->arrays.left_out.count)
        io_log(&io, CKPT_LOG_WARNING, "%s: left out what is not a tensor of numbers: %s",
               file->path, sample_finish(&parsed->arrays.left_out));
}

static ckpt_status open_imported(struct stored_file *file, const struct stored_opening *opening,
                                 ckpt_error *err)
{
    if (!(file->imported = mem_zeroed(1, sizeof *file->imported)))
        return error_no_memory(err);
    struct imported *parsed = &file->imported->parsed;
    parsed->input = input_of(file);
    parsed->path = file->path;
    parsed->item = opening->import->item;
    TRY(stored_name_failure(file, imported_parse(parsed, opening->detected, &file->header, err),
                            err));
    file->plain_end = file->size + 1;
    file->data_bytes = parsed->arrays.bytes;
    if (!parsed->item && parsed->passed_over.count)
        file->imported->passed_over = sample_finish(&parsed->passed_over);
    log_choices(file, opening->import->resolved);
    return CKPT_OK;
}

/* The position of the last stored tensor that starts at or before `offset`. */
static size_t find_position(const struct header *header, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = header->stored; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(header->extents[middle].offset <= offset ? &low : &high) = middle;
    }
    return low;
}

static const struct array *array_at(const struct stored_file *file, size_t position)
{
    return &file->imported->parsed.arrays.at[position];
}

static ckpt_status name_damage(const struct stored_file *file, const ckpt_tensor *tensor,
                               ckpt_status status, ckpt_error *err)
{
    if (status != CKPT_DAMAGED)
        return status;
    return error_prepend(err, status, "%s: tensor \"%s\": ", file->path, tensor->name);
}

static ckpt_status decode_array(struct stored_file *file, void *buffer, size_t length,
                                uint64_t offset, ckpt_error *err)
{
    size_t position = find_position(&file->header, offset);
    const struct array *array = array_at(file, position);
    ckpt_status status = array_read(array, &file->imported->cache, buffer, length,
                                    offset - file->header.extents[position].offset, err);
    return name_damage(file, &array->tensor, status, err);
}

static unsigned describe_array(const struct stored_file *file, size_t position)
{
    const struct array *array = array_at(file, position);
    return (array_has_own_crc(array) ? 0 : STORED_SHARES_CRC) |
           (array_prefers_one_read(array) ? STORED_PREFERS_ONE_READ : 0) |
           (array_is_sequential(array) ? STORED_SEQUENTIAL : 0);
}

static ckpt_status check_storage(const struct stored_file *file, const ckpt_tensor *tensor,
                                 ckpt_error *err)
{
    size_t position = (size_t)(tensor - ckpt_dict_at(file->header.dict, 0));
    return name_damage(file, tensor, storage_check(array_at(file, position)->storage, err), err);
}

static ckpt_status check_other_members(const struct stored_file *file, struct io *io,
                                       ckpt_error *err)
{
    const struct zip *zip = &file->imported->parsed.zip;
    for (size_t i = 0; i < zip->count; i++) {
        const struct zip_member *member = &zip->members[i];
        if (member->storage && member->storage->users)
            continue;
        io_expect(io, member->stored_size);
        TRY(stored_name_failure(file, zip_check(zip, member, err), err));
        TRY(io_advance(io, member->stored_size, err));
    }
    return CKPT_OK;
}

static void close_imported(struct stored_file *file)
{
    if (!file->imported)
        return;
    array_cache_clear(&file->imported->cache);
    imported_clear(&file->imported->parsed);
    mem_free(file->imported);
}

const struct stored_format imported_format = {
    .id = CKPT_FORMAT_UNKNOWN,
    .open = open_imported,
    .decode = decode_array,
    .describe = describe_array,
    .check_shared = check_storage,
    .check_rest = check_other_members,
    .close = close_imported,
};

const char *imported_passed_over(const struct stored_file *file)
{
    return file->imported ? file->imported->passed_over : NULL;
}

bool imported_is_partial(const struct stored_file *file)
{
    return file->imported &&
           (file->imported->parsed.entry || file->imported->parsed.arrays.left_out.count);
}

static ckpt_status verify_archive(struct stored_file *file, const struct input *input,
                                  struct zip *zip, struct io *io, ckpt_error *err)
{
    char magic[sizeof ZIP_MAGIC] = "";
    uint64_t rest = file->size;
    TRY(stored_read(file, magic, min_u64(file->size, strlen(ZIP_MAGIC)), 0, err));
    ckpt_status status = strcmp(magic, ZIP_MAGIC) == 0 ? zip_parse(input, zip, err) : CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < zip->count; i++) {
        uint64_t bytes = min_u64(rest, zip->members[i].stored_size);
        TRY(io_advance(io, bytes, err));
        rest -= bytes;
        status = zip_check(zip, &zip->members[i], err);
    }
    /* What cannot be checked here may well be sound. */
    if (status != CKPT_WRONG_FORMAT && status != CKPT_LIMIT)
        TRY(stored_name_failure(file, status, err));
    return io_advance(io, rest, err);
}

ckpt_status imported_verify_archive(const char *path, struct io *io, ckpt_error *err)
{
    struct stored_file file = {.path = path};
    struct zip zip = {0};
    TRY(os_open(&file.disk, path, err));
    file.size = file.disk.size;
    struct input input = input_of(&file);
    ckpt_status status = verify_archive(&file, &input, &zip, io, err);
    zip_clear(&zip);
    stored_close(&file);
    return status;
}
