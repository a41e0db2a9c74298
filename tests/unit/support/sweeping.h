/* Searches to sweep, made of libckpt's runs or of Trainer's, and what a sweep leaves of them. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "fault_support.h"
#include "models.h"
#include "os/folder.h"
#include "run_support.h"

#define LEDGER "root/.ckpt/ledger.json"
#define SWEEP(...) ((ckpt_sweep_options){.size = sizeof(ckpt_sweep_options), __VA_ARGS__})
#define BY_LOSS .metric = "loss", .mode = CKPT_MIN
#define FINAL .flags = CKPT_SWEEP_FINAL
#define DRY .flags = (CKPT_SWEEP_FINAL | CKPT_SWEEP_DRY_RUN)
#define LOSSES(...) (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__}))
#define SWEEP_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_search)

/* The result of the last sweep. */
static ckpt_leaderboard *board;

static inline int leave_search(void **state)
{
    ckpt_leaderboard_free(board);
    board = NULL;
    return leave_scratch(state);
}

/* Its log goes to take_warnings, unless `options` has an `io`. */
static inline ckpt_status sweep(ckpt_sweep_options options)
{
    ckpt_run *logging = open_run("root", NULL);
    if (!options.io)
        options.io = ckpt_run_describe(logging)->io;
    ckpt_leaderboard_free(board);
    ckpt_status status = ckpt_sweep("root", &options, &board, &err);
    ckpt_run_free(logging);
    return status;
}

static inline const char *inside(const char *folder, const char *name)
{
    static struct path path;
    assert_ok(path_join(&path, folder, name, &err));
    return path.text;
}

/* Saves the steps from 1 up, with these losses. */
static inline void make_run(const char *name, const double *losses, size_t count)
{
    ckpt_run *run =
        open_run_with(inside("root", name), NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
    for (size_t i = 0; i < count; i++)
        save_step(run, (int64_t)i + 1, losses[i]);
    ckpt_run_free(run);
}

/* Runs run-0 and up, of two steps each. The first is the better, and run-0 is the best. */
static inline void make_search(int runs)
{
    for (int i = 0; i < runs; i++) {
        char name[32];
        snprintf(name, sizeof name, "run-%d", i);
        make_run(name, LOSSES(i + 0.25, i + 0.5));
    }
}

/* A checkpoint of Trainer's that calls itself the best. Its model has the value `step`. */
static inline void make_trainer_checkpoint(const char *run, int step, double loss, double rate)
{
    struct path folder;
    assert_ok(path_format(&folder, &err, "root/%s/checkpoint-%d", run, step));
    assert_ok(os_make_dirs(folder.text, false, &err));
    assert_ok(
        save_model(inside(folder.text, MODEL), step, (ckpt_options){.flags = CKPT_NO_CHECKSUM}));
    static const char *const others[] = {"config.json", "optimizer.pt", "scheduler.pt",
                                         "rng_state.pth", "training_args.bin"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        put_text(inside(folder.text, others[i]), "{}");
    char *state = mem_format(
        "{\"global_step\": %d, \"best_metric\": %g, \"best_model_checkpoint\": \"x/checkpoint-%d\","
        "\"log_history\": [{\"step\": %d, \"eval_loss\": %g}], \"trial_params\": {\"rate\": %g}}",
        step, loss, step, step, loss, rate);
    put_text(inside(folder.text, "trainer_state.json"), state);
    mem_free(state);
}

static struct text walked;
static time_t wanted_time;

static inline int record_state(const char *path, const struct stat *info, int kind, struct FTW *at)
{
    (void)kind, (void)at;
    text_format(&walked, "%s %ld %ld.%ld\n", path, (long)info->st_ino, (long)info->st_mtim.tv_sec,
                info->st_mtim.tv_nsec);
    return 0;
}

/* Changes with any write below the test's folder. */
static inline uint32_t fingerprint(void)
{
    assert_int_equal(nftw(".", record_state, 8, FTW_PHYS), 0);
    uint32_t crc = crc32_update(0, walked.bytes, walked.length);
    text_clear(&walked);
    return crc;
}

static inline int set_time(const char *path, const struct stat *info, int kind, struct FTW *at)
{
    (void)info, (void)kind, (void)at;
    return lutimes(path, (struct timeval[]){{.tv_sec = wanted_time}, {.tv_sec = wanted_time}});
}

/* Makes all at and below `path` this many seconds old. */
static inline void age(const char *path, time_t seconds)
{
    wanted_time = time(NULL) - seconds;
    assert_int_equal(nftw(path, set_time, 8, FTW_PHYS), 0);
}

static inline const ckpt_trial *trial(const char *name)
{
    for (uint64_t i = 0; i < board->count; i++)
        if (strcmp(board->trials[i]->name, name) == 0)
            return board->trials[i];
    fail_msg("%s is not on the leaderboard", name);
    return board->trials[0];
}

/* The leaderboard as "NAME:STEPS ...", with the steps that it keeps. Each must be on the disk. */
static inline const char *kept(void)
{
    static char result[1024];
    struct text text = {0};
    for (uint64_t i = 0; i < board->count; i++) {
        const ckpt_verdict *verdict;
        text_format(&text, "%s%s:", i ? " " : "", board->trials[i]->name);
        for (uint64_t v = 0; (verdict = ckpt_plan_at(board->trials[i]->plan, v)); v++) {
            const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(verdict->checkpoint);
            if (verdict->action != CKPT_ACTION_KEEP)
                continue;
            assert_true(exists(info->path));
            text_format(&text, "%d", (int)info->step);
        }
    }
    snprintf(result, sizeof result, "%s", text.length ? text.bytes : "");
    text_clear(&text);
    return result;
}
