/* An averaged model is weights, and that exposes nothing else to stripping. */
#include <stdio.h>
#include <string.h>

#include "run_support.h"

struct item {
    const char *name;
    uint32_t flags;
};

#define ITEMS(...) ((const struct item[]){__VA_ARGS__, {NULL, 0}})

/* Saves two steps under keep_training=1, and gives the first. Each item holds its own name. */
static ckpt_checkpoint *stripped(const char *path, const struct item *items)
{
    ckpt_run *run = open_run(path, POLICY(.keep_training = 1));
    ckpt_state *state = ckpt_state_new();
    int64_t step;
    for (; items->name; items++) {
        ckpt_dict *dict = ckpt_dict_new();
        assert_ok(ckpt_dict_add(dict, items->name, CKPT_I64, 0, NULL, &step, &err));
        assert_ok(ckpt_state_add(state, items->name, dict, items->flags, &err));
        ckpt_dict_free(dict);
    }
    step = 1;
    assert_ok(ckpt_run_start_save(run, step, state, 0, NULL, &err));
    step = 2;
    assert_ok(ckpt_run_save(run, step, state, 0, &err));
    ckpt_checkpoint *first;
    assert_ok(ckpt_run_find(run, 1, &first, &err));
    ckpt_state_free(state);
    ckpt_run_free(run);
    return first;
}

static void assert_left(const char *path, const struct item *items, const char *wanted)
{
    ckpt_checkpoint *checkpoint = stripped(path, items);
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    char names[256] = "";
    for (uint32_t i = 0; i < info->item_count; i++)
        snprintf(names + strlen(names), 32, "%s%s", i ? " " : "", info->item_names[i]);
    assert_string_equal(names, wanted);
    ckpt_checkpoint_free(checkpoint);
}

static void averages_outlast_keep_training_and_their_lookalikes_do_not(void **state)
{
    (void)state;
    assert_left("run",
                ITEMS({"ema", 0}, {"ema2", 0}, {"ema_model", 0}, {"ema_optimizer", 0}, {"model", 0},
                      {"schema", 0}, {"swa", 0}, {"swa_scheduler", 0}, {"swap", 0},
                      {"unet_EMA", 0}),
                "ema ema2 ema_model model swa unet_EMA");
}

static void an_average_does_not_expose_a_model_without_a_role(void **state)
{
    (void)state;
    assert_left("run", ITEMS({"ema", 0}, {"net", 0}, {"optimizer", 0}), "ema net optimizer");
}

static void an_explicit_role_wins(void **state)
{
    (void)state;
    assert_left("a", ITEMS({"ema", CKPT_ITEM_TRAINING}, {"model", 0}), "model");
    assert_left("b", ITEMS({"ema", CKPT_ITEM_WEIGHTS}, {"net", 0}), "ema");
    assert_left("c", ITEMS({"ema", 0}, {"net", CKPT_ITEM_WEIGHTS}, {"rng", 0}), "ema net");
}

static void an_average_is_not_the_default_item(void **state)
{
    (void)state;
    ckpt_checkpoint *checkpoint = stripped("run", ITEMS({"ema", 0}, {"model_a", 0}, {"rng", 0}));
    ckpt_reader *reader;
    assert_ok(ckpt_checkpoint_export(checkpoint, "export", NULL, &err));
    assert_ok(ckpt_reader_open("export", NULL, &reader, &err));
    assert_non_null(ckpt_dict_find(ckpt_reader_contents(reader), "model_a"));
    ckpt_reader_free(reader);
    ckpt_checkpoint_free(checkpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(averages_outlast_keep_training_and_their_lookalikes_do_not),
        TEST(an_average_does_not_expose_a_model_without_a_role),
        TEST(an_explicit_role_wins),
        TEST(an_average_is_not_the_default_item),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
