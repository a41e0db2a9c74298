/* Reading a header's metadata. Other tools copy it into their files, so an extra may be stale. */
#include "format/safetensors/extras.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "format/json/scanner.h"
#include "format/safetensors/blocks.h"
#include "format/safetensors/checksums.h"

#define EXTRAS_VERSION 1

ckpt_status extras_add(struct extras *extras, ckpt_dict *dict, const char *key, const char *value,
                       ckpt_error *err)
{
    if (!text_starts_with(key, KEY_PREFIX))
        return ckpt_dict_set_metadata(dict, key, value, err);
    if (strcmp(key, KEY_ADDED) == 0)
        extras->added = value;
    else if (strcmp(key, KEY_ALIASES) == 0)
        extras->aliases = value;
    else if (strcmp(key, KEY_BLOCKS) == 0)
        extras->blocks = value;
    else if (strcmp(key, KEY_CHECKSUMS) == 0)
        extras->checksums = value;
    else if (strcmp(key, KEY_TREE) == 0)
        extras->tree = value;
    else if (strcmp(key, KEY_VERSION) == 0)
        extras->version = value;
    return CKPT_OK;
}

ckpt_status extras_check_version(const struct extras *extras, const struct header *header,
                                 ckpt_error *err)
{
    TRY(checksums_check_version(extras->checksums, header, err));
    long version = extras->version ? strtol(extras->version, NULL, 10) : EXTRAS_VERSION;
    bool stale = extras->checksums && !header->checksummed;
    if (version <= EXTRAS_VERSION || stale)
        return CKPT_OK;
    return error_set(err, CKPT_TOO_NEW, "its extras have version %ld; use a later libckpt",
                     version);
}

struct aliasing {
    struct header *header;
    size_t capacity; /* of its extents */
};

static ckpt_status read_alias(struct scanner *in, const char *name, void *context)
{
    struct aliasing *aliasing = context;
    struct header *header = aliasing->header;
    const char *stored_as = NULL;
    TRY(scanner_string(in, &stored_as));
    size_t target = dict_index(header->dict, stored_as);
    if (target >= header->stored || ckpt_dict_find(header->dict, name) ||
        strcmp(name, METADATA_NAME) == 0)
        return CKPT_OK;

    size_t at = ckpt_dict_count(header->dict);
    TRY(MEM_RESERVE(header->extents, aliasing->capacity, at + 1, in->err));
    header->extents[at] = header->extents[target];
    /* The shape is shared: copies would let a few bytes of header take kilobytes of memory. */
    TRY(dict_append(header->dict, &(ckpt_tensor){.name = name}, in->err));
    ckpt_tensor *tensors = dict_tensors(header->dict);
    name = tensors[at].name;
    tensors[at] = tensors[target];
    tensors[at].name = name;
    return CKPT_OK;
}

static ckpt_status add_aliases(const char *json, struct header *header, ckpt_error *err)
{
    struct scanner in;
    TRY(scanner_init(&in, json, strlen(json), err));
    ckpt_status status =
        scanner_object(&in, read_alias, &(struct aliasing){header, header->stored});
    scanner_clear(&in);
    if (status != CKPT_DAMAGED)
        return status;
    /* In another tool's file this is just a string, which may hold anything. */
    return header->checksummed ? error_set(err, status, "\"" KEY_ALIASES "\" is malformed")
                               : CKPT_OK;
}

static ckpt_status hide_added_format(const char *added, ckpt_dict *dict, ckpt_error *err)
{
    const char *format = ckpt_dict_metadata(dict, "format");
    if (added && strcmp(added, "format") == 0 && format && strcmp(format, "pt") == 0)
        return ckpt_dict_set_metadata(dict, "format", NULL, err);
    return CKPT_OK;
}

ckpt_status extras_apply(const struct extras *extras, struct header *header, ckpt_error *err)
{
    if (header->checksummed)
        TRY(checksums_read(extras->checksums, header, err));
    if (extras->aliases)
        TRY(add_aliases(extras->aliases, header, err));
    if (extras->blocks)
        TRY(blocks_read(extras->blocks, header, err));
    TRY(hide_added_format(extras->added, header->dict, err));
    return dict_set_tree(header->dict, extras->tree, err);
}
