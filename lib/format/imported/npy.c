/* NumPy's .npy files, whose header is a Python literal, and .npz archives of them. */
#include "format/imported/npy.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/little_endian.h"
#include "tensor/nodes.h"

#define NPY_MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = sizeof NPY_MAGIC - 1, LONGEST_PREAMBLE = MAGIC_BYTES + 2 + 4 };

/* "f1" is how NumPy writes the float8_e5m2 of ml_dtypes. */
static const struct {
    const char *code;
    ckpt_dtype dtype;
} npy_dtypes[] = {
    {"b1", CKPT_BOOL}, {"u1", CKPT_U8},  {"i1", CKPT_I8},  {"f1", CKPT_F8_E5M2}, {"u2", CKPT_U16},
    {"i2", CKPT_I16},  {"f2", CKPT_F16}, {"u4", CKPT_U32}, {"i4", CKPT_I32},     {"f4", CKPT_F32},
    {"u8", CKPT_U64},  {"i8", CKPT_I64}, {"f8", CKPT_F64}, {"c8", CKPT_C64},
};

ckpt_status npy_set_dtype(struct array *array, const char *code, ckpt_error *err)
{
    array->tensor.dtype = 0;
    for (size_t i = 0; i < COUNT_OF(npy_dtypes); i++)
        if (strcmp(code, npy_dtypes[i].code) == 0)
            array->tensor.dtype = npy_dtypes[i].dtype;
    if (strcmp(code, "V1") == 0 || strcmp(code, "V2") == 0)
        return error_set(
            err, CKPT_WRONG_FORMAT,
            "NumPy has not recorded its dtype, as happens to bfloat16 and float8; load "
            "it, view it as that dtype, and save it with libckpt.numpy.save_file");
    /* Text, objects, records and times. */
    if (array->tensor.dtype || (*code && strchr("SaUOVMm", *code)))
        return CKPT_OK;
    return error_set(err, CKPT_WRONG_FORMAT,
                     "safetensors has no dtype for NumPy's \"%.20s\"; save it as another", code);
}

/* Each of these moves `at` past what it accepts, and the white space before that. */

static bool accept(char **at, const char *token)
{
    *at += strspn(*at, " \t\n");
    if (!text_starts_with(*at, token))
        return false;
    *at += strlen(token);
    return true;
}

static const char *accept_string(char **at)
{
    if (!accept(at, "'") && !accept(at, "\""))
        return NULL;
    char *string = *at, *end = string;
    while (*end && *end != string[-1])
        end += *end == '\\' && end[1] ? 2 : 1;
    if (!*end)
        return NULL;
    *end = '\0';
    *at = end + 1;
    return string;
}

/* The fields of a record, after their opening bracket. */
static bool accept_fields(char **at)
{
    for (size_t depth = 1; depth;) {
        if (accept_string(at))
            continue;
        char next = *(*at)++;
        if (!next)
            return false;
        depth += (size_t)((next == '[') - (next == ']'));
    }
    return true;
}

static bool accept_size(char **at, uint64_t *size)
{
    *size = 0;
    if (**at < '0' || **at > '9')
        return false;
    for (; **at >= '0' && **at <= '9'; ++*at)
        if (!checked_multiply(*size, 10, size) || !checked_add(*size, (uint64_t)(**at - '0'), size))
            return false;
    *at += **at == 'L'; /* by Python 2 */
    return true;
}

struct npy_header {
    const char *descr;
    bool fortran, has_order, has_shape;
    uint32_t rank;
    struct array_axes axes;
};

static bool accept_shape(char **at, struct npy_header *header)
{
    header->rank = 0;
    if (!accept(at, "("))
        return false;
    while (!accept(at, ")")) {
        if (header->rank == TENSOR_MAX_RANK ||
            !accept_size(at, &header->axes.shape[header->rank++]))
            return false;
        if (!accept(at, ","))
            return accept(at, ")");
    }
    return true;
}

static bool accept_field(char **at, struct npy_header *header)
{
    const char *key = accept_string(at);
    if (!key || !accept(at, ":"))
        return false;
    if (strcmp(key, "shape") == 0)
        return header->has_shape = accept_shape(at, header);
    if (strcmp(key, "fortran_order") == 0)
        return header->has_order = (header->fortran = accept(at, "True")) || accept(at, "False");
    if (strcmp(key, "descr") != 0)
        return false;
    if (accept(at, "["))
        header->descr = accept_fields(at) ? "V" : NULL;
    else
        header->descr = accept_string(at);
    return header->descr != NULL;
}

static bool accept_header(char *at, struct npy_header *header)
{
    if (!accept(&at, "{"))
        return false;
    for (bool more = true; !accept(&at, "}"); more = accept(&at, ","))
        if (!more || !accept_field(&at, header))
            return false;
    return accept(&at, "") && !*at && header->descr && header->has_order && header->has_shape;
}

struct npy_reading {
    struct storage *storage;
    struct cursor *cursor;
    char *text;
    struct npy_header header;
};

static ckpt_status read_prefix(struct npy_reading *job, void *buffer, size_t length,
                               ckpt_error *err)
{
    struct storage *storage = job->storage;
    if (length > storage->size - storage->prefix)
        return input_cut_off(err);
    TRY(storage_read(storage, &job->cursor, buffer, length, storage->prefix, err));
    storage->prefix += length;
    storage->prefix_crc = crc32_update(storage->prefix_crc, buffer, length);
    return CKPT_OK;
}

/* Leaves `array` without a dtype if the storage holds no array of numbers. */
static ckpt_status read_array(struct npy_reading *job, struct array *array, ckpt_error *err)
{
    unsigned char preamble[LONGEST_PREAMBLE] = {0}, *version = preamble + MAGIC_BYTES;
    TRY(read_prefix(job, preamble, min_u64(job->storage->size, MAGIC_BYTES), err));
    if (memcmp(preamble, NPY_MAGIC, MAGIC_BYTES) != 0)
        return CKPT_OK;
    TRY(read_prefix(job, version, 2, err));
    if (*version < 1 || *version > 3)
        return error_set(err, CKPT_WRONG_FORMAT, "version %d of .npy is unknown", *version);
    TRY(read_prefix(job, version + 2, *version == 1 ? 2 : 4, err));
    size_t length = le32_get(version + 2);
    if (length > NPY_MAX_HEADER)
        return error_set(err, CKPT_LIMIT, "its header is over the limit of %u bytes",
                         NPY_MAX_HEADER);
    if (!(job->text = mem_zeroed(length + 1, 1)))
        return error_no_memory(err);
    TRY(read_prefix(job, job->text, length, err));
    struct npy_header *header = &job->header;
    if (!accept_header(job->text, header))
        return error_set(err, CKPT_DAMAGED, "its .npy header is malformed");
    const char *code = header->descr;
    *array = (struct array){.tensor = {.rank = header->rank, .shape = header->axes.shape},
                            .storage = job->storage,
                            .start = job->storage->prefix,
                            .flags = *code == '>' ? ARRAY_BIG_ENDIAN : 0};
    TRY(npy_set_dtype(array, code + (*code && strchr("<>|=", *code)), err));
    if (header->fortran)
        array_set_column_major(array, &header->axes);
    return CKPT_OK;
}

/* Sets `complete` if the storage has an array of numbers with some bytes, and nothing after it. */
static ckpt_status add_array(struct arrays *arrays, const char *name, struct storage *storage,
                             bool *complete, ckpt_error *err)
{
    struct npy_reading job = {.storage = storage};
    struct array array = {0};
    ckpt_status status = read_array(&job, &array, err);
    cursor_free(job.cursor);
    mem_free(job.text);
    *complete = false;
    TRY(status);
    if (!array.tensor.dtype) {
        sample_add(&arrays->left_out, name, NULL);
        return CKPT_OK;
    }
    TRY(arrays_add(arrays, name, array, err));
    uint64_t bytes = arrays->at[arrays->count - 1].tensor.bytes;
    if (storage->prefix + bytes < storage->size)
        sample_add(&arrays->left_out, "what follows the first array", name);
    else
        *complete = bytes > 0;
    return CKPT_OK;
}

static ckpt_status check_no_item(struct imported *file, ckpt_error *err)
{
    return file->item && strcmp(file->item, ENTRY_ALL) != 0 ? imported_refuse_item(file, err)
                                                            : CKPT_OK;
}

ckpt_status npy_parse_file(struct imported *file, ckpt_error *err)
{
    TRY(check_no_item(file, err));
    struct storage *storage = arena_zeroed(&file->arrays.arena, 1, sizeof *storage);
    if (!storage)
        return error_no_memory(err);
    storage->input = &file->input;
    storage->size = storage->stored_size = file->input.size;
    return add_array(&file->arrays, ROOT_NAME, storage, &(bool){0}, err);
}

static ckpt_status add_member(struct imported *file, struct zip_member *member, ckpt_error *err)
{
    TRY(zip_open(&file->zip, member, err));
    if (member != zip_find(&file->zip, member->name) || text_ends_with(member->name, "/"))
        return CKPT_OK;
    char *name = arena_string(&file->arrays.arena, member->name);
    if (!name)
        return error_no_memory(err);
    if (text_ends_with(name, NPY_SUFFIX))
        name[strlen(name) - strlen(NPY_SUFFIX)] = '\0';
    bool complete;
    ckpt_status status = add_array(&file->arrays, name, member->storage, &complete, err);
    /* Nothing will read such a member to its end, and damage may be what makes it look so. */
    if (!complete && (status == CKPT_OK || status == CKPT_WRONG_FORMAT || status == CKPT_LIMIT))
        TRY(storage_check(member->storage, err));
    return status == CKPT_OK ? status : error_prepend(err, status, "\"%s\": ", name);
}

ckpt_status npy_parse_archive(struct imported *file, ckpt_error *err)
{
    TRY(check_no_item(file, err));
    for (size_t i = 0; i < file->zip.count; i++)
        TRY(add_member(file, &file->zip.members[i], err));
    return CKPT_OK;
}
