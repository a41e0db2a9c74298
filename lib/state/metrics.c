/* The metrics of a state, and which save each of them is for. */
#include "state/metrics.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "format/run/manifest.h"

static ckpt_status set(ckpt_state *state, int64_t step, const char *name, double value,
                       ckpt_error *err)
{
    TRY(manifest_check_name(name, "a metric", err));
    for (size_t i = 0; i < state->metric_count; i++) {
        struct state_metric *metric = &state->metrics[i];
        if (strcmp(metric->name, name) == 0) {
            *metric = (struct state_metric){.name = metric->name, .value = value, .step = step};
            return CKPT_OK;
        }
    }
    TRY(MEM_RESERVE(state->metrics, state->metric_capacity, state->metric_count + 1, err));
    char *copy = mem_string(name);
    if (!copy)
        return error_no_memory(err);
    state->metrics[state->metric_count++] =
        (struct state_metric){.name = copy, .value = value, .step = step};
    return CKPT_OK;
}

ckpt_status ckpt_state_set_metric(ckpt_state *state, const char *name, double value,
                                  ckpt_error *err)
{
    REQUIRE(state);
    REQUIRE(name);
    return set(state, METRIC_ANY_STEP, name, value, err);
}

ckpt_status ckpt_state_set_metric_at(ckpt_state *state, int64_t step, const char *name,
                                     double value, ckpt_error *err)
{
    REQUIRE(state);
    REQUIRE(name);
    if (step < 0)
        return error_set(err, CKPT_INVALID,
                         "cannot set \"%s\" at step %" PRId64 ": a step is 0 or more", name, step);
    return set(state, step, name, value, err);
}

bool metric_is_for(const struct state_metric *metric, int64_t step, int64_t last_step)
{
    if (metric->started && step == last_step)
        return false;
    return metric->step == step || metric->step == METRIC_ANY_STEP;
}

static void keep_only(ckpt_state *state, int64_t step)
{
    size_t kept = 0;
    for (size_t i = 0; i < state->metric_count; i++) {
        if (state->metrics[i].step == step)
            state->metrics[kept++] = state->metrics[i];
        else
            mem_free(state->metrics[i].name);
    }
    state->metric_count = kept;
}

static void tie_to_step(ckpt_state *state, int64_t step)
{
    for (size_t i = 0; i < state->metric_count; i++)
        if (state->metrics[i].step == METRIC_ANY_STEP)
            state->metrics[i].step = step;
}

void metrics_end_save(ckpt_state *state, int64_t step, ckpt_status status)
{
    if (state && (status == CKPT_OK || step < 0))
        state_forget_metrics(state);
    else if (state)
        tie_to_step(state, step);
}

void metrics_start_save(ckpt_state *state, int64_t step, ckpt_status status)
{
    if (status != CKPT_OK) {
        metrics_end_save(state, step, status);
        return;
    }
    tie_to_step(state, step);
    keep_only(state, step);
    for (size_t i = 0; i < state->metric_count; i++)
        state->metrics[i].started = true;
}

void metrics_forget_measured(ckpt_state *state)
{
    keep_only(state, METRIC_ANY_STEP);
}
