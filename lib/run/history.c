/* Appending to the history of a run's scores, which outlives its checkpoints, and reading it. */
#include "run/history.h"

#include <string.h>

#include "base/alloc.h"
#include "format/json/json.h"
#include "os/file.h"
#include "os/folder.h"
#include "os/process.h"
#include "run/job.h"
#include "run/scan.h"

static ckpt_status history_path(struct path *path, const char *root, ckpt_error *err)
{
    return path_join(path, root, RUN_PRIVATE "/" HISTORY_NAME, err);
}

/* Starts the replay, unless that has been done. The caller clears it, also on failure. */
static ckpt_status replay_file(struct history_replay *replay, const char *path, ckpt_error *err)
{
    if (!replay->seen)
        TRY(history_replay_start(replay, err));
    char *bytes;
    size_t length;
    ckpt_status status = os_read_whole(path, JSON_MAX_BYTES, &bytes, &length, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status;
    status = history_replay_lines(replay, bytes, length, path, err);
    mem_free(bytes);
    return status;
}

ckpt_status history_replay_file(struct history_replay *replay, const char *root, ckpt_error *err)
{
    struct path path;
    TRY(history_path(&path, root, err));
    return replay_file(replay, path.text, err);
}

ckpt_status history_size(const char *root, uint64_t *size, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(history_path(&path, root, err));
    TRY(os_stat(path.text, &info, err));
    *size = info.kind == OS_FILE ? info.size : 0;
    return CKPT_OK;
}

static ckpt_status replay_rest(struct history_replay *replay, const struct os_file *file,
                               uint64_t offset, ckpt_error *err)
{
    if (file->size < offset || file->size - offset > JSON_MAX_BYTES)
        return error_set(err, CKPT_MISMATCH, "%s is not what was read before", file->path);
    size_t length = file->size - offset;
    char *bytes = mem_alloc(length + 1);
    if (!bytes)
        return error_no_memory(err);
    ckpt_status status = os_read(file, bytes, length, offset, err);
    if (status == CKPT_OK)
        status = history_replay_lines(replay, bytes, length, file->path, err);
    mem_free(bytes);
    return status;
}

ckpt_status history_replay_since(struct history_replay *replay, const char *root, uint64_t *offset,
                                 ckpt_error *err)
{
    struct path path;
    struct os_file file = {0};
    TRY(history_path(&path, root, err));
    TRY(history_replay_start(replay, err));
    ckpt_status status = os_open(&file, path.text, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND && *offset == 0 ? CKPT_OK : status;
    status = replay_rest(replay, &file, *offset, err);
    *offset = file.size;
    os_close(&file);
    return status;
}

static ckpt_status append_text(const struct os_file *file, const char *text, ckpt_error *err)
{
    uint64_t end = file->size;
    char last = '\n';
    if (end > 0)
        TRY(os_read(file, &last, 1, end - 1, err));
    if (last != '\n') /* a torn line must not swallow this one */
        TRY(os_write(file, "\n", 1, end++, err));
    return os_write(file, text, strlen(text), end, err);
}

/* The caller closes `file`. */
static ckpt_status append(struct os_file *file, const char *root, const struct manifest *manifest,
                          double time, ckpt_error *err)
{
    struct path path;
    TRY(history_path(&path, root, err));
    TRY(os_open_or_create(file, path.text, err));
    char *line;
    TRY(history_line(manifest, time, &line, err));
    ckpt_status status = append_text(file, line, err);
    mem_free(line);
    return status;
}

void history_append(const struct run_lock *lock, const struct manifest *manifest,
                    const struct io *io)
{
    history_append_at(lock, manifest, os_time(), io);
}

void history_append_at(const struct run_lock *lock, const struct manifest *manifest, double time,
                       const struct io *io)
{
    if (manifest->metric_count == 0)
        return;
    ckpt_error failure = ERROR_INIT;
    struct os_file file = {0};
    if (append(&file, lock->workplace.folder, manifest, time, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s; the scores are in the checkpoint but not in the history",
               failure.message);
    os_close(&file);
}

static bool is_recorded(const char *path, const struct manifest *manifest)
{
    struct history_replay replay = {0};
    ckpt_status status = replay_file(&replay, path, NULL);
    replay.new_scores = 0;
    if (status == CKPT_OK)
        status = history_replay_manifest(&replay, manifest, NULL);
    history_replay_clear(&replay);
    return status == CKPT_OK && replay.new_scores == 0;
}

ckpt_status history_append_synced(const struct run_lock *lock, const struct manifest *manifest,
                                  ckpt_error *err)
{
    if (manifest->metric_count == 0)
        return CKPT_OK;
    struct path folder;
    TRY(path_join(&folder, lock->workplace.folder, RUN_PRIVATE, err));
    struct os_file file = {0};
    ckpt_status status = append(&file, lock->workplace.folder, manifest, manifest->time, err);
    /* Deleting must work on a full disk, where reading it all is the only way to be sure. */
    if (status == CKPT_NO_SPACE && file.path && is_recorded(file.path, manifest))
        status = CKPT_OK;
    if (status == CKPT_OK)
        status = os_sync(&file, err);
    os_close(&file);
    return status == CKPT_OK ? os_sync_dir(folder.text, err) : status;
}

ckpt_status ckpt_run_history(ckpt_run *run, ckpt_score_fn each, void *context, ckpt_error *err)
{
    REQUIRE(run);
    REQUIRE(each);
    job_await_latest(run);
    struct path path;
    TRY(history_path(&path, run->path, err));

    /* The manifests add what the file has lost. They are read last, so as never to be stale. */
    struct scan scan = {0};
    struct history_replay replay = {.each = each, .context = context};
    ckpt_status status = history_replay_start(&replay, err);
    if (status == CKPT_OK && run->tier)
        status = run->tier->calls->history(run, true, &replay, err);
    if (status == CKPT_OK && !run->is_cache)
        status = replay_file(&replay, path.text, err);
    if (status == CKPT_OK && run->tier)
        status = run->tier->calls->history(run, false, &replay, err);
    struct io io = io_start(&run->options);
    if (replay.bad_lines)
        io_log(&io, CKPT_LOG_WARNING,
               "%s: %zu of its lines are torn or fail their checksums, so scores of deleted "
               "checkpoints may be missing",
               path.text, replay.bad_lines);
    if (status == CKPT_OK)
        status = run->settings.remote ? run_scan_tiers(run, CKPT_LATEST, &scan, err)
                                      : run_scan(run, &scan, err);
    for (size_t i = 0; status == CKPT_OK && i < scan.count; i++)
        status = history_replay_manifest(&replay, &scan.at[i]->manifest, err);
    history_replay_clear(&replay);
    scan_clear(&scan);
    return status;
}
