/* A folder whose model is in several files and has no main one, such as a diffusers pipeline. */
#include "read/parts.h"

#include <string.h>

#include "format/foreign/model_files.h"
#include "format/run/marker.h"
#include "format/safetensors/index.h"
#include "os/folder.h"
#include "read/catalog.h"

static ckpt_status has_adapter(const char *folder, const char *name, bool *found, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_format(&path, err, "%s/%s/adapter_config.json", folder, name));
    *found = os_stat(path.text, &info, NULL) == CKPT_OK && info.kind == OS_FILE;
    return CKPT_OK;
}

static ckpt_status find_sign(const char *folder, const struct strings *names, bool is_run,
                             bool *found, ckpt_error *err)
{
    *found = strings_contain(names, "model_index.json") || strings_contain(names, "modules.json");
    if (is_run)
        return CKPT_OK;
    *found |= strings_contain(names, MARKER_NAME);
    for (size_t i = 0; i < names->count && !*found; i++) {
        struct tensor_name parsed;
        *found = model_file_parse(names->at[i], &parsed) && model_file_is_librarys(names->at[i]) &&
                 !strstr(names->at[i], RANK_INFIX);
        if (!*found)
            TRY(has_adapter(folder, names->at[i], found, err));
    }
    return CKPT_OK;
}

ckpt_status parts_recognise(const char *folder, bool is_run, bool *found, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = os_list(folder, &names, err);
    if (status == CKPT_OK)
        status = find_sign(folder, &names, is_run, found, err);
    strings_clear(&names);
    return status;
}

ckpt_status parts_open(const char *folder, const ckpt_options *options, ckpt_reader **reader,
                       ckpt_error *err)
{
    static const char no_tensors[] = "\2\0\0\0\0\0\0\0{}";
    TRY(ckpt_reader_open_memory(no_tensors, sizeof no_tensors - 1, folder, options, reader, err));
    (*reader)->origin.in_parts = true;
    if ((*reader)->origin.folder)
        return CKPT_OK;
    ckpt_reader_free(*reader);
    *reader = NULL;
    return error_set(err, CKPT_NOT_FOUND, "%s is gone", folder);
}

void parts_set_checkpoint(ckpt_reader *reader, ckpt_checkpoint *checkpoint,
                          void (*release)(ckpt_checkpoint *checkpoint))
{
    reader->origin.checkpoint = checkpoint;
    reader->origin.release = release;
}
