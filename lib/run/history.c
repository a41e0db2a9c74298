/*
 * The history of a run's scores, which outlives its checkpoints.
 *
 * A line holds all the scores of one checkpoint, and reading reports only what is news. So a writer
 * that cannot know whether an earlier line reached the disk simply writes it again.
 */
#include "run/history.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "format/json/json.h"
#include "os/file.h"
#include "os/folder.h"
#include "os/process.h"

#define HISTORY "history.jsonl"
#define LINE_VERSION 1 /* which a line without a "version" has */

/* A line starts with these bytes and eight digits: the CRC-32 of the rest, without the newline. */
#define OPENING "{\"checksum\":\""

enum { CRC_DIGITS = 8, COVERED_FROM = sizeof OPENING - 1 + CRC_DIGITS };

struct opening {
    char text[COVERED_FROM + 1];
};

static struct opening opening_of(const char *line, size_t length)
{
    struct opening opening;
    snprintf(opening.text, sizeof opening.text, OPENING "%08" PRIx32,
             crc32_update(0, line + COVERED_FROM, length - COVERED_FROM));
    return opening;
}

static bool is_intact(const char *line, size_t length)
{
    return length > COVERED_FROM && memcmp(line, opening_of(line, length).text, COVERED_FROM) == 0;
}

static ckpt_status history_path(struct path *path, const char *root, ckpt_error *err)
{
    return path_join(path, root, RUN_PRIVATE "/" HISTORY, err);
}

/* NULL without memory. */
static json_t *make_line(const struct manifest *manifest, double time)
{
    json_t *metrics = manifest_metrics_to_json(manifest);
    if (!metrics)
        return NULL;
    json_t *line =
        json_pack("{sssIsssfsO}", "checksum", "00000000", "step", (json_int_t)manifest->step, "id",
                  manifest->id, "time", time, "metrics", metrics);
    json_decref(metrics);
    return line;
}

struct replay {
    json_t *seen; /* id -> metric -> the value last reported */
    size_t news;
    size_t bad_lines;
    ckpt_score_fn each; /* optional */
    void *context;
};

static ckpt_status replay_line(struct replay *replay, const json_t *line, ckpt_error *err)
{
    const char *id = json_string_value(json_object_get(line, "id"));
    const json_t *step = json_object_get(line, "step");
    const json_t *time = json_object_get(line, "time");
    json_t *metrics = json_object_get(line, "metrics");
    if (!id || !json_is_integer(step) || !json_is_number(time) || !json_is_object(metrics))
        return CKPT_OK;

    const json_t *before = json_object_get(replay->seen, id);
    const char *metric;
    json_t *value;
    json_object_foreach(metrics, metric, value)
    {
        double score;
        if (!json_to_score(value, &score) || json_equal(value, json_object_get(before, metric)))
            continue;
        replay->news++;
        ckpt_score told = {sizeof told, .step = json_integer_value(step), .metric = metric,
                           .value = score, .time = json_number_value(time)};
        if (replay->each)
            replay->each(replay->context, &told);
    }
    return json_object_set(replay->seen, id, metrics) == 0 ? CKPT_OK : error_no_memory(err);
}

static ckpt_status replay_manifest(struct replay *replay, const struct manifest *manifest,
                                   ckpt_error *err)
{
    json_t *line = make_line(manifest, manifest->time);
    ckpt_status status = line ? replay_line(replay, line, err) : error_no_memory(err);
    json_decref(line);
    return status;
}

/* Starts a replay with the file, passing over bad lines. The caller releases replay->seen. */
static ckpt_status replay_file(struct replay *replay, const char *path, ckpt_error *err)
{
    replay->seen = json_object();
    if (!replay->seen)
        return error_no_memory(err);
    char *bytes;
    size_t length;
    ckpt_status status = os_read_whole(path, JSON_MAX_BYTES, &bytes, &length, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status;

    for (size_t start = 0, end; status == CKPT_OK && start < length; start = end + 1) {
        const char *newline = memchr(bytes + start, '\n', length - start);
        end = newline ? (size_t)(newline - bytes) : length;
        if (!is_intact(bytes + start, end - start)) {
            replay->bad_lines++;
            continue;
        }
        json_t *line = NULL;
        status = json_parse_object(bytes + start, end - start, path, CKPT_DAMAGED, &line, err);
        if (json_integer_value(json_object_get(line, "version")) > LINE_VERSION)
            status = error_set(err, CKPT_TOO_NEW, "%s: has lines by a later libckpt", path);
        else if (status == CKPT_OK)
            status = replay_line(replay, line, err);
        else if (status != CKPT_NO_MEMORY)
            status = CKPT_OK;
        json_decref(line);
    }
    mem_free(bytes);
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
    json_t *line = make_line(manifest, time);
    char *text = NULL;
    ckpt_status status = line ? json_to_text(line, JSON_COMPACT, &text, err) : error_no_memory(err);
    if (status == CKPT_OK) {
        memcpy(text, opening_of(text, strlen(text) - 1).text, COVERED_FROM);
        status = append_text(file, text, err);
    }
    mem_free(text);
    json_decref(line);
    return status;
}

void history_note(const struct run_lock *lock, const struct manifest *manifest, const struct io *io)
{
    if (manifest->metric_count == 0)
        return;
    ckpt_error failure = ERROR_INIT;
    struct os_file file = {0};
    if (append(&file, lock->place.folder, manifest, os_time(), &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s; the scores are in the checkpoint but not in the history",
               failure.message);
    os_close(&file);
}

static bool is_recorded(const char *path, const struct manifest *manifest)
{
    struct replay replay = {0};
    ckpt_status status = replay_file(&replay, path, NULL);
    replay.news = 0;
    if (status == CKPT_OK)
        status = replay_manifest(&replay, manifest, NULL);
    json_decref(replay.seen);
    return status == CKPT_OK && replay.news == 0;
}

ckpt_status history_secure(const struct run_lock *lock, const struct manifest *manifest,
                           ckpt_error *err)
{
    if (manifest->metric_count == 0)
        return CKPT_OK;
    struct path folder;
    TRY(path_join(&folder, lock->place.folder, RUN_PRIVATE, err));
    struct os_file file = {0};
    ckpt_status status = append(&file, lock->place.folder, manifest, manifest->time, err);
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
    run_settle(run);
    struct path path;
    TRY(history_path(&path, run->path, err));

    /* The manifests add what the file has lost. They are read last, so as never to be stale. */
    struct scan scan = {0};
    struct replay replay = {.each = each, .context = context};
    ckpt_status status = replay_file(&replay, path.text, err);
    struct io io = io_start(&run->options);
    if (replay.bad_lines)
        io_log(&io, CKPT_LOG_WARNING,
               "%s: %zu of its lines are torn or fail their checksums, so scores of deleted "
               "checkpoints may be missing",
               path.text, replay.bad_lines);
    if (status == CKPT_OK)
        status = run_scan(run, &scan, err);
    for (size_t i = 0; status == CKPT_OK && i < scan.count; i++)
        status = replay_manifest(&replay, &scan.at[i]->manifest, err);
    json_decref(replay.seen);
    scan_clear(&scan);
    return status;
}
