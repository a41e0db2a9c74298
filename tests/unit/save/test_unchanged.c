/* The warning that a save holds the weights of the one before. */
#include "fault_support.h"
#include "group_saving.h"

#define WORDS "are the same as those in"

static ckpt_run *run;
static struct trainer trainer;

static int set_up(void **state)
{
    int result = enter_scratch(state);
    run = open_run("run", NULL);
    trainer_start(&trainer, 0);
    return result;
}

static int tear_down(void **state)
{
    trainer_stop(&trainer);
    ckpt_run_free(run);
    return leave_scratch(state);
}

/* Moves the optimizer on, but not the weights. */
static bool save_warns(int64_t step, uint32_t flags)
{
    trainer.step++;
    trainer.moments[0]++;
    assert_ok(ckpt_run_save(run, step, trainer.state, flags, &err));
    return strstr(take_warnings(), WORDS) != NULL;
}

static ckpt_dict *add_item(const char *name, ckpt_dtype dtype, void *pair)
{
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "x", dtype, 1, (uint64_t[]){2}, pair, &err));
    assert_ok(ckpt_state_add(trainer.state, name, dict, 0, &err));
    ckpt_dict_free(dict);
    return dict;
}

static void equal_weights_at_another_step_warn_once(void **state)
{
    (void)state;
    assert_false(save_warns(1, 0));
    assert_false(save_warns(1, CKPT_SAVE_OVERWRITE));
    trainer.weights[TRAINER_VALUES - 1]++;
    assert_false(save_warns(2, 0));
    assert_true(save_warns(3, 0));
    assert_false(save_warns(4, 0));
}

static void the_weights_of_a_resume_count_too(void **state)
{
    (void)state;
    assert_false(save_warns(1, 0));
    for (int64_t step = 2; step <= 3; step++) {
        ckpt_run_free(run);
        run =
            open_run_with("run", NULL, (ckpt_options){.flags = CKPT_COMPRESS, .max_shard_size = 8});
        assert_ok(ckpt_run_resume(run, CKPT_LATEST, trainer.state, NULL, &err));
        /* Files of other names are not compared, so the change of format is quiet. */
        assert_int_equal(save_warns(step, 0), step == 3);
    }
}

static void metadata_generators_and_logs_do_not_hide_it(void **state)
{
    (void)state;
    float head[2] = {0};
    uint32_t seeds[2] = {0};
    ckpt_dict *weights = add_item("model_head", CKPT_F32, head);
    add_item("rng", CKPT_U32, seeds);
    for (int64_t step = 1; step <= 2; step++) {
        const char *text = step == 1 ? "one" : "two";
        seeds[0]++;
        assert_ok(ckpt_dict_set_metadata(weights, "step", text, &err));
        assert_ok(ckpt_state_set_metadata(trainer.state, "step", text, &err));
        assert_ok(ckpt_state_attach_bytes(trainer.state, "log.txt", text, 3, 0, &err));
        assert_int_equal(save_warns(step, 0), step == 2);
    }
}

static void frozen_weights_are_quiet_while_something_else_is_trained(void **state)
{
    (void)state;
    float head[2] = {0}, adapter[2] = {0};
    add_item("model_head", CKPT_F32, head);
    add_item("adapter", CKPT_F32, adapter);
    assert_ok(ckpt_state_attach_bytes(trainer.state, "lora.gguf", "one", 3, 0, &err));
    assert_false(save_warns(1, 0));
    head[0]++;
    assert_false(save_warns(2, 0));
    adapter[0]++;
    assert_false(save_warns(3, 0));
    assert_ok(ckpt_state_attach_bytes(trainer.state, "lora.gguf", "two", 3, 0, &err));
    assert_false(save_warns(4, 0));
    assert_true(save_warns(5, 0));
}

static void a_last_checkpoint_that_has_gone_is_no_trouble(void **state)
{
    (void)state;
    assert_false(save_warns(1, 0));
    remove_tree("run/checkpoint-1");
    assert_false(save_warns(2, 0));
}

static void the_blocks_of_every_rank_count(void **state)
{
    (void)state;
    ckpt_status (*const ways[])(struct rank *) = {save_at_once, save_in_background, save_staged};
    for (int way = 0; way < 3; way++) {
        struct ranks *ranks = start_group(3, NULL);
        for (int turn = 0; turn < 3; turn++) {
            assert_null(strstr(ranks->at[0].warnings, WORDS));
            parts[2].w[0] += (float)(turn == 1);
            for (int rank = 0; rank < 3; rank++)
                parts[rank].seed = parts[rank].step = 3 * way + turn;
            assert_ok(ranks_run(ranks, ways[way]));
        }
        assert_contains(ranks->at[0].warnings, WORDS);
        assert_string_equal(ranks->at[1].warnings, "");
        stop_group(ranks);
    }
}

#define SAVE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAVE_TEST(equal_weights_at_another_step_warn_once),
        SAVE_TEST(the_weights_of_a_resume_count_too),
        SAVE_TEST(metadata_generators_and_logs_do_not_hide_it),
        SAVE_TEST(frozen_weights_are_quiet_while_something_else_is_trained),
        SAVE_TEST(a_last_checkpoint_that_has_gone_is_no_trouble),
        SAVE_TEST(the_blocks_of_every_rank_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
