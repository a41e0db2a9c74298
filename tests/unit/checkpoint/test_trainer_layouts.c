/* Trainer's folders with adapters, modules, FSDP and DeepSpeed: what is whole, and stripping. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "fault_support.h"
#include "os/folder.h"
#include "reading.h"
#include "run_support.h"

#define HEADER "{\"w\":{\"dtype\":\"I64\",\"shape\":[1],\"data_offsets\":[0,8]}}"
#define UNGATHERED "{\"w\":{\"dtype\":\"I64\",\"shape\":[0],\"data_offsets\":[0,0]}}"

/* Lists of files, each with a space after it. */
#define MODEL "config.json model.safetensors "
#define RANKS "rng_state_0.pth rng_state_1.pth "
#define SINGLE "optimizer.pt scheduler.pt scaler.pt rng_state.pth "
#define ADAPTER(name) name "/adapter_config.json " name "/adapter_model.safetensors "
#define MODULES "modules.json 1_Pooling/config.json 2_Dense/config.json 2_Dense/model.safetensors "
#define DCP(name) name "/__0_0.distcp " name "/__1_0.distcp " name "/.metadata "
#define FSDP_FULL "pytorch_model_fsdp.bin optimizer.bin scheduler.pt " RANKS
#define FSDP_SHARDED DCP("pytorch_model_fsdp_0") DCP("optimizer_0") "scheduler.pt " RANKS
#define FSDP_LOCAL                                                                                 \
    "pytorch_model_fsdp_rank0.bin pytorch_model_fsdp_rank1.bin " DCP("optimizer_0") RANKS
#define ZERO(rank, kind) "global_step1/zero_pp_rank_" #rank "_mp_rank_00_" #kind "_states.pt"
#define ZERO_REST ZERO(0, optim) " " ZERO(1, optim) " latest zero_to_fp32.py " RANKS
#define ZERO_2 "global_step1/mp_rank_00_model_states.pt " ZERO_REST
#define ZERO_3 ZERO(0, model) " " ZERO(1, model) " " ZERO_REST

static ckpt_run *run;
static ckpt_checkpoint *found;

/* Valid until the next call. */
static const char *inside(int64_t step, const char *name)
{
    static char path[256];
    snprintf(path, sizeof path, "out/checkpoint-%lld/%s", (long long)step, name);
    return path;
}

static void put_one(int64_t step, const char *name, int64_t value)
{
    const char zip[64] = {'P', 'K', 3, 4, (char)value, [42] = 'P', 'K', 5, 6, [58] = 42};
    struct path folder;
    assert_ok(path_parent(&folder, inside(step, name), &err));
    assert_ok(os_make_dirs(folder.text, false, &err));
    if (text_ends_with(name, ".safetensors"))
        put_foreign(inside(step, name), HEADER, &value, sizeof value);
    else if (text_ends_with(name, ".metadata"))
        put_text(inside(step, name), "\x80\4}.");
    else if (text_ends_with(name, ".json"))
        put_text(inside(step, name), "{}");
    else
        put_file(inside(step, name), zip, sizeof zip);
}

static void put_folder(int64_t step, const char *names)
{
    char name[128];
    for (int length; sscanf(names, "%127s%n", name, &length) == 1; names += length)
        put_one(step, name, step);
    put_one(step, "trainer_state.json", step);
}

/* A new run of steps 1 to 3. */
static void put_run(const char *names)
{
    ckpt_run_free(run);
    remove_tree("out");
    for (int64_t step = 1; step <= 3; step++)
        put_folder(step, names);
    assert_ok(ckpt_run_open("out", NULL, &run, &err));
}

static int leave(void **state)
{
    ckpt_checkpoint_free(found);
    ckpt_run_free(run);
    found = NULL;
    run = NULL;
    return leave_scratch(state);
}

#define RUN_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave)

/* Valid until the next call, like `found`. */
static const ckpt_checkpoint_info *facts(int64_t step)
{
    ckpt_checkpoint_free(found);
    assert_ok(ckpt_run_find(run, step, &found, &err));
    return ckpt_checkpoint_describe(found);
}

static const char *left_by(const ckpt_policy *policy)
{
    assert_ok(ckpt_run_prune(run, policy, 0, NULL, &err));
    return steps_of(run);
}

static void cut(int64_t step, const char *name)
{
    struct os_info info;
    assert_ok(os_stat(inside(step, name), &info, &err));
    assert_int_equal(truncate(inside(step, name), (off_t)info.size - 1), 0);
}

static uint32_t role_of(int64_t step, const char *name)
{
    const ckpt_checkpoint_info *info = facts(step);
    for (uint32_t i = 0; i < info->file_count; i++)
        if (strcmp(info->file_names[i], name) == 0)
            return info->file_roles[i];
    return 0;
}

static const struct layout {
    const char *names;
    const char *file; /* the one that the test harms */
} without_an_item[] = {
    {ADAPTER("policy") SINGLE, "policy/adapter_model.safetensors"},
    {ADAPTER("optimal") ADAPTER("scaler") SINGLE, "scaler/adapter_model.safetensors"},
    {"a/adapter_config.json a/adapter_model.bin " SINGLE, "a/adapter_model.bin"},
    {MODULES "query_0_Transformer/model.safetensors " SINGLE, "2_Dense/model.safetensors"},
    {FSDP_FULL, "pytorch_model_fsdp.bin"},
    {FSDP_SHARDED, "pytorch_model_fsdp_0/__1_0.distcp"},
    {FSDP_SHARDED, "pytorch_model_fsdp_0/.metadata"},
    {FSDP_LOCAL, "pytorch_model_fsdp_rank1.bin"},
    {"config.json " ZERO_2, "global_step1/mp_rank_00_model_states.pt"},
    {"config.json " ZERO_3, ZERO(1, optim)},
};

static void weights_outside_the_usual_files_make_a_whole_checkpoint(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(without_an_item); i++) {
        put_run(without_an_item[i].names);
        assert_true(facts(3)->condition == CKPT_OK && facts(3)->item_count == 0);
        assert_null(facts(3)->training_problem);
        assert_ok(ckpt_run_verify(run, NULL, NULL, &err));
        assert_string_equal(left_by(POLICY(.keep_last = 1)), "3");
    }
}

static void those_weights_are_checked_for_a_cut(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(without_an_item); i++) {
        put_run(without_an_item[i].names);
        cut(3, without_an_item[i].file);
        assert_int_equal(facts(3)->condition, CKPT_DAMAGED);
        assert_string_equal(left_by(POLICY(.keep_last = 1)), "2 3");
    }
}

static bool changes_the_id(const char *file)
{
    char id[33];
    snprintf(id, sizeof id, "%s", facts(3)->id);
    put_one(3, file, 9);
    assert_int_equal(facts(3)->condition, CKPT_OK);
    return strcmp(id, facts(3)->id) != 0;
}

static void those_weights_make_the_id(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(without_an_item); i++) {
        put_run(without_an_item[i].names);
        assert_false(changes_the_id("results/model.safetensors"));
        if (!strstr(without_an_item[i].file, ".metadata"))
            assert_true(changes_the_id(without_an_item[i].file));
    }
}

static void the_id_of_weights_at_the_top_is_that_of_release_1_0(void **state)
{
    (void)state;
    put_run(MODEL MODULES ADAPTER("policy") FSDP_FULL);
    assert_string_equal(facts(3)->id, "2f047d3a3a4d3c3ca3a6bf4300000003");
}

static void a_part_counts_beside_weights_at_the_top_but_not_in_their_place(void **state)
{
    (void)state;
    put_run(MODEL MODULES ADAPTER("policy") "merged/model.safetensors ");
    cut(3, "merged/model.safetensors");
    assert_int_equal(facts(3)->condition, CKPT_OK);
    cut(3, "2_Dense/model.safetensors");
    assert_int_equal(unlink(inside(2, "policy/adapter_model.safetensors")), 0);
    assert_int_equal(unlink(inside(1, "model.safetensors")), 0);
    for (int64_t step = 1; step <= 3; step++)
        assert_int_equal(facts(step)->condition, CKPT_DAMAGED);
}

static void an_adapters_files_are_weights_whatever_its_name(void **state)
{
    (void)state;
    put_run(ADAPTER("optimal") FSDP_FULL);
    assert_int_equal(role_of(1, "optimal/adapter_model.safetensors"), CKPT_ITEM_WEIGHTS);
    assert_int_equal(role_of(1, "optimal/adapter_config.json"), CKPT_ITEM_WEIGHTS);
    assert_int_equal(role_of(1, "pytorch_model_fsdp.bin"), CKPT_ITEM_TRAINING);
    ckpt_reader *reader;
    assert_fails(ckpt_checkpoint_open_item(found, NULL, &reader, &err), CKPT_NOT_FOUND,
                 "such as optimal/adapter_model.safetensors");
}

static void an_export_of_an_engines_weights_says_how_to_gather_them(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{FSDP_FULL, "`ckpt convert"},
                                           {FSDP_SHARDED, "merge-weights"},
                                           {"config.json " ZERO_3, "zero_to_fp32.py"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_run(cases[i][0]);
        assert_fails(ckpt_run_export(run, 3, "release", NULL, &err), CKPT_WRONG_FORMAT,
                     cases[i][1]);
        assert_false(exists("release"));
    }
}

static void check_passed_over(void)
{
    assert_true(facts(3)->condition == CKPT_OK && facts(3)->training_problem);
    assert_int_equal(facts(CKPT_LATEST)->step, 2);
    assert_ok(ckpt_run_export(run, 3, "release", NULL, &err));
    assert_string_equal(listing("release"), ".ckpt-export.json config.json model.safetensors");
    assert_fails(ckpt_run_verify(run, NULL, NULL, &err), CKPT_DAMAGED, "checkpoint-3");
    /* With a later one, a prune does not verify it. */
    put_folder(4, MODEL);
    assert_string_equal(left_by(POLICY(.keep_last = 2, .keep_training = 1)), "2 3 4");
    assert_true(role_of(2, "rng_state.pth") || role_of(2, "rng_state_0.pth"));
}

static void cut_training_state_is_passed_over_and_displaces_nothing(void **state)
{
    (void)state;
    static const struct layout layouts[] = {
        {MODEL SINGLE, "optimizer.pt"},
        {MODEL SINGLE, "scheduler.pt"},
        {MODEL FSDP_FULL, "optimizer.bin"},
        {MODEL FSDP_FULL, "pytorch_model_fsdp.bin"},
        {MODEL FSDP_SHARDED, "optimizer_0/__1_0.distcp"},
        {MODEL ZERO_2, ZERO(1, optim)},
        {MODEL ZERO_2, "rng_state_1.pth"},
    };
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        put_run(layouts[i].names);
        cut(3, layouts[i].file);
        check_passed_over();
    }
}

static void so_is_a_save_that_has_not_ended(void **state)
{
    (void)state;
    put_run(MODEL SINGLE);
    put_text(inside(3, "checkpoint-is-incomplete.txt"), "in progress");
    check_passed_over();
    put_run(MODEL FSDP_SHARDED);
    assert_int_equal(unlink(inside(3, "optimizer_0/.metadata")), 0);
    check_passed_over();
    put_run(MODEL ZERO_3);
    assert_int_equal(unlink(inside(3, ZERO(1, optim))), 0);
    check_passed_over();
}

static void a_strip_leaves_what_save_only_model_would_and_the_users_files(void **state)
{
    (void)state;
    static const char *const states[] = {SINGLE,     FSDP_FULL, FSDP_SHARDED,
                                         FSDP_LOCAL, ZERO_2,    ZERO_3};
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        put_run(MODEL ADAPTER("optimizer_0_a") "optimizer_notes.txt training_args.bin ");
        uint64_t lean = facts(1)->bytes;
        for (int64_t step = 1; step <= 3; step++)
            put_folder(step, states[i]);
        ckpt_checkpoint_info before = *facts(1);
        assert_ok(ckpt_checkpoint_score(found, "bleu", 30, &err));
        ckpt_plan *plan;
        assert_ok(ckpt_run_prune(run, POLICY(.keep_training = 2), 0, &plan, &err));
        assert_int_equal(ckpt_plan_at(plan, 0)->bytes_freed, before.bytes - lean);
        ckpt_plan_free(plan);
        assert_string_equal(listing("out/checkpoint-1"),
                            "config.json model.safetensors optimizer_0_a optimizer_notes.txt "
                            "trainer_state.json training_args.bin");
        /* A score counts only under the id that it was given to. */
        assert_true(facts(1)->metric_count == 1 && facts(1)->bytes == lean);
        assert_int_equal(facts(2)->bytes, before.bytes);
        assert_ok(ckpt_run_export(run, 1, "release", NULL, &err));
        assert_ok(ckpt_run_list(run, &plan, &err));
        assert_int_equal(ckpt_plan_at(plan, 0)->action, CKPT_ACTION_KEEP);
        ckpt_plan_free(plan);
    }
}

static void a_strip_spares_a_users_file_in_an_engines_folder(void **state)
{
    (void)state;
    put_run(MODEL ZERO_2 "global_step1/merged.pt ");
    left_by(POLICY(.keep_training = 1));
    assert_string_equal(listing(inside(1, "global_step1")), "merged.pt");
}

static void what_may_be_the_only_real_weights_is_never_stripped(void **state)
{
    (void)state;
    static const char *const layouts[] = {ZERO_3, FSDP_SHARDED, "pytorch_model.bin " ZERO_3,
                                          MODEL ZERO_3};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        put_run(layouts[i]);
        if (exists(inside(1, "model.safetensors")))
            put_foreign(inside(1, "model.safetensors"), UNGATHERED, "", 0);
        uint64_t bytes = facts(1)->bytes;
        assert_string_equal(left_by(POLICY(.keep_training = 1)), "1 2 3");
        assert_true(bytes && facts(1)->bytes == bytes);
    }
}

static void an_interrupted_strip_is_never_the_latest_nor_finished_on_the_newest(void **state)
{
    (void)state;
    put_run(MODEL ZERO_2);
    for (int64_t step = 1; step <= 3; step += 2)
        assert_ok(os_make_dir(inside(step, ".ckpt-stripping"), &err));
    assert_int_equal(facts(CKPT_LATEST)->step, 2);
    left_by(POLICY(.keep_training = 1));
    assert_string_equal(listing("out/checkpoint-1"),
                        "config.json model.safetensors trainer_state.json");
    assert_true(exists(inside(2, ZERO(0, optim))) && exists(inside(3, ZERO(0, optim))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RUN_TEST(weights_outside_the_usual_files_make_a_whole_checkpoint),
        RUN_TEST(those_weights_are_checked_for_a_cut),
        RUN_TEST(those_weights_make_the_id),
        RUN_TEST(the_id_of_weights_at_the_top_is_that_of_release_1_0),
        RUN_TEST(a_part_counts_beside_weights_at_the_top_but_not_in_their_place),
        RUN_TEST(an_adapters_files_are_weights_whatever_its_name),
        RUN_TEST(an_export_of_an_engines_weights_says_how_to_gather_them),
        RUN_TEST(cut_training_state_is_passed_over_and_displaces_nothing),
        RUN_TEST(so_is_a_save_that_has_not_ended),
        RUN_TEST(a_strip_leaves_what_save_only_model_would_and_the_users_files),
        RUN_TEST(a_strip_spares_a_users_file_in_an_engines_folder),
        RUN_TEST(what_may_be_the_only_real_weights_is_never_stripped),
        RUN_TEST(an_interrupted_strip_is_never_the_latest_nor_finished_on_the_newest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
