/* One checkpoint from 1,024 ranks. */
#include <stdlib.h>
#include <sys/resource.h>

#include "crowd_support.h"
#include "group_support.h"
#include "os/calls.h"

enum { CROWD = 1024, WEIGHTS = 2, FEW_DESCRIPTORS = 256 };

static ckpt_status save(struct rank *rank)
{
    const struct member *member = rank->context;
    return ckpt_run_save(rank->run, 1, member->state, 0, &rank->err);
}

/* A commit that takes over a second makes an exchange for each. */
static int stopped_clock(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_sec = 1};
    return 0;
}

/* Gives the number of exchanges that it took. */
static int save_by(uint32_t count, const char *path)
{
    struct ranks *ranks = ranks_new(count);
    struct member *members = calloc(count, sizeof *members);
    for (uint32_t i = 0; i < count; i++) {
        members[i] = member_new(i, count, WEIGHTS, false);
        ranks->at[i].context = &members[i];
    }
    ranks_open(ranks, path, &(ckpt_run_options){.io = &(ckpt_options){.flags = CKPT_NO_SYNC}});
    struct os_calls real = os_calls;
    os_calls.clock_gettime = stopped_clock;
    assert_ok(ranks_run(ranks, save));
    os_calls = real;
    const int exchanges = ranks->at[0].allgathers;
    ranks_free(ranks);
    for (uint32_t i = 0; i < count; i++)
        member_free(&members[i]);
    free(members);
    return exchanges;
}

static void check_export(const char *path)
{
    ckpt_reader *reader;
    ckpt_dict *model;
    assert_ok(ckpt_reader_open(path, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &model, &err));
    ckpt_reader_free(reader);
    assert_int_equal(ckpt_dict_count(model), WEIGHTS);
    for (size_t i = 0; i < WEIGHTS; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(model, i);
        const float(*rows)[MEMBER_COLUMNS] = tensor->data;
        assert_int_equal(tensor->bytes, CROWD * sizeof *rows);
        for (int row = 0; row < CROWD; row++)
            assert_true(rows[row][0] == row + 1 && rows[row][MEMBER_COLUMNS - 1] == row + 1);
    }
    ckpt_dict_free(model);
}

static void a_crowd_commits_what_one_process_with_few_descriptors_can_use(void **state)
{
    (void)state;
    allow_many_descriptors();
    assert_int_equal(save_by(CROWD, "run"), save_by(2, "pair"));

    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = FEW_DESCRIPTORS;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);

    assert_ok(ckpt_verify("run/checkpoint-1", NULL, NULL, NULL, &err));

    ckpt_run *run = open_run("run", NULL);
    assert_ok(ckpt_run_export(run, CKPT_LATEST, "release", NULL, &err));
    check_export("release");

    ckpt_checkpoint *found;
    struct member last = member_new(CROWD - 1, CROWD, WEIGHTS, true);
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, last.state, &found, &err));
    assert_true(member_is(&last, CROWD - 1));
    assert_int_equal(ckpt_checkpoint_describe(found)->ranks, CROWD);
    ckpt_checkpoint_free(found);
    member_free(&last);
    ckpt_run_free(run);

    flip_bit("run/checkpoint-1/optimizer.rank-01000.safetensors", -1);
    assert_fails(ckpt_verify("run/checkpoint-1", NULL, NULL, NULL, &err), CKPT_DAMAGED,
                 "rank-01000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_crowd_commits_what_one_process_with_few_descriptors_can_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
