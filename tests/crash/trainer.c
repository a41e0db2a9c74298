/* The processes that meet real faults: a trainer, an evaluator, and a witness of what is left. */
#include <inttypes.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "libckpt.h"

#define USAGE                                                                                      \
    "usage: trainer train|evaluate|witness STEPS [WORD...]\n"                                      \
    "It works on run/ and export/ in the current folder, and prints a line for each event.\n"      \
    "Words: background compressed large evaluated hoarding bare fork spawn locked learning slow\n" \
    "With the word incremental, the embedding is frozen, and yet changes every fourth step.\n"     \
    "With the word env, CKPT_DIR and CKPT_REMOTE say where the run is.\n"

#define MUST(call) must((call), #call)

/* A large tensor spans two chunks, so it takes threads and direct I/O. */
enum { SMALL_VALUES = 3000, LARGE_VALUES = 1100000, SHARD_BYTES = 16000 };
/* Now and then the replay buffer is more than one part of an upload. */
enum { SMALL_REPLAY_BYTES = 1000, LARGE_REPLAY_BYTES = (8 << 20) + 1000, LARGE_REPLAY_EVERY = 5 };
enum { EMBEDDING, HEAD, MOMENTS, TENSORS };

static char **words;
static bool has_frozen_embedding;
static ckpt_error err = {.size = sizeof err};
static ckpt_run *run;
static ckpt_state *state;
static ckpt_dict *model;
static float *values[TENSORS];
static uint64_t lengths[TENSORS] = {SMALL_VALUES, SMALL_VALUES, SMALL_VALUES};

static bool has_word(const char *word)
{
    for (char **given = words; *given; given++)
        if (strcmp(*given, word) == 0)
            return true;
    return false;
}

_Noreturn static void die(const char *kind, const char *what, const char *why)
{
    fprintf(stderr, "%s: %s: %s\n", kind, what, why);
    _exit(1);
}

static void must(ckpt_status status, const char *call)
{
    if (status != CKPT_OK)
        die(ckpt_status_name(status), call, err.message);
}

/* Standard output is flushed at each line, so a kill loses no event. */
static void say(const char *event, int64_t step)
{
    printf("%s %" PRId64 "\n", event, step);
}

static float value_at(int64_t step, int tensor, uint64_t index)
{
    if (tensor == EMBEDDING && has_frozen_embedding)
        step = index + 1 == lengths[tensor] ? step / 4 : 0;
    return (float)(step * TENSORS + tensor) + (float)(index % 251) / 256;
}

/* Learning has no ties, and keeps finding a new best. */
static double loss_at(int64_t step)
{
    return (double)(step * 37 % 101 - (has_word("learning") ? step : 0));
}

static double accuracy_at(int64_t step)
{
    return (double)(step * 29 % 103);
}

static void set_values(int64_t step)
{
    for (int tensor = 0; tensor < TENSORS; tensor++)
        for (uint64_t i = 0; i < lengths[tensor]; i++)
            values[tensor][i] = value_at(step, tensor, i);
}

static void check_values(int64_t step, int tensors, const char *source)
{
    for (int tensor = 0; tensor < tensors; tensor++)
        for (uint64_t i = 0; i < lengths[tensor]; i++)
            if (values[tensor][i] != value_at(step, tensor, i))
                die("wrong", source, "its values are not those of its step");
}

/* The child echoes its input, which shows that it is alive. The parent waits to be killed. */
static void leave_a_child(void)
{
    pid_t child = 0;
    if (has_word("spawn")) {
        if (posix_spawnp(&child, "cat", NULL, NULL, (char *[]){"cat", NULL}, environ) != 0)
            die("system", "cat", "cannot start it");
    } else if ((child = fork()) == 0) {
        for (char byte; read(STDIN_FILENO, &byte, 1) == 1 && write(STDOUT_FILENO, &byte, 1) == 1;)
            continue;
        _exit(0);
    }
    say("child", child);
    for (;;)
        pause();
}

static bool leaves_a_child(void)
{
    return has_word("fork") || has_word("spawn");
}

static void on_log(void *context, int32_t level, const char *line)
{
    (void)context;
    if (level == CKPT_LOG_WARNING)
        fprintf(stderr, "warning: %s\n", line);
    if (leaves_a_child() && has_word("locked") && strncmp(line, "saved ", strlen("saved ")) == 0)
        leave_a_child();
}

static bool saving;

static int32_t on_progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    if (leaves_a_child() && !has_word("locked") && saving && done == total)
        leave_a_child();
    return 0;
}

static void open_run(void)
{
    ckpt_policy policy = {.size = sizeof policy,
                          .metric = has_word("evaluated") ? "accuracy" : "loss",
                          .mode = has_word("evaluated") ? CKPT_MAX : CKPT_MIN};
    if (!has_word("hoarding")) {
        policy.keep_last = policy.keep_best = 2;
        policy.keep_every = 16;
        policy.keep_training = 1;
    }
    ckpt_options io = {.size = sizeof io,
                       .flags = has_word("compressed") ? CKPT_COMPRESS : 0,
                       .max_shard_size = has_word("compressed") ? SHARD_BYTES : 0,
                       .log = on_log,
                       .progress = on_progress};
    ckpt_run_options options = {.size = sizeof options, .policy = &policy, .io = &io};
    options.flags = has_word("env") ? CKPT_RUN_FROM_ENV : 0;
    options.flags |= has_word("incremental") ? CKPT_RUN_INCREMENTAL : 0;
    MUST(ckpt_run_open(has_word("env") ? NULL : "run", &options, &run, &err));
}

static void build_state(void)
{
    static const char *const names[TENSORS] = {"embedding", "head", "moments"};
    ckpt_dict *optimizer = ckpt_dict_new();
    model = ckpt_dict_new();
    state = ckpt_state_new();
    if (has_word("large"))
        lengths[EMBEDDING] = LARGE_VALUES;
    for (int i = 0; i < TENSORS; i++) {
        values[i] = calloc(lengths[i], sizeof(float));
        const ckpt_tensor tensor = {.size = sizeof tensor,
                                    .flags = i == EMBEDDING ? CKPT_TENSOR_FROZEN : 0,
                                    .name = names[i],
                                    .dtype = CKPT_F32,
                                    .rank = 1,
                                    .shape = &lengths[i],
                                    .data = values[i]};
        MUST(ckpt_dict_add_tensor(i == MOMENTS ? optimizer : model, &tensor, &err));
    }
    MUST(ckpt_state_add(state, "model", model, 0, &err));
    MUST(ckpt_state_add(state, "optimizer", optimizer, 0, &err));
    ckpt_dict_free(optimizer);
}

/* The step that it resumed, or 0. */
static int64_t resume(void)
{
    ckpt_checkpoint *found;
    MUST(ckpt_run_resume(run, CKPT_LATEST, state, &found, &err));
    int64_t step = found ? ckpt_checkpoint_describe(found)->step : 0;
    if (found)
        check_values(step, TENSORS, "the resumed state");
    ckpt_checkpoint_free(found);
    return step;
}

static int64_t unacknowledged; /* the step of the background save, or 0 */

static void acknowledge(void)
{
    if (unacknowledged)
        say("saved", unacknowledged);
    unacknowledged = 0;
}

static void wait_for_save(void)
{
    MUST(ckpt_run_wait(run, &err));
    acknowledge();
}

/* It reaches the values of `step` from those of the last, so a wrong resume would carry on. */
static void learn(int64_t step)
{
    if (step == 1)
        set_values(0);
    for (int tensor = 0; tensor < TENSORS; tensor++)
        for (uint64_t i = 0; i < lengths[tensor]; i++)
            values[tensor][i] += TENSORS;
    if (has_word("slow"))
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
}

static void attach_replay(int64_t step)
{
    static uint32_t replay[LARGE_REPLAY_BYTES / sizeof(uint32_t)];
    uint64_t bytes = step % LARGE_REPLAY_EVERY ? SMALL_REPLAY_BYTES : LARGE_REPLAY_BYTES;
    for (uint32_t i = 0; i < bytes / sizeof *replay; i++)
        replay[i] = (uint32_t)step + i;
    MUST(ckpt_state_attach_bytes(state, "replay.bin", replay, bytes, CKPT_ITEM_TRAINING, &err));
}

static void save(int64_t step)
{
    char config[64];
    int length = snprintf(config, sizeof config, "{\"step\": %" PRId64 "}\n", step);
    if (has_word("learning")) {
        learn(step);
        attach_replay(step);
    } else {
        set_values(step);
    }
    MUST(ckpt_state_attach_bytes(state, "config.json", config, (uint64_t)length, 0, &err));
    MUST(ckpt_state_set_metric(state, "loss", loss_at(step), &err));
    say("saving", step);
    saving = true;
    if (has_word("background")) {
        MUST(ckpt_run_start_save(run, step, state, 0, NULL, &err));
        acknowledge();
        unacknowledged = step;
    } else {
        MUST(ckpt_run_save(run, step, state, 0, &err));
        say("saved", step);
    }
}

static void score(const ckpt_checkpoint *checkpoint)
{
    int64_t step = ckpt_checkpoint_describe(checkpoint)->step;
    say("scoring", step);
    MUST(ckpt_checkpoint_score(checkpoint, "accuracy", accuracy_at(step), &err));
    say("scored", step);
}

static void score_and_export(int64_t step)
{
    ckpt_checkpoint *checkpoint;
    wait_for_save();
    MUST(ckpt_run_find(run, step, &checkpoint, &err));
    score(checkpoint);
    say("exporting", step);
    MUST(ckpt_checkpoint_export(checkpoint, "export", NULL, &err));
    say("exported", step);
    ckpt_checkpoint_free(checkpoint);
}

static void train(int64_t steps)
{
    int64_t resumed = resume();
    say("resumed", resumed);
    for (int64_t step = resumed + 1; step <= resumed + steps; step++) {
        save(step);
        if (!has_word("evaluated") && !has_word("bare") &&
            (step % 3 == 0 || step == resumed + steps))
            score_and_export(step);
    }
    wait_for_save();
}

static void read_model(ckpt_reader *reader, int64_t step, const char *source)
{
    MUST(ckpt_reader_read(reader, model, &err));
    check_values(step, MOMENTS, source);
    ckpt_reader_free(reader);
}

static void check_model(const ckpt_checkpoint *checkpoint)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    ckpt_reader *reader;
    MUST(ckpt_checkpoint_open_item(checkpoint, NULL, &reader, &err));
    read_model(reader, info->step, info->path);
}

/* Retention holds what waits for a score, so no failure is excused here. */
static void evaluate(int64_t last)
{
    for (int64_t done = 0; done < last;) {
        ckpt_plan *waiting;
        if (resume() < done)
            die("wrong", "a resume", "it went back in time");
        MUST(ckpt_run_select(run, CKPT_SELECT_UNSCORED, 1, NULL, &waiting, &err));
        const ckpt_verdict *next = ckpt_plan_at(waiting, 0);
        if (next) {
            check_model(next->checkpoint);
            score(next->checkpoint);
            MUST(ckpt_run_export(run, CKPT_BEST, "export", NULL, &err));
            done = ckpt_checkpoint_describe(next->checkpoint)->step;
        }
        ckpt_plan_free(waiting);
    }
}

static void check_score(const char *place, int64_t step, const char *metric, double value)
{
    if (value != (strcmp(metric, "loss") == 0 ? loss_at(step) : accuracy_at(step)))
        die("wrong", metric, "it is not that of its step");
    printf("%s-%s %" PRId64 "\n", place, metric, step);
}

static void on_score(void *context, const ckpt_score *score)
{
    (void)context;
    check_score("history", score->step, score->metric, score->value);
}

static void witness_checkpoint(const ckpt_checkpoint *checkpoint)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    MUST(ckpt_verify(info->path, NULL, NULL, NULL, &err));
    check_model(checkpoint);
    say("listed", info->step);
    if (info->item_count == 2)
        say("resumable", info->step);
    for (uint32_t i = 0; i < info->metric_count; i++)
        check_score("manifest", info->step, info->metric_names[i], info->metric_values[i]);
}

/* Checks every value, and says what there is. `exported` is the step of export/, or 0. */
static void witness(int64_t exported)
{
    ckpt_plan *plan;
    ckpt_reader *reader;
    say("resumed", resume());
    MUST(ckpt_run_list(run, &plan, &err));
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++)
        witness_checkpoint(ckpt_plan_at(plan, i)->checkpoint);
    ckpt_plan_free(plan);
    MUST(ckpt_run_history(run, on_score, NULL, &err));
    if (exported) {
        MUST(ckpt_reader_open("export", NULL, &reader, &err));
        read_model(reader, exported, "export");
    }
}

int main(int argc, char **argv)
{
    void (*role)(int64_t) = argc < 3                           ? NULL
                            : strcmp(argv[1], "train") == 0    ? train
                            : strcmp(argv[1], "evaluate") == 0 ? evaluate
                            : strcmp(argv[1], "witness") == 0  ? witness
                                                               : NULL;
    if (!role) {
        fputs(USAGE, stderr);
        return 2;
    }
    words = argv + 3;
    has_frozen_embedding = has_word("incremental");
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_run();
    build_state();
    role(strtoll(argv[2], NULL, 10));
    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(model);
    for (int i = 0; i < TENSORS; i++)
        free(values[i]);
    return 0;
}
