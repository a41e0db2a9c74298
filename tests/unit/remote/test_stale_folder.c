/* A store that has changed behind its folder's back: by scores, by prunes, or by hand. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/calls.h"
#include "tiers_support.h"

static void score_by_url(int64_t step, double loss)
{
    ckpt_run *evaluator = open_remote(url_of("store"), NULL, 0);
    score_step(evaluator, step, loss);
    finish(evaluator);
}

static void prune_by_url(void)
{
    ckpt_run *pruner = open_remote(url_of("store"), NULL, 0);
    assert_ok(ckpt_run_prune(pruner, NULL, 0, NULL, &err));
    finish(pruner);
}

static void assert_exported(const char *words)
{
    char *marker = get_file("best/.ckpt-export.json", NULL);
    assert_contains(marker, words);
    free(marker);
}

static void keep_local_uploads_anew_what_the_store_has_lost(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 0));
    assert_int_equal(truncate(stored_file(2, "model.safetensors"), 9), 0);
    ckpt_run *run = open_remote("a", BEST_AND_LAST, 1);
    save_step(run, 5, 1);
    assert_ok(ckpt_run_wait(run, &err));
    assert_contains(take_warnings(), "has the wrong size");
    assert_string_equal(places_of(run), "2u 5lu");
    finish(run);
    assert_ok(ckpt_verify(url_of("store"), NULL, NULL, NULL, &err));
}

static void push_uploads_anew_what_the_store_has_lost(void **state)
{
    (void)state;
    uint64_t copied;
    finish(train_four("a", BEST_AND_LAST, 0));
    assert_int_equal(remove(stored_file(2, "optimizer.safetensors")), 0);
    ckpt_run *run = open_remote("a", NULL, 0);
    assert_ok(ckpt_run_push(run, &copied, &err));
    assert_int_equal(copied, 1);
    finish(run);
    assert_string_equal(stored_steps(), "2 4");
    assert_ok(ckpt_verify(url_of("store"), NULL, NULL, NULL, &err));
}

static void prune_reads_the_stores_copy_before_it_takes_the_local_one(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 0));
    flip_bit(stored_file(2, "model.safetensors"), -1);
    ckpt_run *run = open_remote("a", NULL, 1);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(places_of(run), "2l 4lu");
    assert_ok(ckpt_run_push(run, NULL, &err));
    finish(run);
    assert_string_equal(stored_steps(), "2 4");
    assert_ok(ckpt_verify(url_of("store"), NULL, NULL, NULL, &err));
}

static void lost_copy_displaces_nothing(void **state)
{
    (void)state;
    upload_at_once();
    for (int has_backlog = 0; has_backlog < 2; has_backlog++) {
        ckpt_run *run = train_four("a", BEST_AND_LAST, 1);
        assert_int_equal(remove(stored_file(2, "model.safetensors")), 0);
        store_meddler = has_backlog ? refuse_data : NULL;
        save_step(run, 5, 0.2);
        save_step(run, 6, 0.9);
        store_meddler = NULL;
        finish(run);
        assert_string_equal(stored_steps(), "5 6");
        assert_int_equal(rename("a", has_backlog ? "a1" : "a0"), 0);
        assert_int_equal(rename("store", has_backlog ? "store1" : "store0"), 0);
    }
}

/* Step 2 may have been scored anew, for all that a trainer without its store knows. */
static ckpt_run *save_during_an_outage(double loss_of_2)
{
    upload_at_once();
    ckpt_run *run = train_four("a", BEST_AND_LAST, 0);
    score_by_url(2, loss_of_2);
    store_meddler = refuse_all;
    save_step(run, 5, 0.2);
    save_step(run, 6, 0.8);
    save_step(run, 7, 0.9);
    assert_string_equal(listing("a"), ".ckpt checkpoint-2 checkpoint-5 checkpoint-7");
    store_meddler = NULL;
    assert_ok(ckpt_run_wait(run, &err));
    return run;
}

static void stale_score_displaces_nothing_that_is_not_uploaded(void **state)
{
    (void)state;
    ckpt_run *run = save_during_an_outage(9);
    assert_string_equal(places_of(run), "5lu 7lu");
    finish(run);
}

static void what_was_kept_in_doubt_goes_once_the_store_answers(void **state)
{
    (void)state;
    ckpt_run *run = save_during_an_outage(0.1);
    assert_string_equal(places_of(run), "2lu 7lu");
    finish(run);
}

static void pruned_copy_has_the_stores_score(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 0));
    score_by_url(2, 9);
    prune_by_url();
    ckpt_run *run = open_remote("a", BEST_AND_LAST, 0);
    assert_int_equal(best_step(run), 4);
    save_step(run, 5, 1);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(places_of(run), "4lu 5lu");
    finish(run);
}

static void cache_shows_nothing_that_the_store_has_pruned(void **state)
{
    (void)state;
    ckpt_run *run = open_remote(url_of("store"), BEST_AND_LAST, 0);
    save_step(run, 1, 1);
    finish(run);
    run = open_remote("a", BEST_AND_LAST, 0);
    save_step(run, 2, 0.5);
    finish(run);
    assert_string_equal(stored_steps(), "2");
}

static void pin_that_the_store_never_knew_is_uploaded(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 0));
    ckpt_run *run = open_run("a", NULL);
    pin_step(run, 4, true);
    ckpt_run_free(run);
    run = open_remote("b", BEST_AND_LAST, 0);
    save_step(run, 5, 1);
    finish(run);
    run = open_remote("a", BEST_AND_LAST, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 5);
    save_step(run, 6, 1);
    finish(run);
    assert_string_equal(stored_steps(), "2 4 6");
}

static void score_in_folder(int64_t step, double loss)
{
    ckpt_run *evaluator = open_run("a", NULL);
    score_step(evaluator, step, loss);
    ckpt_run_free(evaluator);
}

static void score_in_the_folder_outlasts_the_trainers_prune(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", BEST_AND_LAST, 0);
    score_in_folder(2, 9);
    for (int64_t step = 5; step <= 6; step++) {
        save_step(run, step, step == 5 ? 0.2 : 1);
        assert_ok(ckpt_run_wait(run, &err));
    }
    assert_string_equal(places_of(run), "5lu 6lu");
    finish(run);
}

static void score_and_unpin_outlast_a_prune_of_the_folder_alone(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", NULL, 0);
    pin_step(run, 1, true);
    finish(run);
    run = open_run("a", BEST_AND_LAST);
    pin_step(run, 1, false);
    score_step(run, 2, 9);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    ckpt_run_free(run);
    assert_string_equal(listing("a"), ".ckpt checkpoint-1 checkpoint-2 checkpoint-4");
    run = open_remote("a", BEST_AND_LAST, 0);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(places_of(run), "4lu");
    finish(run);
}

static void trainer_takes_the_folders_last_scores_along(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", POLICY(.metric = "loss", .mode = CKPT_MIN), 0);
    ckpt_run *reader = open_remote(url_of("store"), NULL, 0);
    score_in_folder(3, 0.05);
    assert_ok(ckpt_run_wait(run, &err));
    assert_int_equal(best_step(reader), 3);
    score_in_folder(1, 0.01);
    ckpt_run_free(run);
    assert_int_equal(best_step(reader), 1);
    finish(reader);
}

static void trainer_that_has_only_resumed_takes_them_along_too(void **state)
{
    (void)state;
    finish(train_four("a", POLICY(.metric = "loss", .mode = CKPT_MIN), 0));
    score_in_folder(3, 0.05);
    ckpt_run *run = open_remote("a", NULL, 0), *reader = open_remote(url_of("store"), NULL, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 4);
    finish(run);
    assert_int_equal(best_step(reader), 3);
    finish(reader);
}

static enum store_fault score_during_the_swap(enum store_verb verb,
                                              const ckpt_store_request *request)
{
    if (verb == VERB_PUT && strstr(request->url, "head.json")) {
        store_meddler = NULL;
        score_in_folder(2, 0.01);
    }
    return FAULT_NONE;
}

static void score_made_while_an_earlier_one_is_merged_holds(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", BEST_AND_LAST, 0);
    score_in_folder(2, 9);
    store_meddler = score_during_the_swap;
    assert_ok(ckpt_run_wait(run, &err));
    assert_null(store_meddler);
    save_step(run, 5, 1);
    finish(run);
    assert_string_equal(stored_steps(), "2 5");
}

static void pin_in_the_folder_undoes_an_unpin_that_it_has_not_seen(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", BEST_AND_LAST, 0);
    ckpt_run *by_url = open_remote(url_of("store"), NULL, 0), *alone = open_run("a", NULL);
    pin_step(run, 4, true);
    pin_step(by_url, 4, false);
    pin_step(alone, 4, true);
    save_step(run, 5, 1);
    finish(run);
    assert_string_equal(stored_steps(), "2 4 5");
    finish(by_url);
    finish(alone);
}

static void pinned_copy_stays_if_the_store_has_stripped_its_own(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    ckpt_run *run = open_run("a", NULL);
    pin_step(run, 1, true);
    finish(run);
    run = open_remote(url_of("store"), NULL, 0);
    assert_ok(ckpt_run_prune(run, POLICY(.keep_training = 1), 0, NULL, &err));
    finish(run);
    run = open_remote("a", NULL, 1);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_contains(take_warnings(), "so this copy stays");
    assert_string_equal(places_of(run), "1lu 2u 3u 4lu");
    assert_int_equal(resume_step(run, 1), 1);
    finish(run);
}

static ckpt_run *open_alone_after_a_resume(void)
{
    finish(train_four("a", BEST_AND_LAST, 0));
    ckpt_run *run = open_remote("b", NULL, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 4);
    finish(run);
    return open_run("b", NULL);
}

static void folder_that_has_only_resumed_knows_the_best(void **state)
{
    (void)state;
    ckpt_run *alone = open_alone_after_a_resume();
    assert_int_equal(best_step(alone), 2);
    assert_string_equal(places_of(alone), "2u 4lu");
    assert_string_equal(take_warnings(), "");

    ckpt_run *run = open_remote("a", BEST_AND_LAST, 0);
    save_step(run, 5, 0.01);
    finish(run);
    assert_int_equal(best_step(alone), 4);
    assert_contains(take_warnings(), "the run has gone on in");
    finish(alone);
}

static void folder_alone_takes_an_outage_for_no_gap_and_no_damage(void **state)
{
    (void)state;
    ckpt_plan *plan;
    ckpt_run *alone = open_alone_after_a_resume();
    store_meddler = refuse_all;
    assert_fails(ckpt_run_select(alone, CKPT_SELECT_BEST, 1, NULL, &plan, &err), CKPT_IO,
                 "injected");
    ckpt_checkpoint *stored = find_step(alone, 2);
    assert_fails(ckpt_checkpoint_pin(stored, 1, &err), CKPT_IO, "injected");
    ckpt_checkpoint_free(stored);
    finish(alone);
}

static void file_added_after_a_save_is_said_to_stay_behind(void **state)
{
    (void)state;
    upload_at_once();
    ckpt_run *run = train_four("a", NULL, 0);
    assert_string_equal(take_warnings(), "");
    put_text("a/checkpoint-4/ema.pt", "late");
    assert_ok(ckpt_run_wait(run, &err));
    assert_contains(take_warnings(), "checkpoint-4/ema.pt was added after its save");
    finish(run);
    assert_string_equal(take_warnings(), "");

    run = open_remote("a", NULL, 0);
    save_steps(run, 5, 6); /* a trainer may never get to wait */
    assert_contains(take_warnings(), "checkpoint-4/ema.pt was added after its save");
    finish(run);
}

static int fail_on_step_1(const char *path, struct stat *info)
{
    if (!strstr(path, "a/checkpoint-1/model"))
        return stat(path, info);
    errno = EIO;
    return -1;
}

static void unreadable_checkpoint_does_not_pass_for_uploaded(void **state)
{
    (void)state;
    upload_at_once();
    store_meddler = refuse_data;
    ckpt_run *run = open_remote("a", NULL, 0);
    save_steps(run, 1, 2);
    store_meddler = NULL;
    os_calls.stat = fail_on_step_1;
    assert_fails(ckpt_run_wait(run, &err), CKPT_IO, "a/checkpoint-1/model");
    os_calls.stat = stat;
    assert_string_equal(stored_steps(), "2");
    finish(run);
    assert_string_equal(stored_steps(), "1 2");
}

static enum store_fault admit_only_4(enum store_verb verb, const ckpt_store_request *request)
{
    return strstr(request->url, "checkpoint-4/") ? FAULT_NONE : refuse_data(verb, request);
}

static void late_upload_waits_for_the_evaluator(void **state)
{
    (void)state;
    upload_at_once();
    store_meddler = refuse_data;
    ckpt_run *run = open_remote("a", BEST_AND_LAST, 0);
    save_steps(run, 1, 3);
    store_meddler = admit_only_4;
    save_step(run, 4, NO_LOSS);
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_IO);
    assert_string_equal(stored_steps(), "4");
    score_by_url(4, 1);
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_IO);
    save_step(run, 5, NO_LOSS);
    store_meddler = NULL;
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(stored_steps(), "1 2 3 4 5");

    /* An evaluator that has got to step 5 has seen them all. */
    score_by_url(2, 0.1);
    score_by_url(5, 1);
    save_step(run, 6, 1);
    assert_ok(ckpt_run_wait(run, &err));
    save_step(run, 7, 1);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(places_of(run), "2u 7lu");
    finish(run);
}

static void copy_from_before_a_rewind_is_refused(void **state)
{
    (void)state;
    ckpt_run *run = open_run("a", NULL);
    save_steps(run, 1, 3);
    ckpt_run *linked = open_remote("a", NULL, 0);
    assert_ok(ckpt_run_push(linked, NULL, &err));
    finish(linked);
    assert_int_equal(remove("a/.ckpt/remote.json"), 0);
    assert_ok(try_save(run, 2, NO_LOSS, CKPT_SAVE_REWIND | CKPT_SAVE_OVERWRITE));
    ckpt_run_free(run);
    run = open_remote("a", NULL, 0);
    assert_fails(try_resume(run), CKPT_MISMATCH, "still has step 3");
    ckpt_run_free(run);
}

static void fork_of_the_store_is_refused(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    char *head = get_file("store/.ckpt/head.json", NULL);
    ckpt_run *run = open_remote("a", NULL, 0);
    save_step(run, 30, 1);
    finish(run);
    put_text("store/.ckpt/head.json", head);
    free(head);
    run = open_remote("b", NULL, 0);
    for (int64_t step = 5; step < 12; step++) {
        save_step(run, step, 1);
        assert_ok(ckpt_run_wait(run, &err));
    }
    finish(run);
    run = open_remote("a", NULL, 0);
    assert_fails(try_resume(run), CKPT_MISMATCH, "does not know the step 30");
    ckpt_run_free(run);
}

static ckpt_run *open_exporting(const ckpt_policy *policy)
{
    ckpt_run *run;
    ckpt_run_options options = {sizeof options, .policy = policy, .remote = url_of("store"),
                                .export_best = "best", .keep_local = 1};
    assert_ok(ckpt_run_open("a", &options, &run, &err));
    return run;
}

static void export_best_goes_on_without_the_store(void **state)
{
    (void)state;
    upload_at_once();
    ckpt_run *run = open_exporting(BEST_AND_LAST);
    save_step(run, 1, 0.5);
    save_step(run, 2, 0.9);
    store_meddler = refuse_all;
    save_step(run, 3, 0.1);
    assert_exported("\"step\": 3");
    store_meddler = NULL;
    finish(run);
}

static void export_best_follows_the_stores_scores_at_the_end(void **state)
{
    (void)state;
    upload_at_once();
    ckpt_run *run = open_exporting(POLICY(.metric = "loss", .mode = CKPT_MIN));
    save_step(run, 1, 0.5);
    save_steps(run, 2, 3);
    score_by_url(2, 0.2);
    assert_ok(ckpt_run_wait(run, &err));
    assert_exported("\"step\": 2");
    score_by_url(3, 0.1);
    ckpt_run_free(run);
    assert_exported("\"step\": 3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(keep_local_uploads_anew_what_the_store_has_lost),
        STORE_TEST(push_uploads_anew_what_the_store_has_lost),
        STORE_TEST(prune_reads_the_stores_copy_before_it_takes_the_local_one),
        STORE_TEST(lost_copy_displaces_nothing),
        STORE_TEST(stale_score_displaces_nothing_that_is_not_uploaded),
        STORE_TEST(what_was_kept_in_doubt_goes_once_the_store_answers),
        STORE_TEST(pruned_copy_has_the_stores_score),
        STORE_TEST(cache_shows_nothing_that_the_store_has_pruned),
        STORE_TEST(pin_that_the_store_never_knew_is_uploaded),
        STORE_TEST(score_in_the_folder_outlasts_the_trainers_prune),
        STORE_TEST(score_and_unpin_outlast_a_prune_of_the_folder_alone),
        STORE_TEST(trainer_takes_the_folders_last_scores_along),
        STORE_TEST(trainer_that_has_only_resumed_takes_them_along_too),
        STORE_TEST(score_made_while_an_earlier_one_is_merged_holds),
        STORE_TEST(pin_in_the_folder_undoes_an_unpin_that_it_has_not_seen),
        STORE_TEST(pinned_copy_stays_if_the_store_has_stripped_its_own),
        STORE_TEST(folder_that_has_only_resumed_knows_the_best),
        STORE_TEST(folder_alone_takes_an_outage_for_no_gap_and_no_damage),
        STORE_TEST(file_added_after_a_save_is_said_to_stay_behind),
        STORE_TEST(unreadable_checkpoint_does_not_pass_for_uploaded),
        STORE_TEST(late_upload_waits_for_the_evaluator),
        STORE_TEST(copy_from_before_a_rewind_is_refused),
        STORE_TEST(fork_of_the_store_is_refused),
        STORE_TEST(export_best_goes_on_without_the_store),
        STORE_TEST(export_best_follows_the_stores_scores_at_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
