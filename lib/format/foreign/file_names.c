/* What the files in another tool's checkpoint are for, by their names from its folder. */
#include "format/foreign/file_names.h"

#include <fnmatch.h>

#include "base/path.h"
#include "format/foreign/detect.h"
#include "format/foreign/trainer_state.h"

/* clang-format off */
static const char *const optimizers[] = {
    "optim*", "*/optim*", "*_optim*", "*-optimizer.pt", "global_step*", "*.pdopt", NULL};
static const char *const documents[] = {"*.json", "*.txt", "*.md", "*.log", "*.yaml", "*.py", NULL};
static const char *const other_training[] = {
    "scheduler*", "scaler*", "rng_state*", TRAINER_STATE_NAME, TRAINER_ARGUMENTS, NULL};

/* All that save_only_model leaves out. These may be deleted, so a star stops at a slash. */
static const char *const for_resuming[] = {
    "optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state.pth", "rng_state_[0-9]*.pth",
    TRAINER_UNFINISHED,
    /* XLA */
    "rank[0-9]*-of-[0-9]*-optimizer.pt",
    /* FSDP */
    "optimizer.bin", "optimizer_[0-9].bin", "optimizer_[0-9]_rank[0-9]*.bin",
    "optimizer_[0-9]/*.distcp", "optimizer_[0-9]/.metadata",
    /* DeepSpeed */
    "latest", "zero_to_fp32.py", NULL};

/* Under ZeRO-3 the weights are in the optimizer's files. */
static const char *const engine_weights[] = {
    "pytorch_model_fsdp.bin", "pytorch_model_fsdp_[0-9]*.bin", "pytorch_model_fsdp_rank[0-9]*.bin",
    "pytorch_model_fsdp_[0-9]/*.distcp", "pytorch_model_fsdp_[0-9]/.metadata",
    DEEPSPEED_MODEL, DEEPSPEED_OPTIMIZER, NULL};
static const char *const engine_folders[] = {
    "pytorch_model_fsdp_[0-9]", "optimizer_[0-9]", "global_step[0-9]*", NULL};

/* Besides what format/foreign/detect.h names. */
static const char *const archives[] = {
    "adapter_model.bin", "optimizer*.bin", "scheduler*.bin", NULL};
/* clang-format on */

static bool matches_any(const char *name, const char *const *globs, int flags)
{
    for (; *globs; globs++)
        if (fnmatch(*globs, name, flags) == 0)
            return true;
    return false;
}

bool file_name_suggests_optimizer(const char *name)
{
    return matches_any(name, optimizers, 0) && !matches_any(name, documents, 0);
}

bool file_name_suggests_training(const char *name)
{
    return matches_any(name, optimizers, 0) || matches_any(name, other_training, 0);
}

bool file_name_is_engine_weights(const char *name)
{
    return matches_any(name, engine_weights, FNM_PATHNAME);
}

bool file_name_is_engine_folder(const char *name)
{
    return matches_any(name, engine_folders, FNM_PATHNAME);
}

bool file_name_is_for_resuming(const char *name)
{
    return matches_any(name, for_resuming, FNM_PATHNAME) || file_name_is_engine_weights(name);
}

bool file_name_is_archive(const char *name)
{
    return detect_by_name(name) ? !detect_is_tensorflow(name)
                                : matches_any(path_name(name), archives, 0);
}
