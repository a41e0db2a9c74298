/* Keeping tied tensors stored once, where their source has them so for its loader's sake. */
#include "export/ties.h"

#include <string.h>

#include "format/foreign/model_config.h"
#include "format/run/marker.h"
#include "os/folder.h"
#include "read/catalog.h"
#include "tensor/dict.h"
#include "write/writer.h"

/* NULL unless `name` is an alias. */
static const char *stored_as(const ckpt_reader *reader, const char *name)
{
    const struct location *location = catalog_find(reader, name);
    return location && location->stored != location ? location->stored->tensor->name : NULL;
}

static ckpt_status has_file(const char *folder, const char *name, bool *has, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, name, err));
    TRY(os_stat(path.text, &info, err));
    *has = info.kind == OS_FILE;
    return CKPT_OK;
}

/*
 * CKPT_DEDUPE stores the name that sorts first, which the library may not look for. So the names
 * count as its choice if they are in an export, or are not in that order.
 */
ckpt_status ties_are_librarys(const ckpt_reader *source, bool *are, ckpt_error *err)
{
    const struct reader_origin *origin = reader_origin(source);
    const ckpt_dict *tensors = ckpt_reader_contents(source);
    bool any = false, chosen = false;
    *are = false;
    for (size_t i = 0; i < ckpt_dict_count(tensors); i++) {
        const char *name = ckpt_dict_at(tensors, i)->name, *stored = stored_as(source, name);
        any |= stored != NULL;
        chosen |= stored && strcmp(name, stored) < 0;
    }
    if (!any || !origin->folder || !origin->whole_folder)
        return CKPT_OK;
    TRY(has_file(origin->folder, MARKER_NAME, are, err));
    return chosen && !*are ? has_file(origin->folder, MODEL_CONFIG_NAME, are, err) : CKPT_OK;
}

/* A cast may spare a scale, and not what it is tied to. */
static const char *find_target(const struct ties *ties, const ckpt_dict *tensors,
                               const ckpt_tensor *tensor)
{
    const char *target = ties->count ? stored_as(ties->readers[0], tensor->name) : NULL;
    for (size_t i = 1; target && i < ties->count; i++) {
        const char *theirs = stored_as(ties->readers[i], tensor->name);
        if (!theirs || strcmp(theirs, target) != 0)
            return NULL;
    }
    const ckpt_tensor *kept = target ? ckpt_dict_find(tensors, target) : NULL;
    return kept && kept->dtype == tensor->dtype ? target : NULL;
}

ckpt_status ties_keep(const struct ties *ties, const ckpt_dict *tensors, ckpt_dict **tied,
                      ckpt_error *err)
{
    size_t count = ckpt_dict_count(tensors), first = 0;
    *tied = NULL;
    while (first < count && !find_target(ties, tensors, ckpt_dict_at(tensors, first)))
        first++;
    if (first == count)
        return CKPT_OK;
    if (!(*tied = ckpt_dict_new()))
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        if (!find_target(ties, tensors, ckpt_dict_at(tensors, i)))
            TRY(dict_append(*tied, ckpt_dict_at(tensors, i), err));
    for (size_t i = first; i < count; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(tensors, i);
        const char *target = find_target(ties, tensors, tensor);
        if (target)
            TRY(writer_add_alias(*tied, tensor->name, target, err));
    }
    return dict_copy_metadata(*tied, tensors, err);
}
