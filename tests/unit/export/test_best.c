/* The export that a run keeps of its best checkpoint. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "fault_support.h"
#include "format/run/marker.h"
#include "group_support.h"
#include "os/calls.h"
#include "os/folder.h"
#include "os/lock.h"

#define BY_LOSS .metric = "loss", .mode = CKPT_MIN
#define WEIGHTS "best/model.safetensors"

static ckpt_run *run;
static struct os_calls real;
static char warned[8192];
static int exports;

static void keep_line(void *context, int32_t level, const char *line)
{
    (void)context;
    size_t length = strlen(warned);
    if (level == CKPT_LOG_WARNING)
        snprintf(warned + length, sizeof warned - length, "%s\n", line);
    exports += strncmp(line, "exported", strlen("exported")) == 0;
}

static ckpt_status try_open(const char *path, const char *best, const ckpt_policy *policy,
                            ckpt_run **opened)
{
    ckpt_options io = {.size = sizeof io, .log = keep_line};
    ckpt_run_options options = {
        .size = sizeof options, .policy = policy, .io = &io, .export_best = best};
    return ckpt_run_open(path, &options, opened, &err);
}

static void relaunch(const ckpt_policy *policy)
{
    ckpt_run_free(run);
    assert_ok(try_open("run", "best", policy, &run));
}

static int enter(void **state)
{
    int failed = enter_scratch(state);
    real = os_calls;
    run = NULL;
    warned[0] = '\0';
    exports = 0;
    relaunch(POLICY(BY_LOSS));
    return failed;
}

/* A test has taken every warning that it expects. */
static int leave(void **state)
{
    ckpt_run_free(run);
    if (warned[0])
        fprintf(stderr, "unexpected: %s", warned);
    return leave_scratch(state) || warned[0];
}

#define BEST_TEST(name) cmocka_unit_test_setup_teardown(name, enter, leave)

static void assert_warned_once(const char *words)
{
    assert_contains(warned, words);
    assert_string_equal(strchr(warned, '\n'), "\n");
    warned[0] = '\0';
}

/* The step whose weights the folder holds, or -1 without a folder. */
static int64_t step_in(const char *folder)
{
    if (!exists(folder))
        return -1;
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_ok(ckpt_reader_open(folder, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    struct trainer trainer;
    trainer_start(&trainer, 0);
    int64_t step = 0;
    for (; memcmp(ckpt_dict_find(dict, "w")->data, (void *)trainer.weights,
                  sizeof trainer.weights) != 0;
         trainer_set(&trainer, ++step))
        assert_true(step < 1000);
    trainer_stop(&trainer);
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
    return step;
}

#define assert_exported(step) assert_int_equal(step_in("best"), step)

static void score_with(ckpt_run *handle, int64_t step, const char *metric, double value)
{
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_run_find(handle, step, &checkpoint, &err));
    assert_ok(ckpt_checkpoint_score(checkpoint, metric, value, &err));
    ckpt_checkpoint_free(checkpoint);
}

/* As a process without the option does. */
static void score_elsewhere(int64_t step, double loss)
{
    ckpt_run *other = open_run("run", NULL);
    score_with(other, step, "loss", loss);
    ckpt_run_free(other);
}

static void it_is_written_only_when_the_winner_changes(void **state)
{
    (void)state;
    save_step(run, 1, NO_LOSS);
    save_step(run, 2, NAN);
    assert_exported(-1);
    warned[0] = '\0'; /* of the divergence */
    save_step(run, 3, 0.5);
    save_step(run, 4, 0.5);
    save_step(run, 5, 0.75);
    relaunch(NULL); /* by the stored metric */
    save_step(run, 6, 0.6);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_exported(3);
    assert_int_equal(exports, 1);
    save_step(run, 7, 0.25);
    assert_exported(7);
    assert_string_equal(listing("."), "best run");
    char *policy = get_file("run/.ckpt/policy.json", NULL);
    assert_null(strstr(policy, "export"));
    free(policy);
}

static void a_missing_export_is_made_again(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    remove_tree("best");
    assert_ok(try_save(run, 1, 0.5, CKPT_SAVE_SKIP));
    assert_exported(1);
    put_text("best/README.md", "mine");
    assert_int_equal(unlink(WEIGHTS), 0);
    save_step(run, 2, 0.75);
    assert_exported(1);
    assert_true(exists("best/README.md"));
}

static void staged_and_background_saves_are_followed(void **state)
{
    (void)state;
    struct trainer trainer;
    ckpt_staging *staging;
    trainer_start(&trainer, 1);
    assert_ok(ckpt_state_set_metric(trainer.state, "loss", 0.5, &err));
    assert_ok(ckpt_run_begin(run, 1, 0, &staging, &err));
    assert_ok(ckpt_staging_commit(staging, trainer.state, &err));
    ckpt_staging_free(staging);
    assert_exported(1);

    /* The export cannot end while this is held, so the caller would hang if it waited. */
    for (uint32_t flags = 0; flags <= CKPT_SAVE_SKIP; flags += CKPT_SAVE_SKIP) {
        struct os_lock *lock;
        enum os_lock_result result;
        ckpt_job *job;
        remove_tree("best");
        assert_ok(os_lock_wait(".best.ckpt-lock", &lock, &result, &err));
        trainer_set(&trainer, 2);
        assert_ok(ckpt_state_set_metric(trainer.state, "loss", 0.25, &err));
        assert_ok(
            ckpt_run_start_save(run, 2, trainer.state, flags | CKPT_SAVE_NO_COPY, &job, &err));
        ckpt_job_wait_captured(job);
        assert_false(ckpt_job_is_done(job));
        os_unlock(lock);
        assert_ok(ckpt_job_wait(job, &err));
        ckpt_job_free(job);
        assert_exported(2);
    }
    trainer_stop(&trainer);
}

static void late_scores_are_followed_even_after_the_run_is_closed(void **state)
{
    (void)state;
    save_steps(run, 1, 3);
    score_with(run, 1, "loss", 0.5);
    assert_exported(1);
    ckpt_evaluation *evaluation;
    assert_ok(ckpt_run_evaluate(run, NULL, &evaluation, &err));
    assert_non_null(ckpt_evaluation_next(evaluation));
    assert_ok(ckpt_evaluation_record(evaluation, CKPT_OK, NULL, &(double){0.4}, 1, NULL, &err));
    ckpt_evaluation_free(evaluation);
    assert_exported(2);

    ckpt_checkpoint *third;
    assert_ok(ckpt_run_find(run, 3, &third, &err));
    ckpt_run_free(run);
    run = NULL;
    assert_ok(ckpt_checkpoint_score(third, "loss", 0.3, &err));
    assert_exported(3);
    assert_ok(ckpt_checkpoint_score(third, "loss", 0.4, &err)); /* a tie, which step 2 wins */
    assert_exported(2);
    ckpt_checkpoint_free(third);
}

static void a_new_score_of_the_winner_changes_only_the_marker(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    score_with(run, 1, "loss", 0.125);
    score_with(run, 1, "accuracy", 0.875);
    assert_int_equal(exports, 1);
    char *marker = get_file("best/" MARKER_NAME, NULL);
    assert_contains(marker, "0.125");
    assert_contains(marker, "0.875");
    free(marker);
    assert_ok(ckpt_verify("best", NULL, NULL, NULL, &err));
}

static void a_pruned_best_is_not_replaced_by_a_worse_one(void **state)
{
    (void)state;
    for (int64_t step = 1; step <= 6; step++) {
        if (step % 2)
            relaunch(POLICY(BY_LOSS, .keep_last = 1));
        save_step(run, step, (double)step);
        assert_int_equal(strtol(steps_of(run), NULL, 10), step);
    }
    assert_int_equal(exports, 1);
    assert_int_equal(rename(WEIGHTS, "moved"), 0);
    save_step(run, 7, 7);
    assert_warned_once("restore or remove it");
    assert_int_equal(rename("moved", WEIGHTS), 0);
    assert_exported(1);
    save_step(run, 8, 0.5);
    assert_exported(8);
}

static void a_best_that_the_save_or_prune_deletes_is_exported_first(void **state)
{
    (void)state;
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    save_step(run, 1, 0.5);
    save_step(run, 2, NO_LOSS);
    score_elsewhere(2, 0.25);
    save_step(run, 3, 0.75);
    assert_exported(2);
    assert_string_equal(steps_of(run), "3");

    relaunch(POLICY(BY_LOSS, .keep_last = 2));
    save_step(run, 4, 0.75);
    score_elsewhere(3, 0.125);
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 1), CKPT_PRUNE_DRY_RUN, NULL, &err));
    assert_exported(2);
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err));
    assert_exported(3);
    assert_string_equal(steps_of(run), "4");
}

static void scores_of_another_process_count_at_the_next_save(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    save_step(run, 2, NO_LOSS);
    score_elsewhere(2, 0.25);
    save_step(run, 3, NO_LOSS);
    assert_exported(2);
    score_elsewhere(2, 0.75);
    save_step(run, 4, NO_LOSS);
    assert_exported(1);
}

static void a_rescored_best_is_dethroned_even_once_it_is_pruned(void **state)
{
    (void)state;
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    save_step(run, 1, 0.125);
    score_elsewhere(1, 0.75);
    ckpt_run *other = open_run("run", POLICY(BY_LOSS, .keep_last = 1));
    save_step(other, 2, 0.5);
    ckpt_run_free(other);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_exported(2);
}

static void an_overwrite_or_a_rewind_dethrones(void **state)
{
    (void)state;
    relaunch(POLICY(BY_LOSS, .keep_last = 3));
    save_step(run, 10, 0.5);
    save_step(run, 20, 0.25);
    assert_ok(try_save(run, 20, 0.75, CKPT_SAVE_OVERWRITE));
    assert_exported(10);
    save_step(run, 30, 0.125);
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    assert_ok(try_save(run, 25, 0.6, CKPT_SAVE_REWIND));
    assert_exported(10);
    assert_string_equal(steps_of(run), "25");

    assert_null(strstr(warned, "export"));
    warned[0] = '\0';
}

/* After a rewind below it, a resume past damage, or a clean-up by hand. */
static void the_only_copy_of_a_best_outlives_a_run_that_goes_back(void **state)
{
    (void)state;
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    save_step(run, 3, 0.25);
    save_step(run, 4, 0.5);
    remove_tree("run/checkpoint-4");
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    for (int64_t step = 1; step <= 5; step++)
        assert_ok(try_save(run, step, 1 - 0.1 * (double)step, CKPT_SAVE_OVERWRITE));
    assert_exported(3);
    assert_string_equal(steps_of(run), "5");
    assert_warned_once("holds the only copy of step 3, with loss 0.25");
    save_step(run, 6, 0.125);
    assert_exported(6);
}

static void an_overwrite_dethrones_at_the_first_save_of_a_relaunch(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    save_step(run, 2, 0.25);
    relaunch(POLICY(BY_LOSS));
    assert_ok(try_save(run, 2, 0.75, CKPT_SAVE_OVERWRITE));
    assert_exported(1);
}

static void exporting_the_best_that_is_left_spares_a_better_export(void **state)
{
    (void)state;
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    save_step(run, 1, 0.25);
    assert_ok(ckpt_run_export(run, CKPT_BEST, "best", NULL, &err));
    save_step(run, 2, 0.5);
    assert_ok(ckpt_run_export(run, CKPT_BEST, "other", NULL, &err));
    assert_int_equal(step_in("other"), 2);
    assert_ok(ckpt_run_export(run, CKPT_BEST, "./best/", NULL, &err));
    assert_exported(1);
    assert_warned_once("is left as it is");
}

static void a_metric_that_has_not_come_is_named_when_pruning_begins(void **state)
{
    (void)state;
    relaunch(POLICY(.metric = "los", .mode = CKPT_MIN, .keep_last = 2));
    save_step(run, 1, 0.5);
    save_step(run, 2, 0.5);
    assert_string_equal(warned, "");
    save_step(run, 3, 0.5);
    assert_warned_once("none ranks by \"los\"");
    save_step(run, 4, 0.5);
}

static void a_rewind_by_another_process_dethrones(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    save_step(run, 3, 0.25);
    ckpt_run *other = open_run("run", NULL);
    assert_ok(try_save(other, 2, 0.75, CKPT_SAVE_REWIND));
    save_step(other, 4, 0.75);
    ckpt_run_free(other);
    save_step(run, 5, 0.75);
    assert_exported(1);
}

static void a_new_metric_or_mode_is_followed_unless_a_model_would_be_lost(void **state)
{
    (void)state;
    save_step(run, 1, 0.25);
    save_step(run, 2, 0.5);
    relaunch(POLICY(.metric = "loss", .mode = CKPT_MAX));
    save_step(run, 3, 0.3);
    assert_exported(2);
    relaunch(POLICY(.metric = "accuracy", .mode = CKPT_MAX));
    score_with(run, 1, "accuracy", 0.5);
    assert_exported(1);
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err));

    relaunch(POLICY(.metric = "f1", .mode = CKPT_MAX));
    score_with(run, 3, "f1", 0.5);
    assert_warned_once("no score for \"f1\"");
    assert_exported(1);
}

static void a_damaged_winner_gives_way_to_the_runner_up(void **state)
{
    (void)state;
    save_steps(run, 1, 3);
    flip_bit("run/checkpoint-2/model.safetensors", -1);
    score_elsewhere(1, 0.5);
    score_with(run, 2, "loss", 0.25);
    assert_exported(1);
    save_step(run, 4, 0.4);
    assert_exported(4);
    assert_warned_once("step 2 cannot be exported");

    score_elsewhere(3, 0.125);
    assert_int_equal(truncate("run/checkpoint-3/model.safetensors", 9), 0);
    save_step(run, 5, 0.3);
    assert_exported(5);
    assert_warned_once("step 3 cannot be exported");
}

static void the_export_outlives_damage_to_its_source(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    save_step(run, 2, 0.25);
    put_text("run/checkpoint-2/ckpt.json", "damage");
    relaunch(POLICY(BY_LOSS));
    save_step(run, 2, 0.75);
    assert_contains(warned, "holds the only copy of step 2");
    warned[0] = '\0';
    save_step(run, 3, 0.4);
    assert_int_equal(exports, 2);
}

static void another_runs_export_stays_until_it_is_beaten(void **state)
{
    (void)state;
    save_step(run, 9, 0.25);
    remove_tree("run");
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    for (int64_t step = 1; step <= 3; step++)
        save_step(run, step, (double)step);
    assert_warned_once("the export of another run, with loss 0.25");
    assert_exported(9);
    assert_string_equal(steps_of(run), "1 3");
    save_step(run, 4, 0.125);
    assert_exported(4);
    assert_string_equal(steps_of(run), "4");
}

static int refuse_export_folder(const char *path, mode_t mode)
{
    errno = ENOSPC;
    return strstr(path, ".best.ckpt-") ? -1 : real.mkdir(path, mode);
}

static void a_failure_warns_once_keeps_the_best_and_is_retried(void **state)
{
    (void)state;
    relaunch(POLICY(BY_LOSS, .keep_last = 1));
    for (int64_t first = 10; first <= 20; first += 10) {
        os_calls.mkdir = refuse_export_folder;
        for (int64_t step = first; step < first + 3; step++)
            save_step(run, step, (double)(step - 2 * first));
        assert_warned_once("no space left");
        assert_int_equal(strtol(steps_of(run), NULL, 10), first);
        os_calls.mkdir = real.mkdir;
        save_step(run, first + 3, 0);
        assert_exported(first);
        assert_int_equal(strtol(steps_of(run), NULL, 10), first + 3);
    }
}

static void stale_weights_are_warned_of_once(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    put_text("best/model.gguf", "old");
    save_step(run, 2, 0.4);
    save_step(run, 3, 0.3);
    assert_warned_once("best/model.gguf");
}

static void a_metric_that_never_came_is_named_at_the_end(void **state)
{
    (void)state;
    relaunch(POLICY(.metric = "los", .mode = CKPT_MIN));
    save_step(run, 1, 0.5);
    assert_string_equal(warned, "");
    relaunch(POLICY(.metric = "late", .mode = CKPT_MIN));
    assert_warned_once("none ranks by \"los\"");
    save_step(run, 2, 0.5);
    score_with(run, 2, "late", 1);
}

static void (*meanwhile)(void);

static int interrupt_the_copy(const char *path, int flags, mode_t mode)
{
    if (strstr(path, ".best.ckpt-work-") && strstr(path, MARKER_NAME)) {
        os_calls.open = real.open;
        meanwhile(); /* a score, which would hang if the run's lock were held */
    }
    return real.open(path, flags, mode);
}

static void evaluate_beside(int64_t step, double loss)
{
    ckpt_run *evaluator;
    assert_ok(try_open("run", "best", NULL, &evaluator));
    score_with(evaluator, step, "loss", loss);
    ckpt_run_free(evaluator);
}

static void export_a_better_one_and_prune_it(void)
{
    evaluate_beside(1, 0.25);
    ckpt_run *pruner = open_run("run", POLICY(.keep_last = 1));
    assert_ok(ckpt_run_prune(pruner, NULL, 0, NULL, &err));
    ckpt_run_free(pruner);
}

static void dethrone_the_third(void)
{
    evaluate_beside(3, 0.2);
    evaluate_beside(4, 0.9);
}

static void of_two_exporters_the_true_winner_stays(void **state)
{
    (void)state;
    save_step(run, 1, NO_LOSS);
    meanwhile = export_a_better_one_and_prune_it;
    os_calls.open = interrupt_the_copy;
    save_step(run, 2, 0.5);
    assert_exported(1);
    assert_int_equal(exports, 1);

    save_step(run, 3, 0.2);
    meanwhile = dethrone_the_third;
    os_calls.open = interrupt_the_copy;
    save_step(run, 4, 0.1);
    assert_exported(3);
}

static long looks;

static int count_lstat(const char *path, struct stat *info)
{
    looks++;
    return real.lstat(path, info);
}

static long looks_of_a_save(int64_t step)
{
    looks = 0;
    os_calls.lstat = count_lstat;
    save_step(run, step, 1);
    score_with(run, 2, "loss", (double)step);
    os_calls.lstat = real.lstat;
    return looks;
}

static void an_unchanged_winner_costs_the_same_in_a_long_run(void **state)
{
    (void)state;
    save_step(run, 1, 0.5);
    save_step(run, 2, 1);
    long at_first = looks_of_a_save(3);
    save_steps(run, 4, 40);
    assert_int_equal(looks_of_a_save(41), at_first);
}

static struct trainer trainers[2];

static ckpt_status save_as_rank(struct rank *rank)
{
    struct trainer *trainer = &trainers[rank->index];
    rank->allgathers = 0;
    TRY(ckpt_state_set_metric(trainer->state, "loss", (double)trainer->step, &rank->err));
    TRY(ckpt_run_save(rank->run, trainer->step, trainer->state, 0, &rank->err));
    return exists(WEIGHTS) ? CKPT_OK : CKPT_NOT_FOUND;
}

static int exchanges_of_a_save(struct ranks *ranks, int64_t step)
{
    for (size_t i = 0; i < COUNT_OF(trainers); i++)
        trainer_set(&trainers[i], step);
    assert_ok(ranks_run(ranks, save_as_rank));
    return ranks->at[1].allgathers;
}

static void rank_0_alone_exports_and_keeps_the_others_from_timing_out(void **state)
{
    (void)state;
    struct ranks *ranks = ranks_new(2);
    for (size_t i = 0; i < COUNT_OF(trainers); i++) {
        trainer_start(&trainers[i], 0);
        rank_open(
            &ranks->at[i], "run",
            &(ckpt_run_options){.policy = POLICY(BY_LOSS), .export_best = i ? "other" : "best"});
    }
    exchanges_of_a_save(ranks, 1);
    int without_a_copy = exchanges_of_a_save(ranks, 2);
    remove_tree("best");
    assert_true(exchanges_of_a_save(ranks, 3) > without_a_copy);
    assert_exported(1);
    assert_false(exists("other"));
    ranks_free(ranks);
    for (size_t i = 0; i < COUNT_OF(trainers); i++)
        trainer_stop(&trainers[i]);
}

static void mistakes_fail_at_open(void **state)
{
    (void)state;
    assert_ok(os_make_dirs("full/data", false, &err));
    assert_int_equal(symlink(".", "here"), 0);
    put_text("file", "mine");
    static const struct {
        const char *best, *words;
        ckpt_status status;
    } mistakes[] = {
        {"a/run", "holds the run", CKPT_INVALID},
        {"here/a", "holds the run", CKPT_INVALID},
        {"a/run/checkpoint-5", "name of a checkpoint", CKPT_INVALID},
        {"a/run/checkpoint-5/best", "name of a checkpoint", CKPT_INVALID},
        {"a/run/.ckpt/best", "part of a run", CKPT_INVALID},
        {"s3://bucket/best", "s3://bucket/best", CKPT_INVALID},
        {"~/best", "~/best", CKPT_INVALID},
        {"", "empty", CKPT_INVALID},
        {"best.safetensors", "named like a file", CKPT_INVALID},
        {"file", "not a folder", CKPT_EXISTS},
        {"full", "not from an earlier export", CKPT_EXISTS},
    };
    ckpt_run *opened;
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        assert_fails(try_open("a/run", mistakes[i].best, POLICY(BY_LOSS), &opened),
                     mistakes[i].status, mistakes[i].words);
        assert_contains(err.message, "export_best: ");
    }
    assert_fails(try_open("a/run", "best", POLICY(.keep_last = 1), &opened), CKPT_INVALID,
                 "no metric");
    assert_fails(try_open("a/run", "best", NULL, &opened), CKPT_INVALID, "no metric");
    assert_string_equal(listing("."), "file full here");
}

static void the_folder_may_be_in_the_run_and_stays_put(void **state)
{
    (void)state;
    assert_ok(os_make_dirs("elsewhere", false, &err));
    for (int64_t step = 1; step <= 2; step++) {
        ckpt_run_free(run);
        assert_ok(try_open("run", "run/best/", POLICY(BY_LOSS, .keep_last = 1), &run));
        assert_int_equal(chdir("elsewhere"), 0);
        save_step(run, step, (double)-step);
        assert_int_equal(chdir(".."), 0);
    }
    assert_int_equal(ckpt_run_describe(run)->export_best[0], '/');
    assert_int_equal(step_in("run/best"), 2);
    assert_string_equal(listing("run"), ".ckpt best checkpoint-2");
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    assert_ok(ckpt_verify("run", NULL, NULL, NULL, &err));
}

static void the_environment_may_name_the_folder(void **state)
{
    (void)state;
    ckpt_run_options options = {.size = sizeof options,
                                .flags = CKPT_RUN_FROM_ENV,
                                .policy = POLICY(BY_LOSS),
                                .export_best = "best"};
    ckpt_run_free(run);
    assert_int_equal(setenv("CKPT_EXPORT_BEST", "served", 1), 0);
    assert_ok(ckpt_run_open("run", &options, &run, &err));
    assert_int_equal(unsetenv("CKPT_EXPORT_BEST"), 0);
    save_step(run, 1, 0.5);
    assert_string_equal(listing("."), "run served");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BEST_TEST(it_is_written_only_when_the_winner_changes),
        BEST_TEST(a_missing_export_is_made_again),
        BEST_TEST(staged_and_background_saves_are_followed),
        BEST_TEST(late_scores_are_followed_even_after_the_run_is_closed),
        BEST_TEST(a_new_score_of_the_winner_changes_only_the_marker),
        BEST_TEST(a_pruned_best_is_not_replaced_by_a_worse_one),
        BEST_TEST(a_best_that_the_save_or_prune_deletes_is_exported_first),
        BEST_TEST(scores_of_another_process_count_at_the_next_save),
        BEST_TEST(a_rescored_best_is_dethroned_even_once_it_is_pruned),
        BEST_TEST(an_overwrite_or_a_rewind_dethrones),
        BEST_TEST(the_only_copy_of_a_best_outlives_a_run_that_goes_back),
        BEST_TEST(an_overwrite_dethrones_at_the_first_save_of_a_relaunch),
        BEST_TEST(exporting_the_best_that_is_left_spares_a_better_export),
        BEST_TEST(a_metric_that_has_not_come_is_named_when_pruning_begins),
        BEST_TEST(a_rewind_by_another_process_dethrones),
        BEST_TEST(a_new_metric_or_mode_is_followed_unless_a_model_would_be_lost),
        BEST_TEST(a_damaged_winner_gives_way_to_the_runner_up),
        BEST_TEST(the_export_outlives_damage_to_its_source),
        BEST_TEST(another_runs_export_stays_until_it_is_beaten),
        BEST_TEST(a_failure_warns_once_keeps_the_best_and_is_retried),
        BEST_TEST(stale_weights_are_warned_of_once),
        BEST_TEST(a_metric_that_never_came_is_named_at_the_end),
        BEST_TEST(of_two_exporters_the_true_winner_stays),
        BEST_TEST(an_unchanged_winner_costs_the_same_in_a_long_run),
        BEST_TEST(rank_0_alone_exports_and_keeps_the_others_from_timing_out),
        BEST_TEST(mistakes_fail_at_open),
        BEST_TEST(the_folder_may_be_in_the_run_and_stays_put),
        BEST_TEST(the_environment_may_name_the_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
