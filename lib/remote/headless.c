/* A prefix without a head: nothing, or a run that another tool has copied there. */
#include "remote/headless.h"

#include <string.h>

#include "os/folder.h"
#include "remote/rules.h"
#include "retention/plan.h"
#include "store/objects.h"

#define FOLDER_SCHEME "file://"

struct head_entry entry_for(const ckpt_checkpoint *checkpoint)
{
    ckpt_checkpoint *only = (ckpt_checkpoint *)checkpoint;
    struct candidate candidate = plan_candidate(&(struct scan){.at = &only, .count = 1}, 0);
    return (struct head_entry){
        .flags = (candidate.has_weights ? HEAD_WEIGHTS : 0) |
                 (candidate.has_training ? HEAD_TRAINING : 0) |
                 (candidate.has_training_item ? HEAD_RESUMABLE : 0),
        .bytes = checkpoint->info.bytes + !checkpoint->info.bytes, /* 0 would mean deleted */
        .training_bytes = manifest_bytes(&checkpoint->manifest, CKPT_ITEM_TRAINING)};
}

/* A folder that is not mounted is to file:// what a missing bucket is to s3://. */
static ckpt_status check_folder_store(const struct remote *remote, ckpt_error *err)
{
    const char *path = remote->url + strlen(FOLDER_SCHEME);
    struct path parent;
    struct os_info above, store, local = {0};
    TRY(path_parent(&parent, path, err));
    TRY(os_stat(parent.text, &above, err));
    if (above.kind != OS_FOLDER)
        return error_set(err, CKPT_IO, "%s: there is no folder %s; mount it, or make it",
                         remote->url, parent.text);
    TRY(os_stat(path, &store, err));
    if (remote->folder.path)
        TRY(os_stat(remote->folder.path, &local, err));
    if (os_is_same_file(&store, &local) ||
        (remote->folder.path && strcmp(path, remote->folder.path) == 0))
        return error_set(err, CKPT_INVALID, "%s is the run's own folder; give another as its store",
                         remote->url);
    return CKPT_OK;
}

static ckpt_status refuse_if_head_is_lost(const struct remote *remote,
                                          const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = objects_list(checkpoint->info.path, 0, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++)
        if (head_is_id(names.at[i]))
            status = error_set(err, CKPT_DAMAGED,
                               "%s has lost its " RUN_PRIVATE "/" HEAD_NAME ", so nothing there is "
                               "changed; put that back, or copy out the folders such as %s/%s",
                               remote->url, checkpoint->info.path, names.at[i]);
    strings_clear(&names);
    return status;
}

/* Moves the usable ones of `found` into the head. */
static ckpt_status sort_out(const struct remote *remote, struct head *head, struct scan *found,
                            ckpt_error *err)
{
    ckpt_status status = CKPT_OK;
    size_t count = found->count;
    found->count = 0;
    for (size_t i = 0; i < count; i++) {
        ckpt_checkpoint *checkpoint = found->at[i];
        const ckpt_checkpoint_info *info = &checkpoint->info;
        if (status == CKPT_OK && info->condition == CKPT_IO)
            status = checkpoint_condition(checkpoint, err);
        if (status == CKPT_OK && info->condition == CKPT_DAMAGED && !checkpoint->recognised)
            status = refuse_if_head_is_lost(remote, checkpoint, err);
        if (status != CKPT_OK || info->condition != CKPT_OK || checkpoint_is_foreign(checkpoint) ||
            !head_is_id(info->id) || head_find(head, info->id)) {
            found->at[found->count++] = checkpoint;
            continue;
        }
        struct head_entry entry = entry_for(checkpoint);
        entry.flags |= HEAD_PLAIN;
        status = head_add(head, entry, &checkpoint->manifest, err);
        ckpt_checkpoint_free(checkpoint);
    }
    return status;
}

ckpt_status headless_read(struct remote *remote, struct head *head, struct scan *others,
                          ckpt_error *err)
{
    enum path_kind kind;
    if (remote->was_empty && remote->is_taking_token) /* its save has only just looked */
        return CKPT_OK;
    if (text_starts_with(remote->url, FOLDER_SCHEME))
        TRY(check_folder_store(remote, err));
    TRY(identify_path(remote->url, &kind, err));
    if (kind == PATH_FOLDER && checkpoint_step_of(path_name(remote->url)) >= 0)
        kind = PATH_CHECKPOINT; /* it holds the folders of ids */
    TRY(identify_check_run(remote->url, kind, false, err));
    remote->was_empty = kind == PATH_ABSENT;
    if (kind != PATH_RUN)
        return CKPT_OK;
    ckpt_run copy = {.path = remote->url, .options = remote->folder.options};
    TRY(run_scan(&copy, others, err));
    TRY(sort_out(remote, head, others, err));
    return head_rules_adopt(head, &copy, err);
}

ckpt_status headless_check_adoptable(const struct remote *remote, const struct scan *others,
                                     ckpt_error *err)
{
    if (!others->count)
        return CKPT_OK;
    const ckpt_checkpoint_info *info = &others->at[0]->info;
    return error_set(err, CKPT_EXISTS,
                     "cannot write to %s: %s%s; move that away, or choose another URL", remote->url,
                     info->problem ? info->problem : info->path,
                     info->problem ? "" : " is not a checkpoint that libckpt can take over");
}
