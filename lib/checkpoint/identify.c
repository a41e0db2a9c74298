/* Telling a run, a checkpoint and a model folder apart, by the names in them. */
#include <string.h>

#include "format/safetensors/index.h"
#include "os/folder.h"
#include "run/run.h"

static enum path_kind identify_folder(const struct strings *names)
{
    if (strings_contain(names, MANIFEST_NAME))
        return PLACE_CHECKPOINT;
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(names->at[i], RUN_PRIVATE) == 0 || checkpoint_step_of(names->at[i]) >= 0)
            return PLACE_RUN;
    }
    if (strings_contain(names, "model" TENSOR_SUFFIX) ||
        strings_contain(names, "model" TENSOR_SUFFIX INDEX_SUFFIX) ||
        strings_contain(names, "model" COMPRESSED_SUFFIX) ||
        strings_contain(names, "model" COMPRESSED_SUFFIX INDEX_SUFFIX))
        return PLACE_MODEL;
    return PLACE_FOLDER;
}

ckpt_status run_identify(const char *path, enum path_kind *place, ckpt_error *err)
{
    struct os_info info;
    TRY(os_stat(path, &info, err));
    if (info.kind != OS_FOLDER) {
        *place = info.kind == OS_ABSENT ? PLACE_ABSENT : PLACE_FILE;
        return CKPT_OK;
    }
    struct strings names = {0};
    ckpt_status status = os_list(path, &names, err);
    *place = identify_folder(&names);
    strings_clear(&names);
    return status;
}
