/* The checkpoint that an incremental save shares files with: finding it, and damage to it. */
#include "save/previous.h"

#include <inttypes.h>

#include "io/plain.h"
#include "io/share.h"
#include "read/reader.h"
#include "run/damage.h"
#include "run/scan.h"

/* Leaves `found` NULL unless the step is a real folder with a manifest. */
static ckpt_status read_step(const ckpt_run *run, int64_t step, ckpt_checkpoint **found,
                             ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_format(&path, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, run->path, step));
    if (step < 0 || os_lstat(path.text, &info, NULL) != CKPT_OK || info.kind != OS_FOLDER)
        return CKPT_OK;
    if (checkpoint_read(run->path, path.text, step, &run->options, found, NULL) == CKPT_NO_MEMORY)
        return error_no_memory(err);
    if (*found && (!(*found)->recognised || checkpoint_is_foreign(*found))) {
        ckpt_checkpoint_free(*found);
        *found = NULL;
    }
    return CKPT_OK;
}

/* The highest up to `step`; or else, in a rewind to before them all, the lowest; or -1. */
static int64_t nearest_step(const struct strings *names, int64_t step)
{
    int64_t below = -1, above = -1;
    for (size_t i = 0; i < names->count; i++) {
        int64_t other = checkpoint_step_of(names->at[i]);
        if (other <= step && other > below)
            below = other;
        if (other > step && (above < 0 || other < above))
            above = other;
    }
    return below >= 0 ? below : above;
}

ckpt_status previous_find(const ckpt_run *run, int64_t step, ckpt_checkpoint **previous,
                          ckpt_error *err)
{
    *previous = NULL;
    int64_t last_step = run->last_step;
    if (last_step <= step)
        TRY(read_step(run, last_step, previous, err));
    if (*previous)
        return CKPT_OK;
    struct strings names = {0};
    ckpt_status status = os_list(run->path, &names, err);
    if (status == CKPT_OK)
        status = read_step(run, nearest_step(&names, step), previous, err);
    strings_clear(&names);
    return status;
}

static ckpt_status verify_file(const ckpt_checkpoint *checkpoint, const struct file_record *file,
                               struct io *io, ckpt_error *problem)
{
    struct path path;
    TRY(path_join(&path, checkpoint->info.path, file->name, problem));
    if (!file->tensors)
        return plain_verify(path.text, file, io, problem);
    ckpt_reader *reader = NULL;
    struct file_records alone = {.at = (struct file_record *)file, .count = 1};
    TRY(reader_open_partial(checkpoint->info.path, &alone, NULL, &io->options, &reader, problem));
    ckpt_status status = reader_verify(reader, io, problem);
    ckpt_reader_free(reader);
    return status;
}

static struct os_info look_at(const ckpt_checkpoint *checkpoint, const struct file_record *file)
{
    struct path path;
    struct os_info info;
    bool seen = path_join(&path, checkpoint->info.path, file->name, NULL) == CKPT_OK &&
                os_lstat(path.text, &info, NULL) == CKPT_OK;
    return seen ? info : (struct os_info){.kind = OS_ABSENT};
}

static bool is_recorded_alike(const struct file_record *a, const struct file_record *b)
{
    return a->size == b->size && a->crc == b->crc && a->tensors == b->tensors;
}

/* A hard link has the damage for certain. A reflink has that of the disk, but not that of a write.
 */
static bool has_damaged_twin(const ckpt_checkpoint *checkpoint, const struct file_record *damaged,
                             const struct os_info *inode, struct io *io)
{
    for (size_t e = 0; e < checkpoint->manifest.entry_count; e++) {
        const struct file_records *files = &checkpoint->manifest.entries[e].files;
        for (const struct file_record *file = files->at; file < files->at + files->count; file++) {
            if (!is_recorded_alike(file, damaged))
                continue;
            struct os_info info = look_at(checkpoint, file);
            ckpt_error problem = ERROR_INIT;
            if (os_is_same_file(&info, inode) ||
                (share_is_possible(&info) &&
                 checkpoint_detect_race(checkpoint, verify_file(checkpoint, file, io, &problem),
                                        &problem) == CKPT_DAMAGED))
                return true;
        }
    }
    return false;
}

/* Otherwise a damaged checkpoint could go on holding a slot, at the cost of a sound one. */
static ckpt_status record_damage(ckpt_run *run, const ckpt_checkpoint *previous,
                                 const struct file_record *file, struct io *io, ckpt_error *err)
{
    struct os_info inode = look_at(previous, file);
    struct scan scan;
    TRY(run_scan(run, &scan, err));
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < scan.count; i++)
        if (!checkpoint_is_foreign(scan.at[i]) && has_damaged_twin(scan.at[i], file, &inode, io))
            status = damage_record(run, scan.at[i], err);
    scan_clear(&scan);
    return status;
}

/* Its own checksums tell whether an old file that differs was damaged, or the state has changed. */
static ckpt_status look_for_damage(ckpt_run *run, const struct stage *stage,
                                   const struct file_record *old, struct io *io, ckpt_error *err)
{
    ckpt_error problem = ERROR_INIT;
    ckpt_status status = checkpoint_detect_race(
        stage->previous, verify_file(stage->previous, old, io, &problem), &problem);
    if (status == CKPT_OK || status == CKPT_NOT_FOUND)
        return CKPT_OK;
    if (status == CKPT_NO_MEMORY)
        return error_copy(err, &problem);
    io_log(io, CKPT_LOG_WARNING,
           "%s; step %" PRId64 " gets a new copy, but any checkpoint that shares that file is "
           "affected too",
           problem.message, stage->manifest.step);
    return status == CKPT_DAMAGED ? record_damage(run, stage->previous, old, io, err) : CKPT_OK;
}

/* The link is made outside the staging folder, where any name may be the caller's. */
static ckpt_status replace_by_link(const struct stage *stage, struct workdir *scratch,
                                   const struct file_record *old, struct file_record *record,
                                   struct io *io, enum share_outcome *outcome, ckpt_error *err)
{
    struct path written, link;
    struct os_info info;
    if (!scratch->path)
        TRY(workdir_open(scratch, &stage->workplace, err));
    TRY(path_join(&written, stage->work.path, record->name, err));
    TRY(os_lstat(written.text, &info, err));
    struct io like_written = *io;
    like_written.keeps_mode = true;
    like_written.mode = info.mode;
    TRY(path_join(&link, scratch->path, "link", err));
    TRY(share_copy((struct old_file){stage->previous->info.path, old}, written.text, link.text,
                   &like_written, record, outcome, err));
    if (*outcome != SHARE_DONE)
        return CKPT_OK;
    /* The caller may have linked the old file itself, and then the rename does nothing. */
    TRY(os_rename(link.text, written.text, err));
    return os_remove_file(link.text, err);
}

static ckpt_status share_written(ckpt_run *run, const struct stage *stage, struct workdir *scratch,
                                 const struct file_record *old, struct file_record *record,
                                 struct io *io, ckpt_error *err)
{
    if (!share_is_worthwhile(old))
        return CKPT_OK;
    if (is_recorded_alike(old, record)) {
        enum share_outcome outcome;
        TRY(replace_by_link(stage, scratch, old, record, io, &outcome, err));
        return outcome == SHARE_DIFFERS ? look_for_damage(run, stage, old, io, err) : CKPT_OK;
    }
    /* What changes at every step is not worth a read. What has been shared is. */
    struct os_info info = look_at(stage->previous, old);
    return share_is_read_only(&info) ? look_for_damage(run, stage, old, io, err) : CKPT_OK;
}

ckpt_status previous_share_written(ckpt_run *run, struct stage *stage, const struct io *io,
                                   ckpt_error *err)
{
    struct io silent = io_without_progress(io);
    struct workdir scratch = {0};
    ckpt_status status = CKPT_OK;
    for (size_t e = 0; status == CKPT_OK && e < stage->manifest.entry_count; e++) {
        const struct manifest_entry *entry = &stage->manifest.entries[e];
        const struct file_records *old = stage_old_files(stage, entry->name, entry->is_item);
        for (size_t i = 0; status == CKPT_OK && i < old->count && i < entry->files.count; i++)
            if (!entry->files.at[i].shared)
                status = share_written(run, stage, &scratch, &old->at[i], &entry->files.at[i],
                                       &silent, err);
    }
    workdir_close(&scratch);
    return status;
}
