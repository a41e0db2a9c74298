/* Ranks that differ in an item of which only rank 0's is saved. */
#include <string.h>

#include "group_support.h"

enum { LARGE = 1 << 20 };

/* All ranks hold the same, but where a test changes it. */
static struct held {
    int64_t step, position;
    float matrix[4], vector[2], statistic[2];
    char large[LARGE];
    uint32_t data_flags;
    bool on_device;
    ckpt_state *state;
} held[2];

static struct ranks *ranks;

static ckpt_status give_zeros(void *context, uint64_t offset, void *buffer, uint64_t length,
                              ckpt_error *failure)
{
    (void)offset, (void)failure;
    memset(buffer, 0, length);
    return context == held ? CKPT_OK : CKPT_IO; /* only rank 0 has a reason to read it */
}

static ckpt_dict *add_item(struct held *own, const char *name, uint32_t flags)
{
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_state_add(own->state, name, dict, flags, &err));
    ckpt_dict_free(dict);
    return dict;
}

static void describe(struct held *own)
{
    own->state = ckpt_state_new();
    const uint64_t shape[] = {2, 2};
    ckpt_dict *model = add_item(own, "model", 0), *net = add_item(own, "net", 0);
    ckpt_dict *data = add_item(own, "data", own->data_flags);
    assert_ok(ckpt_dict_add(model, "w", CKPT_F32, 2, shape, own->matrix, &err));
    assert_ok(ckpt_dict_add(model, "observed", CKPT_F32, 1, shape, own->vector, &err));
    assert_ok(ckpt_dict_add(net, "bn.running_var", CKPT_F32, 1, shape, own->statistic, &err));
    assert_ok(ckpt_dict_add(data, "position", CKPT_I64, 0, NULL, &own->position, &err));
    ckpt_tensor large = {sizeof large,
                         .name = "large",
                         .dtype = CKPT_U8,
                         .rank = 1,
                         .shape = (uint64_t[]){LARGE},
                         .data = own->on_device ? NULL : own->large,
                         .source = give_zeros,
                         .context = own};
    assert_ok(ckpt_dict_add_tensor(add_item(own, "buffer", 0), &large, &err));
}

static ckpt_status save_own(struct rank *rank)
{
    struct held *own = &held[rank->index];
    own->matrix[1]++;
    return ckpt_run_save(rank->run, ++own->step, own->state, 0, &rank->err);
}

static ckpt_status resume_own(struct rank *rank)
{
    return ckpt_run_resume(rank->run, CKPT_LATEST, held[rank->index].state, NULL, &rank->err);
}

/* Gives the warnings of this call. */
static const char *run_all(ckpt_status (*job)(struct rank *))
{
    ranks->at[0].warnings[0] = '\0';
    describe(&held[0]);
    describe(&held[1]);
    assert_ok(ranks_run(ranks, job));
    ckpt_state_free(held[0].state);
    ckpt_state_free(held[1].state);
    assert_string_equal(ranks->at[1].warnings, "");
    return ranks->at[0].warnings;
}

static int set_up(void **state)
{
    int result = enter_scratch(state);
    memset(held, 0, sizeof held);
    ranks = ranks_new(2);
    ranks_open(ranks, "run", NULL);
    return result;
}

static int tear_down(void **state)
{
    ranks_free(ranks);
    return leave_scratch(state);
}

static void items_that_differ_are_named_once(void **state)
{
    (void)state;
    assert_string_equal(run_all(save_own), "");
    held[1].position = 7;
    held[1].matrix[3] = 1;
    held[1].large[LARGE - 1] = 1;
    assert_contains(run_all(save_own), "the ranks differ in \"model\", \"data\", \"buffer\", but");
    assert_string_equal(run_all(save_own), "");
}

static void statistics_and_per_rank_items_may_differ(void **state)
{
    (void)state;
    held[1].vector[0] = held[1].statistic[0] = 1;
    held[1].position = 7;
    held[0].data_flags = held[1].data_flags = CKPT_ITEM_PER_RANK;
    assert_string_equal(run_all(save_own), "");
}

static void neither_all_of_a_large_tensor_nor_a_device_is_read(void **state)
{
    (void)state;
    held[1].large[LARGE / 2] = 1;
    assert_string_equal(run_all(save_own), "");
    held[1].on_device = true;
    assert_string_equal(run_all(save_own), "");
}

static void an_item_that_has_become_per_rank_goes_to_every_rank_with_a_warning(void **state)
{
    (void)state;
    held[0].position = held[1].position = 7;
    run_all(save_own);
    held[0].position = held[1].position = 0;
    held[0].data_flags = held[1].data_flags = CKPT_ITEM_PER_RANK;
    assert_contains(run_all(resume_own), "only rank 0's \"data\"");
    assert_true(held[0].position == 7 && held[1].position == 7);
}

#define GROUP_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        GROUP_TEST(items_that_differ_are_named_once),
        GROUP_TEST(statistics_and_per_rank_items_may_differ),
        GROUP_TEST(neither_all_of_a_large_tensor_nor_a_device_is_read),
        GROUP_TEST(an_item_that_has_become_per_rank_goes_to_every_rank_with_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
