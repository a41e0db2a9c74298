/* What the tests of runs share. */
#include "run_support.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "io/walk.h"
#include "run/run.h"
#include "run/scan.h"

enum { LOG_BYTES = 16384 };

struct log {
    char pending[LOG_BYTES];
    char taken[LOG_BYTES];
};

/* Lines arrive on the thread that made the call. */
static _Thread_local struct log info_log, warning_log;

static float value_at(int64_t step, int index)
{
    return (float)(step % 100003) + (float)index / 64;
}

void trainer_set(struct trainer *trainer, int64_t step)
{
    trainer->step = step;
    for (int i = 0; i < TRAINER_VALUES; i++) {
        trainer->weights[i] = value_at(step, i);
        trainer->moments[i] = -value_at(step, i);
    }
}

bool trainer_is_at(const struct trainer *trainer, int64_t step)
{
    for (int i = 0; i < TRAINER_VALUES; i++) {
        if (trainer->weights[i] != value_at(step, i) || trainer->moments[i] != -value_at(step, i))
            return false;
    }
    return trainer->step == step;
}

void trainer_start(struct trainer *trainer, int64_t step)
{
    const uint64_t shape[] = {4, TRAINER_VALUES / 4};
    ckpt_dict *model = ckpt_dict_new();
    ckpt_dict *optimizer = ckpt_dict_new();
    trainer_set(trainer, step);
    trainer->state = ckpt_state_new();
    assert_ok(ckpt_dict_add(model, "w", CKPT_F32, 2, shape, trainer->weights, &err));
    assert_ok(ckpt_dict_add(optimizer, "m", CKPT_F32, 2, shape, trainer->moments, &err));
    assert_ok(ckpt_dict_add(optimizer, "step", CKPT_I64, 0, NULL, &trainer->step, &err));
    assert_ok(ckpt_state_add(trainer->state, "model", model, 0, &err));
    assert_ok(ckpt_state_add(trainer->state, "optimizer", optimizer, 0, &err));
    ckpt_dict_free(model);
    ckpt_dict_free(optimizer);
}

void trainer_stop(struct trainer *trainer)
{
    ckpt_state_free(trainer->state);
    trainer->state = NULL;
}

static void record_line(void *context, int32_t level, const char *message)
{
    (void)context;
    char *lines = level == CKPT_LOG_WARNING ? warning_log.pending : info_log.pending;
    size_t used = strlen(lines);
    snprintf(lines + used, LOG_BYTES - used, "%s\n", message);
}

static const char *take(struct log *log)
{
    memcpy(log->taken, log->pending, LOG_BYTES);
    log->pending[0] = '\0';
    return log->taken;
}

const char *take_log(void)
{
    return take(&info_log);
}

const char *take_warnings(void)
{
    return take(&warning_log);
}

ckpt_run *open_run_with(const char *path, const ckpt_policy *policy, ckpt_options io)
{
    io.size = sizeof(io);
    io.log = record_line;
    ckpt_run_options options = {.size = sizeof(options), .policy = policy, .io = &io};
    ckpt_run *run = NULL;
    info_log.pending[0] = warning_log.pending[0] = '\0';
    assert_ok(ckpt_run_open(path, &options, &run, &err));
    return run;
}

ckpt_run *open_run(const char *path, const ckpt_policy *policy)
{
    return open_run_with(path, policy, (ckpt_options){0});
}

ckpt_status try_save(ckpt_run *run, int64_t step, double loss, uint32_t flags)
{
    struct trainer trainer;
    trainer_start(&trainer, step);
    if (loss != NO_LOSS)
        assert_ok(ckpt_state_set_metric(trainer.state, "loss", loss, &err));
    ckpt_status status = ckpt_run_save(run, step, trainer.state, flags, &err);
    trainer_stop(&trainer);
    return status;
}

void save_step(ckpt_run *run, int64_t step, double loss)
{
    assert_ok(try_save(run, step, loss, 0));
}

void save_steps(ckpt_run *run, int64_t first, int64_t last)
{
    for (int64_t step = first; step <= last; step++)
        save_step(run, step, NO_LOSS);
}

ckpt_status try_resume(ckpt_run *run)
{
    struct trainer trainer;
    trainer_start(&trainer, 0);
    ckpt_status status = ckpt_run_resume(run, CKPT_LATEST, trainer.state, NULL, &err);
    trainer_stop(&trainer);
    return status;
}

int64_t resume_step(ckpt_run *run, int64_t step)
{
    struct trainer trainer;
    ckpt_checkpoint *found = NULL;
    trainer_start(&trainer, -1);
    assert_ok(ckpt_run_resume(run, step, trainer.state, &found, &err));
    int64_t resumed = found ? ckpt_checkpoint_describe(found)->step : -1;
    assert_true(trainer_is_at(&trainer, resumed));
    ckpt_checkpoint_free(found);
    trainer_stop(&trainer);
    return resumed;
}

const char *steps_of(ckpt_run *run)
{
    static char steps[4096];
    struct scan scan;
    steps[0] = '\0';
    assert_ok(run_scan(run, &scan, &err));
    for (size_t i = 0; i < scan.count; i++) {
        size_t used = strlen(steps);
        snprintf(steps + used, sizeof(steps) - used, "%s%" PRId64, i ? " " : "",
                 scan.at[i]->info.step);
    }
    scan_clear(&scan);
    return steps;
}

ckpt_usage usage_of(ckpt_run *run)
{
    ckpt_usage usage = {.size = sizeof usage};
    assert_ok(ckpt_run_measure(run, &usage, &err));
    return usage;
}

uint64_t sizes_in(const char *folder)
{
    struct listing all = {0};
    assert_ok(walk_list(&all, folder, &err));
    uint64_t bytes = all.bytes;
    walk_clear(&all);
    return bytes;
}

void check_contains(const char *text, const char *words, const char *file, int line)
{
    if (text && strstr(text, words))
        return;
    print_error("expected \"%s\" in \"%s\"\n", words, text ? text : "(null)");
    _fail(file, line);
}
