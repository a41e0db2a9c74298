/* What a process must make durable before it relies on the work of another. */
#include "stories.h"

#include <string.h>

#include "base/checked.h"
#include "observe.h"
#include "os/folder.h"
#include "support.h"

/* The oracle, and the two records that only their own commands read. */
static const char *check_shared(const struct scenario *scenario, const char *folder,
                                enum outcome outcome)
{
    ckpt_policy *policy;
    ckpt_status stored =
        ckpt_policy_load(path_in(folder, "run/.ckpt/policy.json").text, &policy, NULL);
    ckpt_policy_free(policy);
    bool due = outcome == ACKNOWLEDGED && scenario == scenario_named("save_and_prune");
    if (stored != CKPT_OK && (due || stored != CKPT_NOT_FOUND))
        return "the stored policy is lost";
    if (scenario == scenario_named("sweep_with_export") &&
        !exists(path_in(folder, "trials/run-1/checkpoint-2").text) &&
        !exists(path_in(folder, "trials/.ckpt/ledger.json").text))
        return "a sweep deleted ahead of its ledger";
    return oracle_check(scenario, folder, outcome);
}

struct story story_of(const struct scenario *scenario)
{
    return (struct story){.scenario = scenario, .first = scenario->act, .check = check_shared};
}

struct manner {
    uint32_t run_flags, io_flags, save_flags;
    ckpt_policy policy;
};

static ckpt_status open_run(const char *folder, struct manner manner, ckpt_run **run,
                            ckpt_error *error)
{
    ckpt_options io = filesystem_options();
    io.flags |= manner.io_flags;
    manner.policy.size = sizeof manner.policy;
    ckpt_run_options options = {
        .size = sizeof options, .flags = manner.run_flags, .policy = &manner.policy, .io = &io};
    return ckpt_run_open(path_in(folder, "run").text, &options, run, error);
}

/* With a copy of the foreign file in a subfolder. */
static ckpt_status save(const char *folder, const char *version, struct manner manner,
                        ckpt_error *error)
{
    struct specimen specimen;
    ckpt_run *run;
    must(specimen_open(&specimen, version, error), error);
    must(ckpt_state_attach(specimen.state, "more/" FOREIGN_NAME, path_in(folder, FOREIGN_NAME).text,
                           0, error),
         error);
    must(open_run(folder, manner, &run, error), error);
    ckpt_status status =
        ckpt_run_save(run, specimen_step(version), specimen.state, manner.save_flags, error);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return status;
}

static ckpt_status save_first(const char *folder, ckpt_error *error)
{
    return save(folder, "1a", (struct manner){.save_flags = CKPT_SAVE_SKIP}, error);
}

static ckpt_status save_second(const char *folder, ckpt_error *error)
{
    return save(folder, "2a", (struct manner){.save_flags = CKPT_SAVE_SKIP}, error);
}

static ckpt_status save_second_unsynced(const char *folder, ckpt_error *error)
{
    return save(folder, "2a", (struct manner){.io_flags = CKPT_NO_SYNC}, error);
}

static ckpt_status save_third_keeping_two(const char *folder, ckpt_error *error)
{
    return save(folder, "3a", (struct manner){.policy.keep_last = 2}, error);
}

static ckpt_status save_third_keeping_all(const char *folder, ckpt_error *error)
{
    return save(folder, "3a", (struct manner){.policy.keep_last = 3}, error);
}

static ckpt_status save_frozen_unsynced(const char *folder, ckpt_error *error)
{
    struct manner manner = {.run_flags = CKPT_RUN_INCREMENTAL, .io_flags = CKPT_NO_SYNC};
    return save(folder, "11a", manner, error);
}

static ckpt_status share_what_is_frozen(const char *folder, ckpt_error *error)
{
    return save(folder, "12a", (struct manner){.run_flags = CKPT_RUN_INCREMENTAL}, error);
}

static ckpt_status prune(const char *folder, ckpt_error *error)
{
    ckpt_run *run;
    must(open_run(folder, (struct manner){.policy.keep_last = 1}, &run, error), error);
    ckpt_status status = ckpt_run_prune(run, NULL, 0, NULL, error);
    ckpt_run_free(run);
    return status;
}

static ckpt_status export_latest(const char *folder, ckpt_error *error)
{
    return scenario_named("export_new")->act(folder, error);
}

static void no_steps(const char *folder)
{
    scenario_named("first_save")->prepare(folder);
}

static void one_step(const char *folder)
{
    scenario_named("score")->prepare(folder);
}

static void step_with_subfolder(const char *folder)
{
    ckpt_error error = ERROR_INIT;
    one_step(folder);
    must(save_second(folder, &error), &error);
}

/* As if the power had taken the unsynced appends of the saves. */
static void steps_without_history(const char *folder)
{
    step_with_subfolder(folder);
    must(os_remove_file(path_in(folder, "run/.ckpt/history.jsonl").text, &err), &err);
}

static void two_trials(const char *folder)
{
    scenario_named("sweep_with_export")->prepare(folder);
}

static ckpt_status sweep(const char *folder, ckpt_error *error)
{
    return scenario_named("sweep_with_export")->act(folder, error);
}

static ckpt_status export_winner_unsynced(const char *folder, ckpt_error *error)
{
    ckpt_checkpoint *winner;
    ckpt_options io = filesystem_options();
    io.flags |= CKPT_NO_SYNC;
    TRY(ckpt_checkpoint_open(path_in(folder, "trials/run-2/checkpoint-4").text, &io, &winner,
                             error));
    ckpt_status status =
        ckpt_checkpoint_export(winner, path_in(folder, "release").text, NULL, error);
    ckpt_checkpoint_free(winner);
    return status;
}

static const char *check_sweep(const struct scenario *scenario, const char *folder,
                               enum outcome outcome)
{
    (void)scenario, (void)outcome;
    struct path release = path_in(folder, "release");
    if (exists(path_in(folder, "trials/run-1/checkpoint-3").text))
        return NULL;
    return strcmp(observe_export(release.text).text, "4a") == 0 && sweep(folder, &err) == CKPT_OK
               ? NULL
               : "a sweep deleted ahead of its export";
}

static bool is_whole(const char *folder, const char *version)
{
    struct path run = path_in(folder, "run");
    int64_t step = specimen_step(version);
    struct path path = path_in(run.text, words_of("checkpoint-%d", (int)step).text);
    return strcmp(observe_checkpoint(run.text, step).text, version) == 0 &&
           ckpt_verify(path.text, NULL, NULL, NULL, NULL) == CKPT_OK;
}

/* The unsynced step may be damaged, so the oracle does not apply. */
static const char *check_displacement(const struct scenario *scenario, const char *folder,
                                      enum outcome outcome)
{
    (void)scenario, (void)outcome;
    return is_whole(folder, "1a") || is_whole(folder, "2a")
               ? NULL
               : "a durable checkpoint made way for one that was not";
}

static const char *check_policy(const struct scenario *scenario, const char *folder,
                                enum outcome outcome)
{
    (void)scenario;
    return outcome != ACKNOWLEDGED || exists(path_in(folder, "run/.ckpt/policy.json").text)
               ? NULL
               : "the stored policy is lost";
}

static const char *check_skip(const struct scenario *scenario, const char *folder,
                              enum outcome outcome)
{
    (void)scenario;
    return outcome != ACKNOWLEDGED || is_whole(folder, "2a") ? NULL
                                                             : "an acknowledged step is lost";
}

/* A link to a file is no promise that its bytes are on the disk. */
static const char *check_sharing(const struct scenario *scenario, const char *folder,
                                 enum outcome outcome)
{
    (void)scenario;
    bool due = outcome == ACKNOWLEDGED || exists(path_in(folder, "run/checkpoint-12").text);
    return !due || is_whole(folder, "12a") ? NULL : "a step shares a file that was not synced";
}

static const char *check_export(const struct scenario *scenario, const char *folder,
                                enum outcome outcome)
{
    /* Without its weights, it is a folder that is being deleted in place. */
    if (exists(path_in(folder, "release/model.safetensors").text) &&
        !observe_text(folder, "release/more/" FOREIGN_NAME, FOREIGN_TEXT))
        return "the export lacks a file of its subfolder";
    return oracle_check(scenario, folder, outcome);
}

/* clang-format off */
const struct story stories[] = {
    {&(const struct scenario){"skip_after_save", no_steps, save_first, .facts = {
        {"run/checkpoint-1", "absent", "1a", PROMISED, NULL}}},
     save_first, false, oracle_check},
    {&(const struct scenario){"prune_after_save", one_step, prune, .facts = {
        {"run/checkpoint-1", "1a", "absent", 0, "run/checkpoint-2"},
        {"run/checkpoint-2", "absent", "2a", 0, NULL}}},
     save_second, false, oracle_check},
    {&(const struct scenario){"export_of_subfolder", step_with_subfolder, export_latest,
        .repeatable = true, .facts = {{"release", "absent", "2a", PROMISED, NULL}}},
     export_latest, false, check_export},
    {&(const struct scenario){"prune_without_history", steps_without_history, prune, .facts = {
        {"run/checkpoint-1", "1a", "absent", PROMISED, NULL},
        {"run/checkpoint-2", "2a", NULL, 0, NULL}}},
     prune, false, oracle_check},
    {&(const struct scenario){"sweep_after_unsynced_export", two_trials, .act = sweep},
     export_winner_unsynced, true, check_sweep},
    {&(const struct scenario){"rules_that_delete_nothing", one_step, .act = save_third_keeping_all},
     save_second_unsynced, true, check_policy},
    {&(const struct scenario){"skip_after_unsynced_save", one_step, .act = save_second},
     save_second_unsynced, true, check_skip},
    {&(const struct scenario){"prune_after_unsynced_save", one_step, .act = prune},
     save_second_unsynced, true, check_displacement},
    {&(const struct scenario){"save_after_unsynced_save", one_step, .act = save_third_keeping_two},
     save_second_unsynced, true, check_displacement},
    {&(const struct scenario){"share_after_unsynced_save", one_step, .act = share_what_is_frozen},
     save_frozen_unsynced, true, check_sharing},
};
/* clang-format on */
const size_t story_count = COUNT_OF(stories);
