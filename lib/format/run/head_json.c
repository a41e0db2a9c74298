/* head.json, to and from bytes. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/json/json.h"
#include "format/json/sealed.h"
#include "format/run/head.h"

#define FORMAT_NAME "libckpt-head"
#define FORMAT_VERSION 1

/* By enum head_fate, from HEAD_PRUNED. */
static const char *const fates[] = {"pruned", "replaced", "abandoned", "rewound", "damaged", NULL};

/* By the bits of enum head_flag. */
static const char *const flag_keys[] = {"weights",  "training", "resumable",
                                        "stripped", "deleting", "plain"};

static ckpt_status bad(const char *key, ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "\"%s\" is missing or malformed", key);
}

/* An absent one is 0. */
static ckpt_status read_count(const json_t *object, const char *key, int64_t *count,
                              ckpt_error *err)
{
    const json_t *value = json_object_get(object, key);
    *count = json_integer_value(value);
    return !value || (json_is_integer(value) && *count >= 0) ? CKPT_OK : bad(key, err);
}

/* An id becomes part of a URL that is deleted, so it must be nothing else. An absent one is "". */
static ckpt_status read_id(const json_t *object, const char *key, char *id, ckpt_error *err)
{
    const json_t *value = json_object_get(object, key);
    if (value && !(json_is_string(value) && head_is_id(json_string_value(value))))
        return bad(key, err);
    snprintf(id, sizeof(struct head_id), "%s", value ? json_string_value(value) : "");
    return CKPT_OK;
}

static ckpt_status read_facts(json_t *object, struct manifest *facts, ckpt_error *err)
{
    const json_t *time = json_object_get(object, "time");
    const json_t *metrics = json_object_get(object, "metrics");
    facts->original = json_incref(object);
    TRY(read_id(object, "id", facts->id, err));
    TRY(read_count(object, "step", &facts->step, err));
    if (!facts->id[0] || !json_object_get(object, "step") || !json_is_number(time))
        return bad(facts->id[0] ? facts->id : "id", err);
    facts->time = json_number_value(time);
    facts->pinned = json_is_true(json_object_get(object, "pinned"));
    return metrics ? manifest_read_metrics(facts, object, err) : CKPT_OK;
}

static ckpt_status read_entry(json_t *object, bool live, struct head_entry *entry, ckpt_error *err)
{
    int64_t bytes, training_bytes;
    TRY(read_facts(object, &entry->facts, err));
    TRY(read_count(object, "bytes", &bytes, err));
    TRY(read_count(object, "training_bytes", &training_bytes, err));
    TRY(read_count(object, "after", &entry->after, err));
    entry->bytes = (uint64_t)bytes;
    entry->training_bytes = min_u64((uint64_t)training_bytes, entry->bytes);
    for (size_t i = 0; i < COUNT_OF(flag_keys); i++)
        entry->flags |= json_is_true(json_object_get(object, flag_keys[i])) ? 1U << i : 0;
    if (live)
        return CKPT_OK;
    const char *fate = json_string_value(json_object_get(object, "fate"));
    entry->fate = (enum head_fate)(fate ? json_find_word(fates, fate) : 0);
    return entry->fate ? CKPT_OK : bad("fate", err);
}

/* An id that is there twice could be deleted as retired while it is live. */
static ckpt_status read_entries(const json_t *root, const char *key, json_t *ids,
                                struct head_entries *entries, ckpt_error *err)
{
    const json_t *array = json_object_get(root, key);
    bool live = strcmp(key, "live") == 0;
    if (!json_is_array(array))
        return bad(key, err);
    TRY(MEM_RESERVE(entries->at, entries->capacity, json_array_size(array), err));
    for (size_t i = 0; i < json_array_size(array); i++) {
        struct head_entry *entry = &entries->at[entries->count++];
        *entry = (struct head_entry){0};
        TRY(read_entry(json_array_get(array, i), live, entry, err));
        if (json_object_get(ids, entry->facts.id) ||
            (live && i && entry[-1].facts.step >= entry->facts.step))
            return bad(key, err);
        if (json_object_set_new(ids, entry->facts.id, json_true()) != 0)
            return error_no_memory(err);
    }
    return CKPT_OK;
}

static ckpt_status read_rules(const json_t *root, struct head *head, ckpt_error *err)
{
    head->policy = json_incref(json_object_get(root, "policy"));
    head->former = json_incref(json_object_get(root, "former"));
    if (head->policy && !json_is_object(head->policy))
        return bad("policy", err);
    bool sound = !head->former || json_is_array(head->former);
    for (size_t i = 0; i < json_array_size(head->former); i++) {
        const json_t *former = json_array_get(head->former, i);
        sound &= json_is_integer(json_object_get(former, "before")) &&
                 json_is_object(json_object_get(former, "rules"));
    }
    return sound ? CKPT_OK : bad("former", err);
}

static ckpt_status read_root(const json_t *root, json_t *ids, struct head *head, ckpt_error *err)
{
    TRY(sealed_check_version(root, FORMAT_NAME, FORMAT_VERSION, err));
    TRY(read_id(root, "run", head->run.text, err));
    TRY(read_id(root, "writer", head->writer.text, err));
    TRY(read_id(root, "committer", head->committer.text, err));
    TRY(read_id(root, "token", head->token.text, err));
    TRY(read_count(root, "sequence", &head->sequence, err));
    TRY(read_count(root, "rewinds", &head->rewinds, err));
    if (!head->run.text[0] || head->sequence == INT64_MAX || head->rewinds == INT64_MAX)
        return bad("run", err);
    const char *url = json_string_value(json_object_get(root, "url"));
    if (url && !(head->url = mem_string(url)))
        return error_no_memory(err);
    TRY(read_rules(root, head, err));
    TRY(read_entries(root, "live", ids, &head->live, err));
    return read_entries(root, "retired", ids, &head->retired, err);
}

ckpt_status head_parse(const char *bytes, size_t length, const char *path, struct head *head,
                       ckpt_error *err)
{
    *head = (struct head){0};
    TRY(sealed_parse(bytes, length, path, "head", &head->original, err));
    json_t *ids = json_object();
    ckpt_status status = ids ? read_root(head->original, ids, head, err) : error_no_memory(err);
    json_decref(ids);
    if (status == CKPT_OK)
        return CKPT_OK;
    head_clear(head);
    return error_prepend(err, status, "%s: ", path);
}

/* Writing. Each step returns false without memory. What has its default is left out. */

static bool put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

static bool leave_out(json_t *object, const char *key)
{
    json_object_del(object, key);
    return true;
}

static bool put_text(json_t *object, const char *key, const char *text)
{
    return text && *text ? put(object, key, json_string(text)) : leave_out(object, key);
}

static bool put_count(json_t *object, const char *key, uint64_t count)
{
    return count ? put(object, key, json_integer((json_int_t)count)) : leave_out(object, key);
}

static bool put_truth(json_t *object, const char *key, bool truth)
{
    return truth ? put(object, key, json_true()) : leave_out(object, key);
}

static bool put_shared(json_t *object, const char *key, json_t *value)
{
    return value ? put(object, key, json_incref(value)) : leave_out(object, key);
}

static bool put_entry(json_t *object, const struct head_entry *entry)
{
    const struct manifest *facts = &entry->facts;
    bool done = (!facts->original || json_object_update(object, facts->original) == 0) &&
                put(object, "step", json_integer(facts->step)) &&
                put_text(object, "id", facts->id) && put(object, "time", json_real(facts->time)) &&
                put_text(object, "fate", entry->fate ? fates[entry->fate - 1] : NULL) &&
                put_truth(object, "pinned", facts->pinned) &&
                (facts->metric_count ? put(object, "metrics", manifest_metrics_to_json(facts))
                                     : leave_out(object, "metrics")) &&
                put_count(object, "after", (uint64_t)entry->after) &&
                put_count(object, "bytes", entry->bytes) &&
                put_count(object, "training_bytes", entry->training_bytes);
    for (size_t i = 0; done && i < COUNT_OF(flag_keys); i++)
        done = put_truth(object, flag_keys[i], entry->flags & 1U << i);
    return done;
}

static bool put_entries(json_t *root, const char *key, const struct head_entries *entries)
{
    json_t *array = json_array();
    bool done = put(root, key, array);
    for (size_t i = 0; done && i < entries->count; i++) {
        json_t *object = json_object();
        done = json_array_append_new(array, object) == 0 && put_entry(object, &entries->at[i]);
    }
    return done;
}

static bool put_root(json_t *root, const struct head *head)
{
    return put(root, "checksum", json_from_crc(0)) &&
           (!head->original || json_object_update(root, head->original) == 0) &&
           put_text(root, "format", FORMAT_NAME) && put_count(root, "version", FORMAT_VERSION) &&
           put_text(root, "url", head->url) && put_text(root, "token", head->token.text) &&
           put_text(root, "run", head->run.text) &&
           put_count(root, "sequence", (uint64_t)head->sequence) &&
           put_count(root, "rewinds", (uint64_t)head->rewinds) &&
           put_text(root, "writer", head->writer.text) &&
           put_text(root, "committer", head->committer.text) &&
           put_shared(root, "policy", head->policy) && put_shared(root, "former", head->former) &&
           put_entries(root, "live", &head->live) && put_entries(root, "retired", &head->retired);
}

ckpt_status head_to_text(const struct head *head, char **text, ckpt_error *err)
{
    *text = NULL;
    json_t *root = json_object();
    ckpt_status status =
        put_root(root, head) ? sealed_to_text(root, text, err) : error_no_memory(err);
    json_decref(root);
    if (status != CKPT_OK || strlen(*text) <= HEAD_MAX_BYTES)
        return status;
    mem_free(*text);
    *text = NULL;
    return error_set(err, CKPT_LIMIT, "a run's " HEAD_NAME " cannot pass %u MiB; keep fewer",
                     HEAD_MAX_BYTES >> 20);
}
