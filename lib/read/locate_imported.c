/* Finding the model in a folder that has only other tools' files. */
#include "read/locate_imported.h"

#include <string.h>

#include "base/checked.h"
#include "format/foreign/detect.h"
#include "format/foreign/model_files.h"
#include "format/safetensors/header.h"
#include "os/file.h"
#include "os/folder.h"

/*
 * Whether opening it would read it or say what it is. Programs give their own formats the same
 * endings, as llm.c does with ".bin".
 */
static ckpt_status is_recognised(const char *folder, const char *name, bool *has, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    struct os_file file = {0};
    char head[HEADER_PROBE_BYTES];
    TRY(path_join(&path, folder, name, err));
    TRY(os_stat(path.text, &info, err));
    *has = info.kind == OS_FILE && text_ends_with(name, ".json");
    if (*has || info.kind != OS_FILE)
        return CKPT_OK;
    TRY(os_open(&file, path.text, err));
    size_t length = min_u64(file.size, sizeof head);
    ckpt_status status = os_read(&file, head, length, 0, err);
    os_close(&file);
    *has = status == CKPT_OK && detect_by_contents(name, head, length);
    return status;
}

static bool is_named_model(const char *name)
{
    return text_starts_with(name, "model.") && !strchr(name + strlen("model."), '.');
}

/* The file that a training script has saved its model as, under a name of its own choice. */
static ckpt_status find_only(const char *folder, const struct strings *names, const char **name,
                             ckpt_error *err)
{
    bool any_named_model = false;
    for (size_t i = 0; i < names->count; i++) {
        if (model_file_rules_out_guess(names->at[i]))
            return CKPT_OK;
        any_named_model |= model_file_may_be_imported(names->at[i]) && is_named_model(names->at[i]);
    }
    size_t count = 0;
    for (size_t i = 0; i < names->count; i++) {
        const char *other = names->at[i];
        if (!model_file_may_be_imported(other) || (any_named_model && !is_named_model(other)))
            continue;
        if (++count == 2)
            error_fill(err, CKPT_INVALID, 0, "%s: holds several models; name one of them: %s",
                       folder, *name);
        if (count >= 2)
            error_add(err, false, ", %s", other);
        *name = other;
    }
    bool is_imported = false;
    if (count == 1)
        TRY(is_recognised(folder, *name, &is_imported, err));
    *name = is_imported ? *name : NULL;
    return count > 1 ? CKPT_INVALID : CKPT_OK;
}

const char *locate_usual_import(const struct strings *names)
{
    static const char *const usual[] = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                        "model_state.pdparams", "model_state.pdparams.index.json"};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (strings_contain(names, usual[i]))
            return usual[i];
    return NULL;
}

ckpt_status locate_imported(const char *folder, const struct strings *names, const char **name,
                            ckpt_error *err)
{
    *name = locate_usual_import(names);
    return *name ? CKPT_OK : find_only(folder, names, name, err);
}
