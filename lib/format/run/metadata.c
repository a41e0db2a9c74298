/* The strings that a save records beside its metrics: their rules, and their JSON. */
#include "format/run/metadata.h"

#include <string.h>

#include "base/alloc.h"

static void remove_string(struct strings *list, size_t index)
{
    mem_free(list->at[index]);
    list->count--;
    memmove((void *)&list->at[index], (void *)&list->at[index + 1],
            (list->count - index) * sizeof *list->at);
}

static ckpt_status append(struct metadata *metadata, const char *key, const char *value,
                          ckpt_error *err)
{
    TRY(strings_add(&metadata->keys, key, err));
    ckpt_status status = strings_add(&metadata->values, value, err);
    if (status != CKPT_OK)
        remove_string(&metadata->keys, metadata->keys.count - 1);
    return status;
}

static bool can_be_stored(const char *text)
{
    return text_is_valid(text) && !text_holds_nul(text);
}

static ckpt_status check(const struct metadata *metadata, const char *key, const char *value,
                         ckpt_error *err)
{
    if (!*key || !can_be_stored(key))
        return error_set(
            err, CKPT_INVALID,
            "a key of metadata must be UTF-8 without U+0000, and not empty: \"%.200s\"", key);
    if (!can_be_stored(value))
        return error_set(err, CKPT_INVALID,
                         "the metadata \"%.200s\" must be UTF-8 without U+0000; attach other bytes "
                         "as a file",
                         key);
    size_t bytes = strlen(key) + strlen(value);
    for (size_t i = 0; i < metadata->keys.count; i++)
        if (strcmp(metadata->keys.at[i], key) != 0)
            bytes += strlen(metadata->keys.at[i]) + strlen(metadata->values.at[i]);
    if (bytes > METADATA_MAX_BYTES)
        return error_set(
            err, CKPT_LIMIT,
            "with \"%.200s\", the metadata would have %zu bytes, over the limit of %d; "
            "attach long text as a file",
            key, bytes, METADATA_MAX_BYTES);
    return CKPT_OK;
}

ckpt_status metadata_set(struct metadata *metadata, const char *key, const char *value,
                         ckpt_error *err)
{
    size_t count = metadata->keys.count, old = 0;
    while (old < count && strcmp(metadata->keys.at[old], key) != 0)
        old++;
    if (value) {
        TRY(check(metadata, key, value, err));
        TRY(append(metadata, key, value, err));
    }
    if (old < count) {
        remove_string(&metadata->keys, old);
        remove_string(&metadata->values, old);
    }
    return CKPT_OK;
}

ckpt_status metadata_copy(struct metadata *to, const struct metadata *from, ckpt_error *err)
{
    for (size_t i = 0; i < from->keys.count; i++)
        TRY(append(to, from->keys.at[i], from->values.at[i], err));
    return CKPT_OK;
}

ckpt_status metadata_from_json(struct metadata *to, json_t *object, ckpt_error *err)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *value = json_string_value(json_object_iter_value(at));
        if (value)
            TRY(append(to, json_object_iter_key(at), value, err));
    }
    return CKPT_OK;
}

json_t *metadata_to_json(const struct metadata *metadata)
{
    json_t *object = json_object();
    for (size_t i = 0; i < metadata->keys.count; i++) {
        if (json_object_set_new(object, metadata->keys.at[i],
                                json_string(metadata->values.at[i])) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

void metadata_clear(struct metadata *metadata)
{
    strings_clear(&metadata->keys);
    strings_clear(&metadata->values);
}
