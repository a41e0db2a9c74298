/* A store that is away when a trainer that has resumed makes its first save. */
#include "tiers_support.h"

static enum store_fault be_away(enum store_verb verb, const ckpt_store_request *request)
{
    (void)verb;
    (void)request;
    return FAULT_BUSY;
}

static ckpt_run *resume_before_an_outage(void)
{
    finish(train_four("a", BEST_AND_LAST, 0));
    ckpt_run *run = open_remote("b", BEST_AND_LAST, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 4);
    store_meddler = be_away;
    return run;
}

static void first_save_commits_in_the_folder_and_a_wait_uploads_it(void **state)
{
    (void)state;
    ckpt_run *run = resume_before_an_outage();
    save_step(run, 5, 0.05);
    assert_contains(take_warnings(), "but not uploaded yet");
    save_step(run, 6, 1);
    ckpt_checkpoint_free(find_step(run, 6));
    assert_fails(ckpt_run_wait(run, &err), CKPT_IO, "injected");
    store_meddler = NULL;
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(places_of(run), "5lu 6lu");
    finish(run);
}

static void next_save_uploads_it(void **state)
{
    (void)state;
    upload_at_once();
    ckpt_run *run = resume_before_an_outage();
    save_step(run, 5, 0.05);
    store_meddler = NULL;
    save_step(run, 6, 1);
    assert_string_equal(stored_steps(), "5 6");
    finish(run);
}

static void closing_uploads_it(void **state)
{
    (void)state;
    ckpt_run *run = resume_before_an_outage();
    save_step(run, 5, 1);
    store_meddler = NULL;
    ckpt_run_free(run);
    assert_string_equal(stored_steps(), "2 5");
}

static void restart_uploads_it_even_without_a_save(void **state)
{
    (void)state;
    ckpt_run *run = resume_before_an_outage();
    save_step(run, 5, 0.05);
    ckpt_run_free(run);
    store_meddler = NULL;
    run = open_remote("b", BEST_AND_LAST, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 5);
    finish(run);
    assert_string_equal(stored_steps(), "5");
}

static void push_from_its_folder_does_not_displace_the_trainer(void **state)
{
    (void)state;
    ckpt_run *run = resume_before_an_outage(), *copier = open_remote("b", NULL, 0);
    save_step(run, 5, 0.05);
    store_meddler = NULL;
    assert_ok(ckpt_run_push(copier, NULL, &err));
    finish(copier);
    save_step(run, 6, 1);
    finish(run);
    assert_string_equal(stored_steps(), "5 6");
}

static void it_replaces_nothing(void **state)
{
    (void)state;
    ckpt_run *run = resume_before_an_outage();
    assert_fails(try_save(run, 3, 1, CKPT_SAVE_REWIND), CKPT_IO, "injected");
    save_step(run, 5, 1);
    assert_fails(try_save(run, 5, 1, CKPT_SAVE_OVERWRITE), CKPT_IO, "injected");
    assert_fails(try_save(run, 5, 1, 0), CKPT_EXISTS, "exists");
    store_meddler = NULL;
    finish(run);
    assert_string_equal(stored_steps(), "2 5");
}

static void it_never_displaces_a_trainer_that_has_gone_on(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    ckpt_run *late = open_remote("a", NULL, 0), *other = open_remote("b", NULL, 0);
    store_meddler = be_away;
    save_step(late, 9, 1);
    store_meddler = NULL;
    save_step(other, 5, 1);
    assert_ok(ckpt_run_wait(other, &err));
    assert_fails(ckpt_run_wait(late, &err), CKPT_MISMATCH, "another trainer");
    assert_fails(try_save(late, 10, 1, 0), CKPT_MISMATCH, "another trainer");
    ckpt_run_free(late);
    save_step(other, 6, 1);
    finish(other);
    assert_string_equal(stored_steps(), "1 2 3 4 5 6");
    assert_true(exists("a/checkpoint-9"));
}

static void refusal_or_a_store_that_is_new_to_the_folder_still_fails_it(void **state)
{
    (void)state;
    ckpt_run *run = resume_before_an_outage(), *fresh = open_remote("c", NULL, 0);
    assert_fails(try_save(fresh, 5, 1, 0), CKPT_IO, "injected");
    store_meddler = refuse_all;
    assert_fails(try_save(run, 5, 1, 0), CKPT_IO, "injected");
    finish(fresh);
    finish(run);
    assert_false(exists("b/checkpoint-5") || exists("c/checkpoint-5"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(first_save_commits_in_the_folder_and_a_wait_uploads_it),
        STORE_TEST(next_save_uploads_it),
        STORE_TEST(closing_uploads_it),
        STORE_TEST(restart_uploads_it_even_without_a_save),
        STORE_TEST(push_from_its_folder_does_not_displace_the_trainer),
        STORE_TEST(it_replaces_nothing),
        STORE_TEST(it_never_displaces_a_trainer_that_has_gone_on),
        STORE_TEST(refusal_or_a_store_that_is_new_to_the_folder_still_fails_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
