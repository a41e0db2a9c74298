/* history.jsonl, the scores of a run, to and from bytes. */
#include "format/run/history.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/crc32.h"
#include "format/json/json.h"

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

ckpt_status history_line(const struct manifest *manifest, double time, char **line, ckpt_error *err)
{
    *line = NULL;
    json_t *json = make_line(manifest, time);
    ckpt_status status = json ? json_to_text(json, JSON_COMPACT, line, err) : error_no_memory(err);
    json_decref(json);
    TRY(status);
    memcpy(*line, opening_of(*line, strlen(*line) - 1).text, COVERED_FROM);
    return CKPT_OK;
}

ckpt_status history_replay_start(struct history_replay *replay, ckpt_error *err)
{
    replay->seen = json_object();
    return replay->seen ? CKPT_OK : error_no_memory(err);
}

void history_replay_clear(struct history_replay *replay)
{
    json_decref(replay->seen);
}

static ckpt_status replay_line(struct history_replay *replay, const json_t *line, ckpt_error *err)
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
        replay->new_scores++;
        ckpt_score entry = {sizeof entry, .step = json_integer_value(step), .metric = metric,
                            .value = score, .time = json_number_value(time)};
        if (replay->each)
            replay->each(replay->context, &entry);
    }
    return json_object_set(replay->seen, id, metrics) == 0 ? CKPT_OK : error_no_memory(err);
}

ckpt_status history_replay_manifest(struct history_replay *replay, const struct manifest *manifest,
                                    ckpt_error *err)
{
    json_t *line = make_line(manifest, manifest->time);
    ckpt_status status = line ? replay_line(replay, line, err) : error_no_memory(err);
    json_decref(line);
    return status;
}

ckpt_status history_replay_lines(struct history_replay *replay, const char *bytes, size_t length,
                                 const char *path, ckpt_error *err)
{
    ckpt_status status = CKPT_OK;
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
    return status;
}
