/* The ledger of a sweep, to and from bytes. */
#include "format/run/ledger.h"

#include <string.h>

#include "format/json/json.h"

#define LEDGER_VERSION 1

ckpt_status ledger_start(struct ledger *ledger, ckpt_error *err)
{
    *ledger = (struct ledger){.root = json_pack("{s:i, s:{}}", "version", LEDGER_VERSION, "runs")};
    ledger->runs = json_object_get(ledger->root, "runs");
    return ledger->runs ? CKPT_OK : error_no_memory(err);
}

/* Whether `object` is one, and each of its values is sound. */
static bool all_are(json_t *object, bool (*is_sound)(json_t *value))
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (!is_sound(json_object_iter_value(at)))
            return false;
    return json_is_object(object);
}

static bool is_score(json_t *value)
{
    return json_to_score(value, &(double){0});
}

static bool is_checkpoint(json_t *value)
{
    return json_is_integer(json_object_get(value, "step")) &&
           all_are(json_object_get(value, "metrics"), is_score);
}

static bool is_run(json_t *value)
{
    const json_t *earlier = json_object_get(value, "earlier");
    return json_is_object(json_object_get(value, "parameters")) &&
           (!earlier || json_is_array(earlier)) &&
           all_are(json_object_get(value, "checkpoints"), is_checkpoint);
}

ckpt_status ledger_parse(const char *bytes, size_t length, const char *path, struct ledger *ledger,
                         ckpt_error *err)
{
    *ledger = (struct ledger){0};
    TRY(json_parse_object(bytes, length, path, CKPT_DAMAGED, &ledger->root, err));
    json_int_t version = json_integer_value(json_object_get(ledger->root, "version"));
    if (version > LEDGER_VERSION)
        return error_set(err, CKPT_TOO_NEW, "%s: was written by a later libckpt", path);
    ledger->runs = json_object_get(ledger->root, "runs");
    if (version < 1 || !all_are(ledger->runs, is_run))
        return error_set(err, CKPT_DAMAGED, "%s: is not the ledger of a sweep", path);
    return CKPT_OK;
}

void ledger_clear(struct ledger *ledger)
{
    json_decref(ledger->root);
    *ledger = (struct ledger){0};
}

/* Takes over `value`, which is NULL when memory is short. */
static ckpt_status put(struct ledger *ledger, json_t *object, const char *key, json_t *value,
                       ckpt_error *err)
{
    if (value && json_equal(json_object_get(object, key), value)) {
        json_decref(value);
        return CKPT_OK;
    }
    ledger->changed = true;
    return json_object_set_new(object, key, value) ? error_no_memory(err) : CKPT_OK;
}

static ckpt_status set_aside(struct ledger *ledger, json_t *entry, ckpt_error *err)
{
    if (!json_object_get(entry, "earlier"))
        TRY(put(ledger, entry, "earlier", json_array(), err));
    json_t *old = json_pack("{s:O, s:O}", "parameters", json_object_get(entry, "parameters"),
                            "checkpoints", json_object_get(entry, "checkpoints"));
    if (json_array_append_new(json_object_get(entry, "earlier"), old))
        return error_no_memory(err);
    TRY(put(ledger, entry, "parameters", json_object(), err));
    return put(ledger, entry, "checkpoints", json_object(), err);
}

ckpt_status ledger_record_run(struct ledger *ledger, const char *run, const char *parameters,
                              bool restarted, ckpt_error *err)
{
    if (!json_object_get(ledger->runs, run))
        TRY(put(ledger, ledger->runs, run, json_pack("{s:{}, s:{}}", "parameters", "checkpoints"),
                err));
    json_t *entry = json_object_get(ledger->runs, run);
    json_t *known = json_object_get(entry, "parameters"), *given = NULL;
    if (parameters)
        TRY(json_parse_object(parameters, strlen(parameters), run, CKPT_DAMAGED, &given, err));
    restarted |= given && json_object_size(known) && !json_equal(known, given);
    ckpt_status status = restarted ? set_aside(ledger, entry, err) : CKPT_OK;
    if (status == CKPT_OK && given)
        status = put(ledger, entry, "parameters", json_incref(given), err);
    json_decref(given);
    return status;
}

static int64_t step_of(const json_t *checkpoint)
{
    return json_integer_value(json_object_get(checkpoint, "step"));
}

static json_t *part_of(const struct ledger *ledger, const char *run, const char *part)
{
    return json_object_get(json_object_get(ledger->runs, run), part);
}

bool ledger_contradicts(const struct ledger *ledger, const char *run,
                        const struct manifest *checkpoint)
{
    json_t *all = part_of(ledger, run, "checkpoints");
    if (json_object_get(all, checkpoint->id))
        return false;
    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at))
        if (step_of(json_object_iter_value(at)) == checkpoint->step)
            return true;
    return false;
}

ckpt_status ledger_record_checkpoint(struct ledger *ledger, const char *run,
                                     const struct manifest *checkpoint, ckpt_error *err)
{
    json_t *all = part_of(ledger, run, "checkpoints");
    if (!json_object_get(all, checkpoint->id))
        TRY(put(ledger, all, checkpoint->id,
                json_pack("{s:I, s:{}}", "step", (json_int_t)checkpoint->step, "metrics"), err));
    json_t *metrics = json_object_get(json_object_get(all, checkpoint->id), "metrics");
    for (size_t i = 0; i < checkpoint->metric_count; i++)
        TRY(put(ledger, metrics, checkpoint->metric_names[i],
                json_from_score(checkpoint->metric_values[i]), err));
    return CKPT_OK;
}

ckpt_status ledger_parameters(const struct ledger *ledger, const char *run, char **text,
                              ckpt_error *err)
{
    json_t *known = part_of(ledger, run, "parameters");
    json_t *parameters = known ? json_incref(known) : json_object();
    ckpt_status status = parameters ? json_to_text(parameters, 0, text, err) : error_no_memory(err);
    json_decref(parameters);
    if (status == CKPT_OK)
        (*text)[strcspn(*text, "\n")] = '\0';
    return status;
}

void ledger_scores(const struct ledger *ledger, const char *run, const char *metric,
                   ckpt_score_fn each, void *context)
{
    json_t *all = part_of(ledger, run, "checkpoints");
    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at)) {
        const json_t *checkpoint = json_object_iter_value(at);
        ckpt_score score = {sizeof score, .step = step_of(checkpoint), .metric = metric};
        if (json_to_score(json_object_get(json_object_get(checkpoint, "metrics"), metric),
                          &score.value))
            each(context, &score);
    }
}
