/* File records, as JSON and in lists. */
#include "format/run/record.h"

#include <string.h>

#include "base/alloc.h"
#include "format/json/json.h"

static const char *crc_key(bool tensors)
{
    return tensors ? "header_crc32" : "crc32";
}

bool file_record_from_json(struct file_record *record, const json_t *object)
{
    const json_t *size = json_object_get(object, "size");
    record->size = (uint64_t)json_integer_value(size);
    record->tensors = json_object_get(object, crc_key(true)) != NULL;
    return json_is_integer(size) && json_integer_value(size) >= 0 &&
           json_to_crc(json_object_get(object, crc_key(record->tensors)), &record->crc);
}

bool file_record_to_json(const struct file_record *record, json_t *object)
{
    json_object_del(object, crc_key(!record->tensors));
    return json_object_set_new(object, "size", json_integer((json_int_t)record->size)) == 0 &&
           json_object_set_new(object, crc_key(record->tensors), json_from_crc(record->crc)) == 0;
}

ckpt_status file_records_add(struct file_records *list, const struct file_record *record,
                             ckpt_error *err)
{
    struct file_record copy = *record;
    TRY(MEM_RESERVE(list->at, list->capacity, list->count + 1, err));
    copy.name = mem_string(copy.name);
    if (!copy.name)
        return error_no_memory(err);
    list->at[list->count++] = copy;
    return CKPT_OK;
}

bool file_records_contain(const struct file_records *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->at[i].name, name) == 0)
            return true;
    return false;
}

uint64_t file_records_bytes(const struct file_records *list, bool tensors)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < list->count; i++)
        bytes += list->at[i].tensors == tensors ? list->at[i].size : 0;
    return bytes;
}

void file_records_clear(struct file_records *list)
{
    for (size_t i = 0; i < list->count; i++)
        mem_free(list->at[i].name);
    mem_free(list->at);
    *list = (struct file_records){0};
}
