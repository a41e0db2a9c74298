/* Making a local copy of a checkpoint in the store. */
#include "remote/download.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "io/plain.h"
#include "io/watch.h"
#include "remote/copies.h"
#include "remote/files.h"
#include "remote/marks.h"
#include "remote/reconcile.h"
#include "run/aside.h"
#include "run/damage.h"
#include "run/folder.h"

struct job {
    ckpt_run *run;
    const ckpt_checkpoint *copy;
    struct io *io;
    struct workdir work;
    struct tiers tiers;
    struct scan there;
    struct aside damaged;
};

static ckpt_status write_manifest(struct job *job, const struct head_entry *entry, ckpt_error *err)
{
    struct path path;
    struct manifest manifest;
    char *text = NULL;
    TRY(path_join(&path, job->work.path, MANIFEST_NAME, err));
    TRY(manifest_copy(&manifest, &job->copy->manifest, err));
    manifest.unsynced = !io_is_durable(job->io);
    ckpt_status status = manifest_copy_facts(&manifest, &entry->facts, err);
    if (status == CKPT_OK)
        status = marks_take(&manifest, &job->tiers.head.run, &entry->facts, err);
    if (status == CKPT_OK)
        status = manifest_to_text(&manifest, &text, err);
    if (status == CKPT_OK)
        status = plain_write(path.text, text, strlen(text), job->io, NULL, err);
    mem_free(text);
    manifest_clear(&manifest);
    return status;
}

/* It may have been rewound during a long download, and must not come back as a local copy. */
static ckpt_status make_ready(struct job *job, ckpt_error *err)
{
    struct remote *remote = remote_of(job->run->tier);
    TRY(tiers_read(&job->tiers, remote, &remote->folder, err));
    const struct head_entry *entry = head_find_save(&job->tiers.head, &job->copy->manifest);
    if (!entry || entry->fate != HEAD_LIVE)
        return error_set(err, CKPT_NOT_FOUND, "%s has been deleted or saved anew",
                         job->copy->info.path);
    TRY(write_manifest(job, entry, err));
    if (remote->mode == REMOTE_RECALLED)
        return CKPT_OK;
    return reconcile(&job->tiers, (struct reconciling){.deletes = remote->mode == REMOTE_CACHED},
                     job->io, err);
}

static ckpt_status publish(struct job *job, struct run_lock *lock, const char *name,
                           ckpt_error *err)
{
    int64_t step = job->copy->info.step;
    TRY(run_scan_for(job->run, step, &job->there, err));
    const ckpt_checkpoint *there = scan_find(&job->there, step);
    bool is_same = there && strcmp(there->info.id, job->copy->info.id) == 0;
    bool replacing = is_same && there->info.condition == CKPT_OK;
    if (replacing && there->manifest.entry_count >= job->copy->manifest.entry_count)
        return CKPT_OK;
    if (replacing) {
        TRY(aside_extras(lock, there, job->io, err));
    } else if (there && !checkpoint_is_foreign(there) &&
               (there->info.condition == CKPT_DAMAGED ||
                remote_of(job->run->tier)->mode == REMOTE_CACHED)) {
        TRY(strings_add(&job->damaged.names, name, err));
        TRY(aside_move(&job->damaged, lock, ASIDE_DAMAGED, err));
        io_log(job->io, CKPT_LOG_WARNING, "moved the local %s to %s, and took the store's copy",
               name, job->damaged.path);
    } else if (there) {
        return error_set(err, CKPT_EXISTS, "%s is in the way of %s; move it away", there->info.path,
                         job->copy->info.path);
    }
    TRY(replace_publish(&lock->workplace, &job->work, name, replacing, job->io, err));
    damage_forget(job->run, job->copy->info.id);
    return CKPT_OK;
}

static ckpt_status fetch_and_publish(struct job *job, ckpt_error *err)
{
    struct workplace workplace = run_workplace(job->run);
    struct path name;
    TRY(path_format(&name, err, CHECKPOINT_PREFIX "%" PRId64, job->copy->info.step));
    TRY(run_folder_create(job->run->path, job->io, err));
    workdir_reap(&workplace, job->io);
    TRY(workdir_open(&job->work, &workplace, err));
    ckpt_status status = files_download(job->copy, job->work.path, job->io, err);
    if (status == CKPT_DAMAGED)
        TRY(damage_record(job->run, job->copy, err));
    TRY(status);
    status = make_ready(job, err);
    if (status != CKPT_OK) /* damage to the head is none of this checkpoint's */
        return status == CKPT_DAMAGED ? error_reclassify(err, CKPT_IO) : status;
    struct run_lock lock;
    status = run_lock(&lock, job->run->path, job->io, err);
    if (status == CKPT_OK)
        status = publish(job, &lock, name.text, err);
    run_unlock(&lock);
    return status;
}

static ckpt_status open_local(struct job *job, ckpt_checkpoint **local, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &job->copy->info;
    scan_clear(&job->there);
    TRY(run_scan_for(job->run, info->step, &job->there, err));
    const ckpt_checkpoint *there = scan_find(&job->there, info->step);
    if (!there || strcmp(there->info.id, info->id) != 0)
        return error_set(err, CKPT_NOT_FOUND, "the copy of %s has been deleted", info->path);
    TRY(checkpoint_condition(there, err));
    *local = checkpoint_retain(there);
    (*local)->info.uploaded = 1;
    io_log(job->io, CKPT_LOG_INFO, "downloaded %s to %s", info->path, there->info.path);
    return CKPT_OK;
}

ckpt_status download(ckpt_run *run, const ckpt_checkpoint *copy, struct io *io,
                     ckpt_checkpoint **local, ckpt_error *err)
{
    struct job job = {.run = run, .copy = copy, .io = io};
    struct watch watch;
    ckpt_options options = io->options;
    *local = NULL;
    io->options.flags &= ~(uint32_t)CKPT_NO_SYNC;
    io->options.flags |= run->is_cache ? CKPT_NO_SYNC : 0;
    watch_begin_io(&watch, io);
    ckpt_status status = fetch_and_publish(&job, err);
    watch_end(&watch);
    if (status == CKPT_OK)
        status = open_local(&job, local, err);
    io->options = options;
    workdir_close(&job.work);
    aside_clear(&job.damaged);
    scan_clear(&job.there);
    tiers_clear(&job.tiers);
    return status;
}

static ckpt_status prefer_whole_copy(ckpt_checkpoint **chosen, ckpt_error *err)
{
    ckpt_checkpoint *copy;
    ckpt_status status = copy_find(*chosen, &copy, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status;
    bool has_more = copy->info.condition == CKPT_OK &&
                    copy->manifest.entry_count > (*chosen)->manifest.entry_count;
    ckpt_checkpoint_free(has_more ? *chosen : copy);
    if (has_more)
        *chosen = copy;
    return CKPT_OK;
}

ckpt_status download_if_needed(ckpt_run *run, ckpt_checkpoint **chosen, struct io *io,
                               ckpt_error *err)
{
    const ckpt_checkpoint *first = *chosen;
    if (first->info.local && first->info.uploaded && run->settings.remote &&
        !manifest_bytes(&first->manifest, CKPT_ITEM_TRAINING))
        TRY(prefer_whole_copy(chosen, err));
    if ((*chosen)->info.local)
        return CKPT_OK;
    ckpt_checkpoint *local;
    io_expect(io, (*chosen)->info.bytes);
    TRY(download(run, *chosen, io, &local, err));
    ckpt_checkpoint_free(*chosen);
    *chosen = local;
    return CKPT_OK;
}
