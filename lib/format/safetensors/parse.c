/* The grammar of a safetensors header, as the reference reader takes it. */
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/json/scanner.h"
#include "format/safetensors/checksums.h"
#include "format/safetensors/extents.h"
#include "format/safetensors/extras.h"
#include "tensor/arena.h"
#include "tensor/dtype.h"

struct header_parser {
    struct header *header;
    struct extras extras;
    bool has_metadata;
    struct header_entry *entries;
    size_t count, capacity;
    struct arena shapes;
    struct header_entry entry; /* the one being read */
    unsigned fields;           /* a bit for each that it has so far */
    uint64_t shape[TENSOR_MAX_RANK];
};

static ckpt_status read_dtype(struct scanner *in, struct header_parser *parser)
{
    /* The reference reader also takes {"F32": null}. */
    bool wrapped = scanner_accept(in, "{");
    const char *name = NULL;
    TRY(scanner_string(in, &name));
    if (wrapped) {
        TRY(scanner_expect(in, ":"));
        TRY(scanner_expect(in, "null"));
        TRY(scanner_expect(in, "}"));
    }
    parser->entry.dtype = dtype_from_name(name, strlen(name));
    if (parser->entry.dtype)
        return CKPT_OK;
    if (parser->header->checksummed)
        return error_set(in->err, CKPT_TOO_NEW, "unknown dtype \"%s\"; use a later libckpt", name);
    return error_set(in->err, CKPT_DAMAGED,
                     "unknown dtype \"%s\"; the file is damaged, or needs a later libckpt", name);
}

static ckpt_status read_dimension(struct scanner *in, const char *key, void *context)
{
    (void)key;
    struct header_parser *parser = context;
    if (parser->entry.rank == TENSOR_MAX_RANK)
        return error_set(in->err, CKPT_LIMIT, "its rank is over the limit of %d", TENSOR_MAX_RANK);
    return scanner_unsigned(in, &parser->shape[parser->entry.rank++]);
}

static ckpt_status read_shape(struct scanner *in, struct header_parser *parser)
{
    TRY(scanner_array(in, read_dimension, parser));
    parser->entry.shape =
        arena_copy(&parser->shapes, parser->shape, parser->entry.rank * sizeof *parser->shape);
    return parser->entry.shape ? CKPT_OK : error_no_memory(in->err);
}

static ckpt_status read_offsets(struct scanner *in, struct header_parser *parser)
{
    TRY(scanner_expect(in, "["));
    TRY(scanner_unsigned(in, &parser->entry.begin));
    TRY(scanner_expect(in, ","));
    TRY(scanner_unsigned(in, &parser->entry.end));
    return scanner_expect(in, "]");
}

static const struct {
    const char *key;
    ckpt_status (*read)(struct scanner *, struct header_parser *);
} fields[] = {{"dtype", read_dtype}, {"shape", read_shape}, {"data_offsets", read_offsets}};

static ckpt_status read_field(struct scanner *in, const char *key, void *context)
{
    struct header_parser *parser = context;
    for (unsigned i = 0; i < COUNT_OF(fields); i++) {
        if (strcmp(key, fields[i].key) != 0)
            continue;
        if (parser->fields & 1U << i)
            return error_set(in->err, CKPT_DAMAGED, "it has \"%s\" twice", key);
        parser->fields |= 1U << i;
        return fields[i].read(in, parser);
    }
    return scanner_skip(in);
}

static ckpt_status read_named_fields(struct scanner *in, struct header_parser *parser)
{
    parser->fields = 0;
    TRY(scanner_object(in, read_field, parser));
    for (unsigned i = 0; i < COUNT_OF(fields); i++)
        if (!(parser->fields & 1U << i))
            return error_set(in->err, CKPT_DAMAGED, "it has no \"%s\"", fields[i].key);
    return CKPT_OK;
}

static ckpt_status read_listed_fields(struct scanner *in, struct header_parser *parser)
{
    for (unsigned i = 0; i < COUNT_OF(fields); i++) {
        TRY(scanner_expect(in, i == 0 ? "[" : ","));
        TRY(fields[i].read(in, parser));
    }
    return scanner_expect(in, "]");
}

static ckpt_status read_entry(struct scanner *in, const char *name, struct header_parser *parser)
{
    parser->entry = (struct header_entry){.name = name, .position = parser->count};
    ckpt_status status =
        scanner_peek(in) == '[' ? read_listed_fields(in, parser) : read_named_fields(in, parser);
    if (status != CKPT_OK)
        return error_prepend(in->err, status, "tensor \"%s\": ", name);
    TRY(MEM_RESERVE(parser->entries, parser->capacity, parser->count + 1, in->err));
    parser->entries[parser->count++] = parser->entry;
    return CKPT_OK;
}

static ckpt_status read_pair(struct scanner *in, const char *key, void *context)
{
    struct header_parser *parser = context;
    const char *value = NULL;
    ckpt_status status = scanner_string(in, &value);
    if (status != CKPT_OK)
        return error_prepend(in->err, status, "metadata \"%s\": ", key);
    return extras_add(&parser->extras, parser->header->dict, key, value, in->err);
}

static ckpt_status read_member(struct scanner *in, const char *name, void *context)
{
    struct header_parser *parser = context;
    if (strcmp(name, METADATA_NAME) != 0)
        return read_entry(in, name, parser);
    if (parser->has_metadata)
        return error_set(in->err, CKPT_DAMAGED, "the header has \"%s\" twice", name);
    parser->has_metadata = true;
    if (!scanner_accept(in, "null"))
        TRY(scanner_object(in, read_pair, parser));
    /* Before the entries, which a later version may write in a way that reads as damage here. */
    return extras_check_version(&parser->extras, parser->header, in->err);
}

static ckpt_status read_header(struct scanner *in, struct header_parser *parser, uint64_t file_size)
{
    TRY(scanner_object(in, read_member, parser));
    TRY(scanner_end(in));
    TRY(extents_assign(parser->entries, parser->count, file_size, parser->header, in->err));
    return extras_apply(&parser->extras, parser->header, in->err);
}

static ckpt_status parse(char *bytes, uint64_t file_size, struct header *header, ckpt_error *err)
{
    /* First, so that damage is reported as that, whatever it makes the JSON say. */
    TRY(checksums_check_header(bytes, header, err));
    header->dict = ckpt_dict_new();
    if (!header->dict)
        return error_no_memory(err);
    struct scanner in = scanner_in_place(bytes + HEADER_PREFIX_BYTES,
                                         header->data_start - HEADER_PREFIX_BYTES, err);
    struct header_parser parser = {.header = header};
    ckpt_status status = read_header(&in, &parser, file_size);
    arena_clear(&parser.shapes);
    mem_free(parser.entries);
    return status;
}

ckpt_status header_parse(char *bytes, uint64_t data_start, uint64_t file_size, const char *path,
                         struct header *header, ckpt_error *err)
{
    *header = (struct header){.data_start = data_start};
    ckpt_status status = parse(bytes, file_size, header, err);
    if (status == CKPT_OK)
        return CKPT_OK;
    header_clear(header);
    return error_prepend(err, status, "%s: ", path);
}

void header_clear(struct header *header)
{
    ckpt_dict_free(header->dict);
    ckpt_dict_free(header->blocks);
    mem_free(header->extents);
    *header = (struct header){0};
}
