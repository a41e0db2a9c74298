/* Reading each key of a rules file into a ckpt_restore_rules. */
#include "format/restore_rules.h"

#include "base/alloc.h"
#include "format/json/json.h"

/* The rules, with all that they point to. Their strings are the document's. */
struct parsed_rules {
    ckpt_restore_rules rules;
    json_t *document;
    const char **skip, **only, **resize, **rename;
    ckpt_remap *remaps;
    int64_t *rows; /* of all the remaps, back to back */
};

static const char *const keys[] = {"skip",   "only",   "rename", "resize",      "remap",
                                   "strict", "shrink", "cast",   "base_prefix", NULL};

static ckpt_status read_patterns(const json_t *document, const char *key, const char ***list,
                                 ckpt_error *err)
{
    const json_t *value = json_member(document, key);
    if (!value)
        return CKPT_OK;
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    *list = mem_zeroed(count + 1, sizeof **list);
    if (!*list)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        (*list)[i] = json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        if (!(*list)[i])
            return error_set(err, CKPT_INVALID,
                             "%s must be a pattern in double quotes, or a list of them", key);
    }
    return CKPT_OK;
}

static ckpt_status read_rename(struct parsed_rules *parsed, ckpt_error *err)
{
    json_t *pairs = json_member(parsed->document, "rename");
    if (!pairs)
        return CKPT_OK;
    if (!json_is_object(pairs))
        return error_set(err, CKPT_INVALID, "rename must be an object, as in {\"old\": \"new\"}");
    const char **next = parsed->rename = mem_zeroed(2 * json_object_size(pairs) + 1, sizeof *next);
    if (!next)
        return error_no_memory(err);
    for (void *at = json_object_iter(pairs); at; at = json_object_iter_next(pairs, at), next += 2) {
        next[0] = json_object_iter_key(at);
        next[1] = json_string_value(json_object_iter_value(at));
        if (!next[1])
            return error_set(err, CKPT_INVALID,
                             "rename: the replacement for \"%.200s\" must be text in double quotes",
                             next[0]);
    }
    return CKPT_OK;
}

static ckpt_status read_rows(const char *pattern, const json_t *list, int64_t *rows,
                             ckpt_error *err)
{
    if (!json_is_array(list))
        return error_set(err, CKPT_INVALID, "remap: \"%.200s\" must have a list of rows", pattern);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *row = json_array_get(list, i);
        rows[i] = json_integer_value(row);
        if (!json_is_integer(row) || rows[i] < -1)
            return error_set(err, CKPT_INVALID,
                             "remap: index %zu of \"%.200s\" must be a row number or -1, without "
                             "quotes or a decimal point",
                             i, pattern);
    }
    return CKPT_OK;
}

static ckpt_status read_remap(struct parsed_rules *parsed, ckpt_error *err)
{
    json_t *lists = json_member(parsed->document, "remap");
    if (!lists)
        return CKPT_OK;
    if (!json_is_object(lists))
        return error_set(err, CKPT_INVALID, "remap must be an object, as in {\"wte\": [2, 0, -1]}");
    size_t total = 0;
    for (void *at = json_object_iter(lists); at; at = json_object_iter_next(lists, at))
        total += json_array_size(json_object_iter_value(at));
    ckpt_remap *remap = parsed->remaps = mem_zeroed(json_object_size(lists), sizeof *remap);
    int64_t *rows = parsed->rows = mem_zeroed(total, sizeof *rows);
    if (!remap || !rows)
        return error_no_memory(err);
    const ckpt_remap **link = &parsed->rules.remap;
    for (void *at = json_object_iter(lists); at; at = json_object_iter_next(lists, at), remap++) {
        const json_t *list = json_object_iter_value(at);
        *remap = (ckpt_remap){.size = sizeof *remap,
                              .pattern = json_object_iter_key(at),
                              .count = json_array_size(list),
                              .rows = rows};
        TRY(read_rows(remap->pattern, list, rows, err));
        rows += remap->count;
        *link = remap;
        link = &remap->next;
    }
    return CKPT_OK;
}

/* Sets `flag` if the key is there and has the value `when`. */
static ckpt_status read_flag(struct parsed_rules *parsed, const char *key, bool when, uint32_t flag,
                             ckpt_error *err)
{
    const json_t *value = json_member(parsed->document, key);
    if (value && !json_is_boolean(value))
        return error_set(err, CKPT_INVALID, "%s must be true or false, without quotes", key);
    if (value && json_is_true(value) == when)
        parsed->rules.flags |= flag;
    return CKPT_OK;
}

static ckpt_status read_rules(struct parsed_rules *parsed, ckpt_error *err)
{
    ckpt_restore_rules *rules = &parsed->rules;
    TRY(json_check_keys(parsed->document, keys, err));
    TRY(read_patterns(parsed->document, "skip", &parsed->skip, err));
    TRY(read_patterns(parsed->document, "only", &parsed->only, err));
    if (parsed->only && !*parsed->only)
        return error_set(
            err, CKPT_INVALID,
            "only is empty, so nothing would be taken; leave it out to take everything");
    TRY(read_patterns(parsed->document, "resize", &parsed->resize, err));
    TRY(read_rename(parsed, err));
    TRY(read_remap(parsed, err));
    TRY(read_flag(parsed, "strict", false, CKPT_RESTORE_PARTIAL, err));
    TRY(read_flag(parsed, "cast", false, CKPT_RESTORE_NO_CAST, err));
    TRY(read_flag(parsed, "shrink", true, CKPT_RESTORE_SHRINK, err));
    rules->size = sizeof *rules;
    rules->skip = parsed->skip;
    rules->only = parsed->only;
    rules->resize = parsed->resize;
    rules->rename = parsed->rename;
    return json_read_text(parsed->document, "base_prefix", &rules->base_prefix, err);
}

ckpt_status restore_rules_parse(const char *bytes, size_t length, const char *path,
                                ckpt_restore_rules **rules, ckpt_error *err)
{
    json_t *document;
    ckpt_status status = json_parse_object(bytes, length, path, CKPT_INVALID, &document, err);
    if (status == CKPT_INVALID)
        return error_append(err, status, "; rules look like {\"skip\": [\"head\"]}");
    TRY(status);
    struct parsed_rules *parsed = mem_zeroed(1, sizeof *parsed);
    if (!parsed) {
        json_decref(document);
        return error_no_memory(err);
    }
    parsed->document = document;
    status = read_rules(parsed, err);
    if (status != CKPT_OK) {
        ckpt_restore_rules_free(&parsed->rules);
        return error_prepend(err, status, "%s: ", path);
    }
    *rules = &parsed->rules;
    return CKPT_OK;
}

void ckpt_restore_rules_free(ckpt_restore_rules *rules)
{
    struct parsed_rules *parsed = (struct parsed_rules *)rules;
    if (!parsed)
        return;
    json_decref(parsed->document);
    mem_free(parsed->skip);
    mem_free(parsed->only);
    mem_free(parsed->resize);
    mem_free(parsed->rename);
    mem_free(parsed->remaps);
    mem_free(parsed->rows);
    mem_free(parsed);
}
