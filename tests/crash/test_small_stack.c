/* Every scenario fits the stack that musl gives a thread by default. */
#include <pthread.h>
#include <sys/stat.h>

#include "scenarios.h"
#include "support.h"

/* The guard is wider than any frame, so that an overflow cannot leap over it. */
enum { STACK = 128 << 10, GUARD = 1 << 20 };

struct attempt {
    const struct scenario *scenario;
    ckpt_status status;
};

static void *act(void *argument)
{
    struct attempt *attempt = argument;
    attempt->status = attempt->scenario->act(attempt->scenario->name, &err);
    return NULL;
}

static void every_scenario_fits_a_small_stack(void **state)
{
    (void)state;
    pthread_attr_t small;
    assert_int_equal(pthread_attr_init(&small), 0);
    assert_int_equal(pthread_attr_setstacksize(&small, STACK), 0);
    assert_int_equal(pthread_attr_setguardsize(&small, GUARD), 0);
    for (size_t i = 0; i < scenario_count; i++) {
        struct attempt attempt = {.scenario = &scenarios[i]};
        pthread_t thread;
        assert_int_equal(mkdir(scenarios[i].name, 0777), 0);
        scenarios[i].prepare(scenarios[i].name);
        assert_int_equal(pthread_create(&thread, &small, act, &attempt), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
        assert_ok(attempt.status);
    }
    pthread_attr_destroy(&small);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(every_scenario_fits_a_small_stack)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
