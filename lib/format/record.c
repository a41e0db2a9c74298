/* Lists of file records. */
#include "format/record.h"

#include "base/alloc.h"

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

void file_records_clear(struct file_records *list)
{
    for (size_t i = 0; i < list->count; i++)
        mem_free(list->at[i].name);
    mem_free(list->at);
    *list = (struct file_records){0};
}
