/* Telling a run, a checkpoint and a model folder apart, by the names in them. */
#include "checkpoint/identify.h"

#include <string.h>

#include "checkpoint/checkpoint.h"
#include "format/run/ledger.h"
#include "format/safetensors/index.h"
#include "os/folder.h"

static enum path_kind identify_folder(const struct strings *names)
{
    if (strings_contain(names, MANIFEST_NAME))
        return PATH_CHECKPOINT;
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(names->at[i], RUN_PRIVATE) == 0 || checkpoint_step_of(names->at[i]) >= 0)
            return PATH_RUN;
    }
    if (strings_contain(names, "model" TENSOR_SUFFIX) ||
        strings_contain(names, "model" TENSOR_SUFFIX INDEX_SUFFIX) ||
        strings_contain(names, "model" COMPRESSED_SUFFIX) ||
        strings_contain(names, "model" COMPRESSED_SUFFIX INDEX_SUFFIX))
        return PATH_MODEL;
    for (size_t i = 0; i < names->count; i++)
        if (text_starts_with(names->at[i], MODEL_FILE) && index_is_variant_name(names->at[i]))
            return PATH_MODEL;
    return PATH_FOLDER;
}

ckpt_status identify_path(const char *path, enum path_kind *kind, ckpt_error *err)
{
    struct os_info info;
    TRY(os_stat(path, &info, err));
    if (info.kind != OS_FOLDER) {
        *kind = info.kind == OS_ABSENT ? PATH_ABSENT : PATH_FILE;
        return CKPT_OK;
    }
    struct strings names = {0};
    ckpt_status status = os_list(path, &names, err);
    *kind = identify_folder(&names);
    strings_clear(&names);
    return status;
}

/* Each of these would look like an empty run, and training would quietly start afresh. */
ckpt_status identify_check_run(const char *path, enum path_kind kind, bool numbered,
                               ckpt_error *err)
{
    if (kind == PATH_FILE)
        return error_set(err, CKPT_INVALID, "%s is a file; a run is a folder of checkpoints", path);
    if (kind == PATH_CHECKPOINT)
        return error_set(err, CKPT_INVALID,
                         "%s is one checkpoint, not a run; give the folder that holds it", path);
    if (kind == PATH_MODEL && !numbered)
        return error_set(err, CKPT_INVALID,
                         "%s is a model folder, not a run; give the run a folder of its own", path);
    return CKPT_OK;
}

/* Whether `folder`/`name` is a real folder; if so, whether it `holds` one of two names. */
static ckpt_status look_inside(const char *folder, const char *name, const char *const wanted[2],
                               bool *is_folder, bool *holds, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, name, err));
    TRY(os_lstat(path.text, &info, err));
    *is_folder = info.kind == OS_FOLDER;
    *holds = false;
    for (size_t i = 0; *is_folder && !*holds && i < 2 && wanted[i]; i++) {
        TRY(path_format(&path, err, "%s/%s/%s", folder, name, wanted[i]));
        TRY(os_lstat(path.text, &info, err));
        *holds = info.kind != OS_ABSENT;
    }
    return CKPT_OK;
}

ckpt_status identify_checkpoint_among(const char *folder, const struct strings *names, bool *found,
                                      ckpt_error *err)
{
    static const char *const signs[] = {MANIFEST_NAME, TRAINER_STATE_NAME};
    *found = false;
    for (size_t i = 0; i < names->count && !*found; i++)
        if (checkpoint_step_of(names->at[i]) >= 0)
            TRY(look_inside(folder, names->at[i], signs, &(bool){0}, found, err));
    return CKPT_OK;
}

ckpt_status identify_has_checkpoint(const char *folder, bool *found, ckpt_error *err)
{
    struct strings names = {0};
    *found = false;
    ckpt_status status = os_list(folder, &names, err);
    if (status == CKPT_OK)
        status = identify_checkpoint_among(folder, &names, found, err);
    strings_clear(&names);
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}

/* A run that is emptied, or just started, has only its private folder. A root's has a ledger. */
ckpt_status identify_is_run(const char *folder, const struct strings *names, bool *run,
                            ckpt_error *err)
{
    static const char *const signs[] = {LEDGER_NAME, NULL};
    bool has_private, has_ledger;
    TRY(identify_checkpoint_among(folder, names, run, err));
    if (*run || !strings_contain(names, RUN_PRIVATE))
        return CKPT_OK;
    TRY(look_inside(folder, RUN_PRIVATE, signs, &has_private, &has_ledger, err));
    *run = has_private && !has_ledger;
    return CKPT_OK;
}
