/* Opening one checkpoint by its path. */
#include "checkpoint/foreign.h"
#include "os/folder.h"
#include "remote/open.h"
#include "run/run.h"
#include "store/location.h"

/* What is known about a checkpoint of Trainer's depends on the rest of its run. */
static ckpt_status find_in_run(struct path *root, int64_t step, const ckpt_options *resolved,
                               ckpt_checkpoint **checkpoint, ckpt_error *err)
{
    ckpt_run run = {.path = root->text, .options = *resolved};
    return ckpt_run_find(&run, step, checkpoint, err);
}

static ckpt_status not_a_checkpoint(const char *path, ckpt_error *err)
{
    return error_set(err, CKPT_NOT_FOUND, "%s is not a checkpoint: it has no " MANIFEST_NAME, path);
}

static ckpt_status open_folder(const char *path, const ckpt_options *resolved,
                               ckpt_checkpoint **checkpoint, ckpt_error *err)
{
    struct path folder, other;
    struct os_info manifest;
    bool by_trainer = false;
    TRY(path_set(&folder, path, err));
    TRY(path_join(&other, folder.text, MANIFEST_NAME, err));
    TRY(os_lstat(other.text, &manifest, err));
    if (manifest.kind == OS_ABSENT)
        TRY(foreign_is_trainer_checkpoint(folder.text, &by_trainer, err));
    if (manifest.kind == OS_ABSENT && !by_trainer)
        return not_a_checkpoint(folder.text, err);
    /* Through a link such as "latest", a score must still take the lock of the real run. */
    TRY(os_resolve(&folder, path, err));
    TRY(path_parent(&other, folder.text, err));
    int64_t step = checkpoint_step_of(path_name(folder.text));
    if (!by_trainer)
        return checkpoint_read(other.text, folder.text, step, resolved, checkpoint, err);
    /* Trainer leaves the same files beside its checkpoints, with the final model. */
    return step < 0 ? not_a_checkpoint(path, err)
                    : find_in_run(&other, step, resolved, checkpoint, err);
}

ckpt_status ckpt_checkpoint_open(const char *path, const ckpt_options *options,
                                 ckpt_checkpoint **checkpoint, ckpt_error *err)
{
    REQUIRE(checkpoint);
    *checkpoint = NULL;
    REQUIRE_LOCATION(path);
    ckpt_options resolved;
    TRY(io_resolve(&resolved, options, err));
    struct io io = io_start(&resolved);
    struct watch watch;
    watch_begin_io(&watch, &io);
    ckpt_status status =
        path_is_url(path) ? remote_open_checkpoint(path, &resolved, checkpoint, err) : CKPT_OK;
    if (status == CKPT_OK && !*checkpoint)
        status = open_folder(path, &resolved, checkpoint, err);
    watch_end(&watch);
    return status;
}
