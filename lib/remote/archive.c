/* The scores of a run in a store: those in its head, and the old ones that have moved out of it. */
#include "remote/archive.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "base/path.h"
#include "checkpoint/identify.h"
#include "format/json/json.h"
#include "store/objects.h"

#define ARCHIVE_PREFIX "history-"

/* A head remembers from one to two batches of the ids that it has deleted. */

static int by_time(const void *a, const void *b)
{
    const struct manifest *left = &(*(const struct head_entry *const *)a)->facts;
    const struct manifest *right = &(*(const struct head_entry *const *)b)->facts;
    if (left->time != right->time)
        return left->time < right->time ? -1 : 1;
    return (left->step > right->step) - (left->step < right->step);
}

ckpt_status archive_scored_entries(const struct head *head, const struct head_entry ***entries,
                                   size_t *count, ckpt_error *err)
{
    size_t most = head->retired.count + head->live.count;
    *count = 0;
    *entries = (const struct head_entry **)mem_zeroed(most, sizeof(struct head_entry *));
    if (!*entries)
        return error_no_memory(err);
    for (size_t i = 0; i < most; i++) {
        const struct head_entry *entry =
            i < head->live.count ? &head->live.at[i] : &head->retired.at[i - head->live.count];
        if (entry->facts.metric_count)
            (*entries)[(*count)++] = entry;
    }
    qsort((void *)*entries, *count, sizeof(struct head_entry *), by_time);
    return CKPT_OK;
}

/* A rewound id is never forgotten, or an old disk could bring it back. */
static bool can_be_forgotten(const struct head_entry *entry)
{
    return !head_fate_keeps_data(entry->fate) && !(entry->flags & HEAD_DELETING);
}

static ckpt_status forget_batch(struct head *head, struct text *lines, ckpt_error *err)
{
    for (size_t i = 0, forgotten = 0; forgotten < ARCHIVE_BATCH;) {
        const struct manifest *facts = &head->retired.at[i].facts;
        if (!can_be_forgotten(&head->retired.at[i])) {
            i++;
            continue;
        }
        char *line = NULL;
        if (facts->metric_count)
            TRY(history_line(facts, facts->time, &line, err));
        text_add(lines, line ? line : "");
        mem_free(line);
        head_forget(head, i);
        forgotten++;
    }
    return CKPT_OK;
}

/* If the swap then fails, a later one archives them again, and a replay reports each score once. */
ckpt_status archive_old_entries(const char *url, struct head *head, ckpt_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < head->retired.count; i++)
        count += can_be_forgotten(&head->retired.at[i]);
    if (count < 2 * (size_t)ARCHIVE_BATCH)
        return CKPT_OK;
    struct text lines = {0};
    struct path name;
    char *text = NULL;
    ckpt_status status = forget_batch(head, &lines, err);
    if (status == CKPT_OK)
        status = text_finish(&lines, &text, err);
    if (status == CKPT_OK)
        status = path_format(
            &name, err, "%s/" RUN_PRIVATE "/" ARCHIVE_PREFIX "%012" PRId64 "-%08" PRIx32 ".jsonl",
            url, head->sequence, crc32_update(0, text, strlen(text)));
    if (status == CKPT_OK && *text)
        status = object_write(name.text, text, 0, NULL, err);
    text_clear(&lines);
    mem_free(text);
    return status;
}

static ckpt_status replay_object(const char *folder, const char *name,
                                 struct history_replay *replay, ckpt_error *err)
{
    struct path url;
    struct small_object object = {0};
    TRY(path_join(&url, folder, name, err));
    ckpt_status status = object_read(url.text, JSON_MAX_BYTES, &object, err);
    if (status == CKPT_OK)
        status = history_replay_lines(replay, object.bytes, object.length, url.text, err);
    small_object_clear(&object);
    return status;
}

ckpt_status archive_replay(const char *url, struct history_replay *replay, ckpt_error *err)
{
    struct path folder;
    struct strings names = {0};
    TRY(path_join(&folder, url, RUN_PRIVATE, err));
    ckpt_status status = objects_list(folder.text, 0, &names, err);
    /* A copy of a run's folder has its history under the usual name. */
    if (status == CKPT_OK && strings_contain(&names, HISTORY_NAME))
        status = replay_object(folder.text, HISTORY_NAME, replay, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++)
        if (text_starts_with(names.at[i], ARCHIVE_PREFIX))
            status = replay_object(folder.text, names.at[i], replay, err);
    strings_clear(&names);
    return status;
}

ckpt_status archive_replay_head(const struct head *head, struct history_replay *replay,
                                ckpt_error *err)
{
    const struct head_entry **entries;
    size_t count;
    TRY(archive_scored_entries(head, &entries, &count, err));
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < count; i++)
        status = history_replay_manifest(replay, &entries[i]->facts, err);
    mem_free((void *)entries);
    return status;
}
