/* What users do to a folder, and what must and may become of it. */
#include "scenarios.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "os/file.h"
#include "os/folder.h"
#include "specimen.h"
#include "tiers.h"

/* How to save. Zero is the plain way. */
struct manner {
    uint32_t flags;
    int64_t keep_last, max_bytes;
    bool sharded, compressed, direct, staged, incremental;
};

static ckpt_options options_of(struct manner manner)
{
    ckpt_options io = filesystem_options();
    io.flags |= manner.compressed ? CKPT_COMPRESS : 0;
    io.max_shard_size = manner.sharded ? SPECIMEN_TENSOR_BYTES : 0;
    io.io_mode = manner.direct ? CKPT_IO_DIRECT : io.io_mode;
    return io;
}

static ckpt_status open_run(const char *folder, const char *name, struct manner manner,
                            ckpt_run **run, ckpt_error *err)
{
    ckpt_options io = options_of(manner);
    ckpt_policy policy = {.size = sizeof policy, .keep_last = manner.keep_last};
    policy.max_bytes = manner.max_bytes;
    ckpt_run_options options = {.size = sizeof options, .policy = &policy, .io = &io};
    options.flags = manner.incremental ? CKPT_RUN_INCREMENTAL : 0;
    return ckpt_run_open(path_in(folder, name).text, &options, run, err);
}

static ckpt_status write_without_checksums(const ckpt_dict *dict, const char *path, ckpt_error *err)
{
    char bytes[4 * OS_BLOCK];
    uint64_t length;
    struct os_file file;
    ckpt_options io = {.size = sizeof io, .flags = CKPT_NO_CHECKSUM, .threads = 1};
    TRY(ckpt_dict_serialize(dict, &io, bytes, sizeof bytes, &length, err));
    TRY(os_create(&file, path, err));
    ckpt_status status = os_write(&file, bytes, length, 0, err);
    os_close(&file);
    return status;
}

/* The caller writes one item itself, and has a file copied into a subfolder. */
static ckpt_status save_staged(const char *folder, ckpt_run *run, int64_t step,
                               const struct specimen *specimen, ckpt_error *err)
{
    ckpt_staging *staging;
    TRY(ckpt_state_attach(specimen->state, "more/copy.txt", path_in(folder, FOREIGN_NAME).text, 0,
                          err));
    TRY(ckpt_run_begin(run, step, 0, &staging, err));
    ckpt_status status = write_without_checksums(
        specimen->model, path_in(ckpt_staging_path(staging), "ema.safetensors").text, err);
    if (status == CKPT_OK)
        status = ckpt_staging_commit(staging, specimen->state, err);
    ckpt_staging_free(staging);
    return status;
}

static ckpt_status save(const char *folder, const char *name, const char *version,
                        struct manner manner, ckpt_error *err)
{
    struct specimen specimen;
    ckpt_run *run = NULL;
    int64_t step = specimen_step(version);
    ckpt_status status = specimen_open(&specimen, version, err);
    if (status == CKPT_OK)
        status = open_run(folder, name, manner, &run, err);
    if (status == CKPT_OK)
        status = manner.staged ? save_staged(folder, run, step, &specimen, err)
                               : ckpt_run_save(run, step, specimen.state, manner.flags, err);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return status;
}

static ckpt_status save_model(const char *folder, const char *version, struct manner manner,
                              ckpt_error *err)
{
    struct specimen specimen;
    ckpt_options io = options_of(manner);
    ckpt_status status = specimen_open(&specimen, version, err);
    if (status == CKPT_OK)
        status = ckpt_dict_save(specimen.model, path_in(folder, "model").text, &io, err);
    specimen_close(&specimen);
    return status;
}

static ckpt_status export_step(const char *folder, const char *name, int64_t step, bool sharded,
                               ckpt_error *err)
{
    ckpt_run *run;
    ckpt_export_options options = {.size = sizeof options,
                                   .max_shard_size = sharded ? SPECIMEN_TENSOR_BYTES : 0};
    TRY(open_run(folder, name, (struct manner){0}, &run, err));
    ckpt_status status = ckpt_run_export(run, step, path_in(folder, "release").text, &options, err);
    ckpt_run_free(run);
    return status;
}

static void write_text(const char *folder, const char *name, const char *text)
{
    struct os_file file;
    ckpt_error err = ERROR_INIT;
    must(os_open_or_create(&file, path_in(folder, name).text, &err), &err);
    must(os_write(&file, text, strlen(text), 0, &err), &err);
    must(os_close_written(&file, &err), &err);
}

static void plant(const char *folder)
{
    write_text(folder, FOREIGN_NAME, FOREIGN_TEXT);
}

/* Saves generation "a" of each digit of `steps`. */
static void fill_run(const char *folder, const char *name, const char *steps)
{
    ckpt_error err = ERROR_INIT;
    for (; *steps; steps++)
        must(save(folder, name, words_of("%ca", *steps).text, (struct manner){0}, &err), &err);
    plant(path_in(folder, name).text);
    plant(folder);
}

static void one_step(const char *folder)
{
    fill_run(folder, "run", "1");
}

static void two_steps(const char *folder)
{
    fill_run(folder, "run", "12");
}

static void three_steps(const char *folder)
{
    fill_run(folder, "run", "123");
}

static void two_steps_visited(const char *folder)
{
    two_steps(folder);
    plant(path_in(folder, "run/checkpoint-1").text);
}

/* Step 1 becomes Trainer's, with training state in a folder that stays and one that goes. */
static void trainers_then_ours(const char *folder)
{
    static const char *const files[] = {"optimizer_0/.metadata", "global_step1/0_model_states.pt",
                                        "global_step1/0_optim_states.pt",
                                        "global_step1/1_optim_states.pt"};
    ckpt_error err = ERROR_INIT;
    struct path first = path_in(folder, "run/checkpoint-1");
    two_steps_visited(folder);
    must(os_remove_file(path_in(first.text, "ckpt.json").text, &err), &err);
    must(os_remove_file(path_in(first.text, "optimizer.safetensors").text, &err), &err);
    must(os_make_dir(path_in(first.text, "global_step1").text, &err), &err);
    must(os_make_dir(path_in(first.text, "optimizer_0").text, &err), &err);
    plant(path_in(first.text, "global_step1").text);
    write_text(first.text, "trainer_state.json", "{}");
    for (size_t i = 0; i < COUNT_OF(files); i++)
        write_text(first.text, files[i], "state");
}

static void one_step_visited(const char *folder)
{
    one_step(folder);
    plant(path_in(folder, "run/checkpoint-1").text);
}

static void second_step_damaged(const char *folder)
{
    two_steps(folder);
    write_text(folder, "run/checkpoint-2/ckpt.json", "damage");
}

static void even_steps_kept(const char *folder)
{
    two_steps(folder);
    write_text(folder, "run/.ckpt/policy.json", "{\"keep_every\": 2}");
}

static void even_steps_formerly_kept(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    even_steps_kept(folder);
    must(save(folder, "run", "3a", (struct manner){.keep_last = 1}, &err), &err);
}

static void second_step_rewound(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    struct path aside = path_in(folder, "run/.ckpt/rewound-0");
    two_steps(folder);
    must(os_make_dir(aside.text, &err), &err);
    must(os_rename(path_in(folder, "run/checkpoint-2").text,
                   path_in(aside.text, "checkpoint-2").text, &err),
         &err);
    plant(aside.text);
}

static void frozen_step_by(const char *folder, struct manner manner)
{
    ckpt_error err = ERROR_INIT;
    manner.incremental = true;
    plant(folder);
    must(save(folder, "run", "11a", manner, &err), &err);
    plant(path_in(folder, "run").text);
}

static void frozen_step(const char *folder)
{
    frozen_step_by(folder, (struct manner){0});
}

static void frozen_step_staged(const char *folder)
{
    frozen_step_by(folder, (struct manner){.staged = true});
}

static void two_steps_sharing(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    frozen_step(folder);
    must(save(folder, "run", "12a", (struct manner){.incremental = true}, &err), &err);
}

static void first_step_exported(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    two_steps(folder);
    must(export_step(folder, "run", 1, false, &err), &err);
}

/* The owner has added files, also in a subfolder. */
static void first_step_exported_and_visited(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    first_step_exported(folder);
    must(os_make_dir(path_in(folder, "release/more").text, &err), &err);
    plant(path_in(folder, "release").text);
    plant(path_in(folder, "release/more").text);
}

static void two_trials(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    fill_run(folder, "trials/run-1", "23");
    fill_run(folder, "trials/run-2", "14");
    must(export_step(folder, "trials/run-1", 3, false, &err), &err);
}

static void old_model(const char *folder, struct manner manner)
{
    ckpt_error err = ERROR_INIT;
    must(os_make_dir(path_in(folder, "model").text, &err), &err);
    must(save_model(folder, "1a", manner, &err), &err);
    plant(path_in(folder, "model").text);
    plant(folder);
}

static void old_file(const char *folder)
{
    old_model(folder, (struct manner){0});
}

static void old_shards(const char *folder)
{
    old_model(folder, (struct manner){.sharded = true});
}

static ckpt_status save_first(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "1a", (struct manner){.direct = true}, err);
}

static ckpt_status save_and_prune(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "3a", (struct manner){.keep_last = 1}, err);
}

/* It overwrites, so that doing it again prunes by whatever rules have reached the disk. */
static ckpt_status save_under_new_rules(const char *folder, ckpt_error *err)
{
    struct manner manner = {.flags = CKPT_SAVE_OVERWRITE, .keep_last = 1};
    return save(folder, "run", "3a", manner, err);
}

static ckpt_status save_over_budget(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "2a", (struct manner){.max_bytes = 1}, err);
}

static ckpt_status save_packed(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "2a", (struct manner){.sharded = true, .compressed = true}, err);
}

static ckpt_status save_through_staging(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "2a", (struct manner){.staged = true}, err);
}

static ckpt_status overwrite(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "1b", (struct manner){.flags = CKPT_SAVE_OVERWRITE}, err);
}

static ckpt_status rewind_run(const char *folder, ckpt_error *err)
{
    struct manner manner = {.flags = CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND};
    return save(folder, "run", "1b", manner, err);
}

static ckpt_status save_second_anew(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "2b", (struct manner){0}, err);
}

/* Saves `copied` from a snapshot, and the next step, `borrowed`, without one. */
static ckpt_status save_two_in_background(const char *folder, const char *copied,
                                          const char *borrowed, struct manner manner,
                                          ckpt_error *err)
{
    ckpt_run *run;
    TRY(open_run(folder, "run", manner, &run, err));
    struct specimen second, third;
    int64_t step = specimen_step(copied);
    ckpt_status status = specimen_open(&second, copied, err);
    ckpt_status also = specimen_open(&third, borrowed, status == CKPT_OK ? err : NULL);
    if (status == CKPT_OK)
        status =
            also == CKPT_OK ? ckpt_run_start_save(run, step, second.state, 0, NULL, err) : also;
    if (status == CKPT_OK)
        status = ckpt_run_start_save(run, step + 1, third.state, CKPT_SAVE_NO_COPY, NULL, err);
    if (status == CKPT_OK)
        status = ckpt_run_wait(run, err);
    ckpt_run_free(run);
    specimen_close(&second);
    specimen_close(&third);
    return status;
}

static ckpt_status save_in_background(const char *folder, ckpt_error *err)
{
    return save_two_in_background(folder, "2a", "3a", (struct manner){.keep_last = 1}, err);
}

static ckpt_status share_in_background(const char *folder, ckpt_error *err)
{
    struct manner manner = {.keep_last = 1, .incremental = true};
    return save_two_in_background(folder, "12a", "13b", manner, err);
}

static ckpt_status share_through_staging(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "12a", (struct manner){.staged = true, .incremental = true}, err);
}

static ckpt_status share_and_prune(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "13a", (struct manner){.keep_last = 1, .incremental = true}, err);
}

static ckpt_status change_what_is_frozen(const char *folder, ckpt_error *err)
{
    return save(folder, "run", "12b", (struct manner){.direct = true, .incremental = true}, err);
}

static ckpt_status overwrite_what_is_shared(const char *folder, ckpt_error *err)
{
    struct manner manner = {.flags = CKPT_SAVE_OVERWRITE, .incremental = true};
    return save(folder, "run", "12b", manner, err);
}

/* A checkpoint that a prune cannot read is kept, and the plan says so. */
static ckpt_status prune_by(const char *folder, ckpt_policy policy, uint32_t flags, ckpt_error *err)
{
    ckpt_run *run;
    ckpt_plan *plan = NULL;
    policy.size = sizeof policy;
    TRY(open_run(folder, "run", (struct manner){0}, &run, err));
    ckpt_status status = ckpt_run_prune(run, &policy, flags, &plan, err);
    for (uint64_t i = 0; status == CKPT_OK && i < ckpt_plan_count(plan); i++) {
        const ckpt_checkpoint_info *info =
            ckpt_checkpoint_describe(ckpt_plan_at(plan, i)->checkpoint);
        if (info->condition != CKPT_OK)
            status = error_set(err, info->condition, "%s", info->problem);
    }
    ckpt_plan_free(plan);
    ckpt_run_free(run);
    return status;
}

static ckpt_status prune(const char *folder, ckpt_error *err)
{
    return prune_by(folder, (ckpt_policy){.keep_last = 1}, 0, err);
}

static ckpt_status strip(const char *folder, ckpt_error *err)
{
    return prune_by(folder, (ckpt_policy){.keep_training = 1}, 0, err);
}

static ckpt_status prune_rewound(const char *folder, ckpt_error *err)
{
    return prune_by(folder, (ckpt_policy){0}, CKPT_PRUNE_REWOUND, err);
}

static ckpt_status score_late(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    const char *const metrics[] = {"late", "later"};
    return ckpt_checkpoint_score_many(checkpoint, metrics, (double[]){0.5, 0.5}, 2, err);
}

static ckpt_status amend(const char *folder, bool pinning, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint;
    ckpt_options io = filesystem_options();
    TRY(ckpt_checkpoint_open(path_in(folder, "run/checkpoint-1").text, &io, &checkpoint, err));
    ckpt_status status =
        pinning ? ckpt_checkpoint_pin(checkpoint, 1, err) : score_late(checkpoint, err);
    ckpt_checkpoint_free(checkpoint);
    return status;
}

static ckpt_status score(const char *folder, ckpt_error *err)
{
    return amend(folder, false, err);
}

static ckpt_status pin(const char *folder, ckpt_error *err)
{
    return amend(folder, true, err);
}

static ckpt_status export_whole(const char *folder, ckpt_error *err)
{
    return export_step(folder, "run", CKPT_LATEST, false, err);
}

static ckpt_status export_shards(const char *folder, ckpt_error *err)
{
    return export_step(folder, "run", CKPT_LATEST, true, err);
}

/* The warning of a failed export stands in for a status, so that success promises the export. */
static void catch_failed_export(void *context, int32_t level, const char *line)
{
    if (level == CKPT_LOG_WARNING && strstr(line, "is not exported"))
        error_fill(context, CKPT_IO, 0, "%s", line);
}

/* The loss falls, so the highest is the oldest step's. `version` is saved, or else 1 is scored. */
static ckpt_status follow_best(const char *folder, int32_t mode, const char *version,
                               ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT;
    ckpt_options io = filesystem_options();
    io.log = catch_failed_export;
    io.context = &failure;
    struct path release = path_in(folder, "release");
    ckpt_policy policy = {.size = sizeof policy, .keep_last = 1, .metric = "loss", .mode = mode};
    ckpt_run_options options = {
        .size = sizeof options, .policy = &policy, .io = &io, .export_best = release.text};
    struct specimen specimen;
    ckpt_run *run = NULL;
    ckpt_checkpoint *first = NULL;
    ckpt_status status = specimen_open(&specimen, version ? version : "1a", err);
    if (status == CKPT_OK)
        status = ckpt_run_open(path_in(folder, "run").text, &options, &run, err);
    if (status == CKPT_OK)
        status = version ? ckpt_run_save(run, specimen_step(version), specimen.state,
                                         CKPT_SAVE_SKIP, err)
                         : ckpt_run_find(run, 1, &first, err);
    if (first)
        status = score_late(first, err);
    ckpt_checkpoint_free(first);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return status == CKPT_OK && failure.status != CKPT_OK ? error_copy(err, &failure) : status;
}

static ckpt_status save_a_new_best(const char *folder, ckpt_error *err)
{
    return follow_best(folder, CKPT_MIN, "3a", err);
}

static ckpt_status save_past_the_best(const char *folder, ckpt_error *err)
{
    return follow_best(folder, CKPT_MAX, "2a", err);
}

static ckpt_status score_the_best(const char *folder, ckpt_error *err)
{
    return follow_best(folder, CKPT_MAX, NULL, err);
}

/* A sweep goes on past what it cannot read or delete, and its leaderboard says so. */
static ckpt_status first_complaint(const ckpt_leaderboard *board, ckpt_error *err)
{
    for (uint64_t t = 0; t < board->count; t++) {
        const ckpt_trial *trial = board->trials[t];
        if (trial->standing == CKPT_TRIAL_FAILED)
            return error_set(err, CKPT_IO, "%s", trial->reason);
        for (uint64_t i = 0; i < ckpt_plan_count(trial->plan); i++) {
            const ckpt_verdict *verdict = ckpt_plan_at(trial->plan, i);
            if (verdict->action == CKPT_ACTION_KEEP && verdict != board->winner)
                return error_set(err, CKPT_IO, "%s", verdict->reason);
        }
    }
    return CKPT_OK;
}

static ckpt_status sweep(const char *folder, ckpt_error *err)
{
    ckpt_leaderboard *board;
    ckpt_options io = filesystem_options();
    struct path release = path_in(folder, "release");
    ckpt_sweep_options options = {.size = sizeof options,
                                  .flags = CKPT_SWEEP_FINAL,
                                  .metric = "loss",
                                  .mode = CKPT_MIN,
                                  .keep_best = 1,
                                  .export_to = release.text,
                                  .io = &io};
    TRY(ckpt_sweep(path_in(folder, "trials").text, &options, &board, err));
    ckpt_status status = first_complaint(board, err);
    ckpt_leaderboard_free(board);
    return status;
}

static ckpt_status new_file(const char *folder, ckpt_error *err)
{
    return save_model(folder, "2a", (struct manner){0}, err);
}

static ckpt_status new_shards(const char *folder, ckpt_error *err)
{
    return save_model(folder, "2a", (struct manner){.sharded = true}, err);
}

static ckpt_status new_compressed(const char *folder, ckpt_error *err)
{
    return save_model(folder, "2a", (struct manner){.compressed = true}, err);
}

#define STEP(n) "run/checkpoint-" #n
#define TRIAL(run, n) "trials/run-" #run "/checkpoint-" #n

/* clang-format off */
#define STAYS(path, content) {path, content, NULL, 0, NULL}
#define BECOMES(path, before, after, flags) {path, before, after, PROMISED | (flags), NULL}
#define GOES(path, before, flags, needs) {path, before, "absent", flags, needs}
#define SHARING .atomic = true, .incremental = true
#define WITH_STORE .repeatable = true, .has_store = true

const struct scenario scenarios[] = {
    {"first_save", plant, save_first, .atomic = true, .facts = {
        BECOMES(STEP(1), "absent", "1a", 0)}},
    {"save_and_prune", two_steps_visited, save_and_prune, .atomic = true, .facts = {
        GOES(STEP(1), "1a", VISITED, STEP(3)),
        GOES(STEP(2), "2a", 0, STEP(3)),
        BECOMES(STEP(3), "absent", "3a", 0)}},
    {"save_under_new_rules", even_steps_kept, save_under_new_rules, .repeatable = true, .facts = {
        GOES(STEP(1), "1a", 0, STEP(3)),
        STAYS(STEP(2), "2a"),
        BECOMES(STEP(3), "absent", "3a", 0)}},
    {"save_over_budget", one_step, save_over_budget, .atomic = true, .facts = {
        GOES(STEP(1), "1a", 0, STEP(2)),
        BECOMES(STEP(2), "absent", "2a", 0)}},
    {"sharded_compressed_save", one_step, save_packed, .atomic = true, .facts = {
        STAYS(STEP(1), "1a"),
        BECOMES(STEP(2), "absent", "2a", 0)}},
    {"staged_save", one_step, save_through_staging, .atomic = true, .facts = {
        STAYS(STEP(1), "1a"),
        BECOMES(STEP(2), "absent", "2a", 0)}},
    {"overwrite", one_step_visited, overwrite, .atomic = true, .repeatable = true, .facts = {
        BECOMES(STEP(1), "1a", "1b", VISITED)}},
    {"rewind", three_steps, rewind_run, .atomic = true, .repeatable = true, .facts = {
        {STEP(1), "1a", "1b", PROMISED, STEP(2)},
        GOES(STEP(2), "2a", PROMISED | ASIDE, STEP(3)),
        GOES(STEP(3), "3a", PROMISED | ASIDE, STEP(1))}},
    {"save_over_damage", second_step_damaged, save_second_anew, .atomic = true, .facts = {
        STAYS(STEP(1), "1a"),
        BECOMES(STEP(2), "damaged", "2b", ASIDE)}},
    {"background_saves", one_step, save_in_background, .facts = {
        GOES(STEP(1), "1a", 0, A_LATER_STEP),
        {STEP(2), "absent", "2a", 0, NULL},
        BECOMES(STEP(3), "absent", "3a", 0)}},
    {"incremental_staged", frozen_step_staged, share_through_staging, SHARING, .facts = {
        STAYS(STEP(11), "11a"),
        BECOMES(STEP(12), "absent", "12a", 0)}},
    {"incremental_change", frozen_step, change_what_is_frozen, SHARING, .facts = {
        STAYS(STEP(11), "11a"),
        BECOMES(STEP(12), "absent", "12b", 0)}},
    {"incremental_prune", two_steps_sharing, share_and_prune, SHARING, .facts = {
        GOES(STEP(11), "11a", 0, STEP(13)),
        GOES(STEP(12), "12a", 0, STEP(13)),
        BECOMES(STEP(13), "absent", "13a", 0)}},
    {"incremental_overwrite", two_steps_sharing, overwrite_what_is_shared, SHARING,
     .repeatable = true, .facts = {
        STAYS(STEP(11), "11a"),
        BECOMES(STEP(12), "12a", "12b", 0)}},
    {"incremental_background", frozen_step, share_in_background, .incremental = true, .facts = {
        GOES(STEP(11), "11a", 0, A_LATER_STEP),
        {STEP(12), "absent", "12a", 0, NULL},
        BECOMES(STEP(13), "absent", "13b", 0)}},
    {"prune", three_steps, prune, .repeatable = true, .facts = {
        GOES(STEP(1), "1a", PROMISED, NULL),
        GOES(STEP(2), "2a", PROMISED, NULL),
        STAYS(STEP(3), "3a")}},
    {"prune_former", even_steps_formerly_kept, prune, .repeatable = true, .facts = {
        GOES(STEP(2), "2a", PROMISED, NULL),
        STAYS(STEP(3), "3a")}},
    {"prune_rewound", second_step_rewound, prune_rewound, .repeatable = true, .facts = {
        STAYS(STEP(1), "1a"),
        GOES("run/.ckpt/rewound-0/checkpoint-2", "2a", PROMISED | REWOUND, NULL)}},
    {"strip", two_steps_visited, strip, .repeatable = true, .facts = {
        BECOMES(STEP(1), "1a", "1a stripped", VISITED),
        STAYS(STEP(2), "2a")}},
    {"strip_trainers", trainers_then_ours, strip, .repeatable = true, .facts = {
        BECOMES(STEP(1), "1a", "1a stripped", VISITED),
        STAYS(STEP(2), "2a")}},
    {"score", one_step, score, .atomic = true, .repeatable = true, .facts = {
        BECOMES(STEP(1), "1a", "1a scored", 0)}},
    {"pin", one_step, pin, .atomic = true, .repeatable = true, .facts = {
        BECOMES(STEP(1), "1a", "1a pinned", 0)}},
    {"export_new", two_steps, export_whole, .atomic = true, .repeatable = true, .facts = {
        STAYS(STEP(1), "1a"),
        STAYS(STEP(2), "2a"),
        BECOMES("release", "absent", "2a", 0)}},
    {"export_over_old", first_step_exported, export_shards, .atomic = true, .repeatable = true,
     .facts = {
        STAYS(STEP(1), "1a"),
        STAYS(STEP(2), "2a"),
        BECOMES("release", "1a", "2a", 0)}},
    {"save_a_new_best", first_step_exported_and_visited, save_a_new_best, .repeatable = true,
     .facts = {
        GOES(STEP(1), "1a", 0, STEP(3)),
        GOES(STEP(2), "2a", 0, STEP(3)),
        BECOMES(STEP(3), "absent", "3a", 0),
        {"release", "1a", "3a", PROMISED | VISITED, STEP(3)}}},
    {"save_past_the_best", one_step, save_past_the_best, .repeatable = true, .facts = {
        GOES(STEP(1), "1a", 0, "release"),
        BECOMES(STEP(2), "absent", "2a", 0),
        BECOMES("release", "absent", "1a", 0)}},
    {"score_the_best", first_step_exported, score_the_best, .repeatable = true, .facts = {
        BECOMES(STEP(1), "1a", "1a scored", 0),
        STAYS(STEP(2), "2a"),
        STAYS("release", "1a")}},
    {"sweep_with_export", two_trials, sweep, .repeatable = true, .facts = {
        GOES(TRIAL(1, 2), "2a", PROMISED, NULL),
        GOES(TRIAL(1, 3), "3a", PROMISED, "release"),
        GOES(TRIAL(2, 1), "1a", PROMISED, NULL),
        STAYS(TRIAL(2, 4), "4a"),
        BECOMES("release", "3a", "4a", 0)}},
    {"upload", tiers_two_steps, tiers_save, WITH_STORE, .facts = {
        GOES(STEP(1), "1a", 0, STEP(3)),
        STAYS(STEP(2), "2a"),
        BECOMES(STEP(3), "absent", "3a", 0)}},
    {"download", tiers_two_steps_elsewhere, tiers_resume_and_save, WITH_STORE, .facts = {
        STAYS(STEP(1), "1a"),
        STAYS(STEP(2), "2a"),
        BECOMES(STEP(3), "absent", "3a", 0)}},
    {"rewind_in_store", tiers_two_steps, tiers_rewind, WITH_STORE, .facts = {
        {STEP(1), "1a", "1b", PROMISED, STEP(2)},
        GOES(STEP(2), "2a", PROMISED, STEP(1))}},
    {"score_in_store", tiers_two_steps, tiers_score, WITH_STORE, .facts = {
        STAYS(STEP(1), "1a"),
        BECOMES(STEP(2), "2a", "2a scored", 0)}},
    {"push", tiers_one_local_step, tiers_push, WITH_STORE, .facts = {
        BECOMES(STEP(1), "1a", "1a", NOT_UPLOADED)}},
    {"file_over_file", old_file, new_file, .atomic = true, .repeatable = true, .facts = {
        BECOMES("model", "1a", "2a", 0)}},
    {"shards_over_shards", old_shards, new_shards, .atomic = true, .repeatable = true, .facts = {
        BECOMES("model", "1a", "2a", 0)}},
    {"shards_over_file", old_file, new_shards, .atomic = true, .repeatable = true, .facts = {
        BECOMES("model", "1a", "2a", 0)}},
    {"file_over_shards", old_shards, new_file, .atomic = true, .repeatable = true, .facts = {
        BECOMES("model", "1a", "2a", 0)}},
    {"compressed_over_shards", old_shards, new_compressed, .atomic = true, .repeatable = true,
     .facts = {
        BECOMES("model", "1a", "2a", 0)}},
};
/* clang-format on */
const size_t scenario_count = COUNT_OF(scenarios);

const struct scenario *scenario_named(const char *name)
{
    for (size_t i = 0; i < scenario_count; i++)
        if (strcmp(scenarios[i].name, name) == 0)
            return &scenarios[i];
    abort();
}
