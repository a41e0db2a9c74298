/* Finding the weights in Trainer's folder: at its top, in subfolders, or in an engine's files. */
#include "checkpoint/trainer_weights.h"

#include <fnmatch.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign/file_names.h"
#include "format/foreign/model_config.h"
#include "format/safetensors/index.h"

#define TORCH_WEIGHTS "pytorch_model.bin"
#define ADAPTER_CONFIG "adapter_config.json"

/* In the order in which transformers looks for them. */
static const char *const usual_weights[] = {
    MODEL_FILE,    MODEL_FILE INDEX_SUFFIX,    ADAPTER_STEM TENSOR_SUFFIX,
    TORCH_WEIGHTS, TORCH_WEIGHTS INDEX_SUFFIX, ADAPTER_STEM ".bin"};

static const struct engine {
    const char *sign;
    const char *advice;
} engines[] = {
    {"pytorch_model_fsdp.bin",
     "FSDP's format; convert its pytorch_model_fsdp.bin with `ckpt convert SRC DEST`"},
    {FSDP_WEIGHTS, "FSDP's format; gather them with `accelerate merge-weights`, or load them with "
                   "FSDP and save the model"},
    {DEEPSPEED_MODEL, "DeepSpeed's format; gather them with its zero_to_fp32.py"},
};

/* `folder` is "" for the top. */
static ckpt_status add_usual(struct examination *exam, const char *folder, bool *found,
                             ckpt_error *err)
{
    *found = false;
    for (size_t i = 0; i < COUNT_OF(usual_weights); i++) {
        struct path name;
        TRY(path_format(&name, err, "%s%s%s", folder, *folder ? "/" : "", usual_weights[i]));
        *found = examination_has(exam, name.text);
        if (*found)
            return examination_add_weights(exam, name.text, err);
    }
    return CKPT_OK;
}

/*
 * PEFT gives a subfolder to each adapter that is not named "default", and sentence-transformers a
 * numbered one to each module. Any other is the user's, who may be writing there now.
 */
static ckpt_status add_part(struct examination *exam, const char *folder, bool *any,
                            ckpt_error *err)
{
    struct path config;
    TRY(path_join(&config, folder, ADAPTER_CONFIG, err));
    bool adapter = !strchr(folder, '/') && examination_has(exam, config.text), found;
    if (!adapter && (fnmatch("*[0-9]_*", folder, 0) != 0 || !examination_has(exam, "modules.json")))
        return CKPT_OK;
    TRY(add_usual(exam, folder, &found, err));
    if (adapter && !found)
        return error_set(err, CKPT_DAMAGED, "%s/%s has no weights", exam->checkpoint->info.path,
                         folder);
    *any |= found;
    return strings_add(&exam->parts, folder, err);
}

static ckpt_status add_engine_weights(struct examination *exam, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = exam->checkpoint;
    size_t sampled = 0;
    TRY(examination_check_each(exam, file_name_is_engine_weights, err));
    for (size_t i = 0; i < examination_count(exam); i++) {
        const char *name = examination_name(exam, i);
        if (!file_name_is_engine_weights(name))
            continue;
        TRY(examination_sample(exam, name, err));
        sampled += !text_ends_with(name, DCP_METADATA);
    }
    for (size_t i = 0; sampled && i < COUNT_OF(engines); i++) {
        if (examination_count_matches(exam, engines[i].sign)) {
            checkpoint->engine_advice = engines[i].advice;
            return CKPT_OK;
        }
    }
    return error_set(err, CKPT_DAMAGED, "%s has no weights", checkpoint->info.path);
}

ckpt_status trainer_weights_find(struct examination *exam, ckpt_error *err)
{
    bool at_top, in_parts = false;
    TRY(add_usual(exam, "", &at_top, err));
    /* Notes refer to ids, and libckpt 1.0 made them from the weights at the top alone. */
    exam->unsampled = at_top;
    for (size_t i = 0; i < exam->listing.folders.count; i++)
        TRY(add_part(exam, exam->listing.folders.at[i], &in_parts, err));
    bool top_lacks_them =
        examination_has(exam, MODEL_CONFIG_NAME) || examination_has(exam, ADAPTER_CONFIG);
    return at_top || (in_parts && !top_lacks_them) ? CKPT_OK : add_engine_weights(exam, err);
}

ckpt_status trainer_weights_check_portable(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    if (!checkpoint->engine_advice)
        return CKPT_OK;
    return error_set(err, CKPT_WRONG_FORMAT, "%s has its weights only in %s", checkpoint->info.path,
                     checkpoint->engine_advice);
}

ckpt_status trainer_weights_explain(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    const char *inner = NULL;
    if (checkpoint->engine_advice == engines[0].advice) /* an ordinary file of torch.save */
        return CKPT_OK;
    TRY(trainer_weights_check_portable(checkpoint, err));
    for (uint32_t i = 0; info->layout == CKPT_LAYOUT_TRAINER && i < info->file_count; i++) {
        for (size_t usual = 0; usual < COUNT_OF(usual_weights); usual++) {
            if (strcmp(info->file_names[i], usual_weights[usual]) == 0)
                return CKPT_OK;
            if (!inner && strcmp(path_name(info->file_names[i]), usual_weights[usual]) == 0)
                inner = info->file_names[i];
        }
    }
    return inner ? error_set(err, CKPT_NOT_FOUND,
                             "%s has its weights in subfolders, such as %s; open one of those",
                             info->path, inner)
                 : CKPT_OK;
}
