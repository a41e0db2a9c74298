/* trainer_state.json gives the step and the scores that jansson finds, where jansson can read it.
 */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "format/foreign/trainer_state.h"
#include "format/run/ledger.h"
#include "fuzz.h"

#define STEP 20

/* The library has no writer for these. */
void fuzz_start(void)
{
    seed("{\"best_global_step\":10,\"best_metric\":0.5,\"best_model_checkpoint\":\"out/c-10/\","
         "\"global_step\":20,\"log_history\":[{\"loss\":2,\"step\":10},{\"loss\":1.5e-1,\"step\":"
         "20},{\"step\":20,\"eval_loss\":-3,\"note\":[\"a\"]}],\"trial_params\":{\"a\":[1,true]}}");
    seed(
        "\xEF\xBB\xBF{\"best_metric\": -Infinity, \"trial_params\": {\"cap\": NaN, \"s\": \"x\"},"
        "\n \"log_history\": [{\"loss\": 0.0, \"grad_norm\": NaN, \"step\": 20}], \"flos\": 1e99}");
}

static int64_t step_under(const json_t *object, const char *key)
{
    const json_t *step = json_object_get(object, key);
    return json_is_integer(step) ? json_integer_value(step) : -1;
}

static void compare_metrics(const struct manifest *manifest, const json_t *log)
{
    json_t *expected = json_object();
    for (size_t i = 0; i < json_array_size(log); i++) {
        json_t *entry = json_array_get(log, i);
        if (step_under(entry, "step") != STEP)
            continue;
        for (void *at = json_object_iter(entry); at; at = json_object_iter_next(entry, at)) {
            const char *key = json_object_iter_key(at);
            if (*key && !same_text(key, "step") && json_is_number(json_object_iter_value(at)))
                json_object_set(expected, key, json_object_iter_value(at));
        }
    }
    CHECK(manifest->metric_count == json_object_size(expected));
    for (size_t i = 0; i < manifest->metric_count; i++) {
        const json_t *value = json_object_get(expected, manifest->metric_names[i]);
        CHECK(value && json_number_value(value) == manifest->metric_values[i]);
    }
    json_decref(expected);
}

static void compare(const struct trainer_state *state, const json_t *root)
{
    const json_t *best = json_object_get(root, "best_metric");
    const json_t *parameters = json_object_get(root, "trial_params");
    CHECK(state->step == step_under(root, "global_step"));
    CHECK(state->best.step == step_under(root, "best_global_step"));
    CHECK(state->best.scored == json_is_number(best));
    CHECK(!state->best.scored || state->best.score == json_number_value(best));
    json_t *ours = state->parameters ? json_loads(state->parameters, 0, NULL) : NULL;
    CHECK(json_is_object(parameters) ? json_equal(ours, parameters) : !state->parameters);
    json_decref(ours);
}

/* A sweep puts what was read into its ledger. */
static void record(const struct trainer_state *state, const struct manifest *manifest)
{
    struct ledger ledger;
    CHECK_OK(ledger_start(&ledger, &err));
    CHECK_OK(ledger_record_run(&ledger, "run", state->parameters, false, &err));
    CHECK_OK(ledger_record_checkpoint(&ledger, "run", manifest, &err));
    ledger_clear(&ledger);
}

void fuzz_one(const char *bytes, size_t size)
{
    struct trainer_state state;
    struct manifest manifest = {.step = STEP};
    if (accepted(trainer_state_parse(bytes, size, "fuzz", &state, &manifest, &err))) {
        CHECK(!state.best.folder || !strpbrk(state.best.folder, "/\\"));
        record(&state, &manifest);
        json_t *root = json_loadb(bytes, size, JSON_REJECT_DUPLICATES, NULL);
        if (root) {
            compare(&state, root);
            compare_metrics(&manifest, json_object_get(root, "log_history"));
        }
        json_decref(root);
    }
    mem_free(state.parameters);
    mem_free(state.best.folder);
    manifest_clear(&manifest);
}
