/* A run with a store: uploads, retention in both tiers, and going on from another machine. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <utime.h>

#include "fault_support.h"
#include "tiers_support.h"

static void both_tiers_keep_what_the_policy_keeps(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", BEST_AND_LAST, 0);
    assert_string_equal(places_of(run), "2lu 4lu");
    assert_string_equal(take_warnings(), "");
    finish(run);
    assert_string_equal(listing("store"), ".ckpt checkpoint-2 checkpoint-4");
    assert_string_equal(listing(stored_file(2, "")),
                        "ckpt.json model.safetensors optimizer.safetensors");
}

static void new_machine_resumes_and_knows_the_best(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 0));
    ckpt_run *run = open_remote("b", BEST_AND_LAST, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 4);
    assert_string_equal(places_of(run), "2u 4lu");
    save_step(run, 5, 0.2);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(places_of(run), "2u 5lu");
    assert_int_equal(best_step(run), 2);
    assert_string_equal(take_warnings(), "");
    finish(run);
}

static void keep_local_leaves_the_rest_to_the_store(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", BEST_AND_LAST, 1);
    assert_string_equal(places_of(run), "2u 4lu");
    assert_ok(ckpt_run_export(run, CKPT_BEST, "release", NULL, &err));
    assert_in_range(store_bytes_read, 1, size_of(stored_file(2, "model.safetensors")) + 512);
    assert_ok(ckpt_verify("release", NULL, NULL, NULL, &err));
    finish(run);
}

static void folder_alone_still_knows_what_only_the_store_has(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 1));
    ckpt_run *run = open_run("a", NULL);
    assert_int_equal(best_step(run), 2);
    ckpt_run_free(run);

    store_meddler = refuse_all;
    run = open_run("a", NULL);
    ckpt_checkpoint *best;
    assert_fails(ckpt_run_find(run, CKPT_BEST, &best, &err), CKPT_IO, "injected fault");
    assert_int_equal(resume_step(run, CKPT_LATEST), 4);
    assert_fails(try_save(run, 3, 1, CKPT_SAVE_REWIND), CKPT_EXISTS, "give it as the remote");
    save_step(run, 5, 1);
    assert_contains(take_warnings(), "not uploaded");
    finish(run);

    store_meddler = NULL;
    run = open_remote("a", BEST_AND_LAST, 1);
    assert_int_equal(resume_step(run, CKPT_LATEST), 5);
    finish(run);
    assert_string_equal(stored_steps(), "2 5");
}

static void copy_is_not_evicted_before_it_is_uploaded(void **state)
{
    (void)state;
    store_meddler = refuse_data;
    ckpt_run *run = open_remote("a", NULL, 1);
    save_steps(run, 1, 4);
    assert_fails(ckpt_run_wait(run, &err), CKPT_IO, "not all of");
    assert_string_equal(places_of(run), "1l 2l 3l 4l");
    assert_contains(take_warnings(), "saves behind");
    store_meddler = NULL;
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(places_of(run), "1u 2u 3u 4lu");
    assert_contains(take_log(), "uploaded step 4");
    finish(run);
}

static char order[64];

static enum store_fault note_order(enum store_verb verb, const ckpt_store_request *request)
{
    if (verb == VERB_PUT && strstr(request->url, "/ckpt.json"))
        strncat(order, strstr(request->url, "checkpoint-") + strlen("checkpoint-"), 1);
    return FAULT_NONE;
}

static void restart_alternates_between_newest_and_oldest(void **state)
{
    (void)state;
    store_meddler = refuse_data;
    ckpt_run *run = open_remote("a", POLICY(.keep_last = 5), 0);
    save_steps(run, 1, 6);
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_IO);
    ckpt_run_free(run);

    store_meddler = note_order;
    run = open_remote("a", POLICY(.keep_last = 5), 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 6);
    finish(run);
    assert_string_equal(order, "62534");
}

static _Atomic bool upload_has_begun, may_go_on;

static enum store_fault hold_first_upload(enum store_verb verb, const ckpt_store_request *request)
{
    if (verb == VERB_PUT && strstr(request->url, "checkpoint-1/")) {
        upload_has_begun = true;
        while (!may_go_on)
            continue;
    }
    return note_order(verb, request);
}

static void slow_link_stalls_no_save_and_skips_what_is_dropped(void **state)
{
    (void)state;
    order[0] = '\0';
    store_meddler = hold_first_upload;
    ckpt_run *run = open_remote("a", POLICY(.keep_last = 1), 0);
    save_step(run, 1, NO_LOSS);
    while (!upload_has_begun)
        continue;
    save_steps(run, 2, 4);
    assert_string_equal(steps_of(run), "1 4");
    may_go_on = true;
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(order, "14");
    assert_string_equal(places_of(run), "4lu");
    finish(run);
}

static ckpt_run *saves_meanwhile;

static enum store_fault save_during_uploads(enum store_verb verb, const ckpt_store_request *request)
{
    ckpt_run *run = saves_meanwhile;
    if (verb == VERB_PUT && strstr(request->url, "checkpoint-2/") && run) {
        saves_meanwhile = NULL;
        save_steps(run, 3, 4);
    }
    return note_order(verb, request);
}

static void stripped_checkpoint_never_becomes_the_stores_newest(void **state)
{
    (void)state;
    upload_at_once();
    order[0] = '\0';
    store_meddler = refuse_data;
    ckpt_run *run = open_remote("a", POLICY(.keep_last = 3, .keep_training = 1), 0);
    save_step(run, 1, NO_LOSS);
    saves_meanwhile = run;
    store_meddler = save_during_uploads;
    save_step(run, 2, NO_LOSS);
    finish(run);
    assert_string_equal(order, "243");
}

static void trainer_finds_its_own_save_without_the_store(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", NULL, 0);
    store_meddler = refuse_all;
    save_step(run, 5, 1);
    ckpt_checkpoint_free(find_step(run, 5));
    ckpt_checkpoint_free(find_step(run, CKPT_LATEST));
    score_step(run, 5, 0.01);
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_IO);
    ckpt_run_free(run);

    store_meddler = NULL;
    run = open_remote("a", POLICY(.metric = "loss", .mode = CKPT_MIN), 0);
    assert_ok(try_save(run, 5, NO_LOSS, CKPT_SAVE_SKIP));
    finish(run);
    run = open_remote("b", POLICY(.metric = "loss", .mode = CKPT_MIN), 0);
    assert_int_equal(best_step(run), 5);
    finish(run);
}

static void local_run_that_is_given_a_store_uploads_without_a_save(void **state)
{
    (void)state;
    ckpt_run *run = open_run("a", NULL);
    save_steps(run, 1, 2);
    ckpt_run_free(run);
    finish(open_remote("a", NULL, 0));
    assert_false(exists("store"));
    run = open_remote("a", NULL, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    ckpt_run_free(run);
    assert_string_equal(stored_steps(), "1 2");
}

static void save_by_url_succeeds_only_once_the_store_has_it(void **state)
{
    (void)state;
    ckpt_run *run = train_four(url_of("store"), BEST_AND_LAST, 0);
    assert_string_equal(ckpt_run_path(run), url_of("store"));
    assert_string_equal(places_of(run), "2u 4lu");
    store_meddler = refuse_data;
    assert_fails(try_save(run, 5, 0, 0), CKPT_IO, "injected fault");
    store_meddler = NULL;
    assert_int_equal(resume_step(run, CKPT_LATEST), 4);
    save_step(run, 5, 0);
    assert_string_equal(stored_steps(), "5");
    finish(run);

    remove_tree("store");
    run = open_remote(url_of("store"), NULL, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), -1);
    assert_contains(take_warnings(), "afresh");
    save_step(run, 1, 0);
    assert_string_equal(places_of(run), "1lu");
    finish(run);
}

static enum store_fault lose_replies(enum store_verb verb, const ckpt_store_request *request)
{
    return verb == VERB_PUT && strstr(request->url, "head.json") ? FAULT_REPLY_LOST : FAULT_NONE;
}

static void swap_that_landed_without_a_reply_is_a_success(void **state)
{
    (void)state;
    store_meddler = lose_replies;
    ckpt_run *run = train_four(url_of("store"), BEST_AND_LAST, 0);
    pin_step(run, 4, true);
    assert_ok(try_save(run, 3, 0.2, CKPT_SAVE_REWIND));
    finish(run);
    assert_string_equal(stored_steps(), "2 3");
}

static void cache_that_a_power_cut_has_spoilt_gives_way(void **state)
{
    (void)state;
    const char *const files[] = {"ckpt.json", "model.safetensors"};
    finish(train_four(url_of("store"), NULL, 0));
    for (int64_t step = 4; step <= 5; step++) {
        char rest[64];
        snprintf(rest, sizeof rest, "/checkpoint-%d/%s", (int)step, files[step - 4]);
        put_text(only_match("cache/runs", "", rest), "");
        ckpt_run *run = open_remote(url_of("store"), NULL, 0);
        assert_int_equal(resume_step(run, CKPT_LATEST), step);
        save_step(run, step + 1, 1);
        finish(run);
    }
    assert_string_equal(stored_steps(), "1 2 3 4 5 6");
}

static void displaced_trainer_commits_nothing(void **state)
{
    (void)state;
    ckpt_run *old = train_four("a", BEST_AND_LAST, 0), *new = open_remote("b", BEST_AND_LAST, 0);
    assert_int_equal(resume_step(new, CKPT_LATEST), 4);
    save_step(new, 5, 0.6);
    finish(new);
    save_step(old, 6, 0.0);
    assert_fails(ckpt_run_wait(old, &err), CKPT_MISMATCH, "another trainer");
    assert_fails(try_save(old, 7, 0.0, 0), CKPT_MISMATCH, "another trainer");
    assert_fails(ckpt_run_prune(old, NULL, 0, NULL, &err), CKPT_MISMATCH, "another trainer");
    ckpt_run_free(old);
    assert_string_equal(stored_steps(), "2 5");

    ckpt_run *back = open_remote("a", BEST_AND_LAST, 0);
    assert_int_equal(resume_step(back, CKPT_LATEST), 5);
    assert_contains(take_warnings(), "without this folder's checkpoint-6");
    assert_true(exists(only_match("a/.ckpt", "rewound-", "/checkpoint-6")));
    finish(back);
}

static void trainer_that_resumed_before_its_successor_cannot_take_over(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    ckpt_run *stale = open_remote("b", NULL, 0), *new = open_remote("c", NULL, 0);
    assert_int_equal(resume_step(stale, CKPT_LATEST), 4);
    assert_ok(try_save(new, 3, 1, CKPT_SAVE_REWIND | CKPT_SAVE_OVERWRITE));
    assert_fails(try_save(stale, 9, 1, 0), CKPT_MISMATCH, "another trainer");
    finish(stale);
    finish(new);
}

static void refused_save_displaces_nobody(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", NULL, 0), *mistake = open_remote("b", NULL, 0);
    assert_fails(try_save(mistake, 4, 1, 0), CKPT_EXISTS, "store/checkpoint-4 exists");
    assert_fails(try_save(mistake, 0, 1, 0), CKPT_EXISTS, "below");
    assert_ok(try_save(mistake, 2, NO_LOSS, CKPT_SAVE_SKIP));
    finish(mistake);
    save_step(run, 5, 1);
    finish(run);
    assert_string_equal(stored_steps(), "1 2 3 4 5");
}

static enum store_fault refuse_step_1(enum store_verb verb, const ckpt_store_request *request)
{
    return verb == VERB_PUT && strstr(request->url, "checkpoint-1/") ? FAULT_REFUSED : FAULT_NONE;
}

static void best_that_was_never_uploaded_joins_its_descendants(void **state)
{
    (void)state;
    upload_at_once();
    store_meddler = refuse_step_1;
    ckpt_run *run = open_remote("a", BEST_AND_LAST, 0);
    save_step(run, 1, 0.1);
    save_step(run, 2, 0.2);
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_IO);
    ckpt_run_free(run);
    store_meddler = NULL;
    for (int64_t step = 3; step <= 4; step++) {
        run = open_remote(step == 3 ? "b" : "a", BEST_AND_LAST, 0);
        assert_int_equal(resume_step(run, CKPT_LATEST), step - 1);
        save_step(run, step, 0.3);
        finish(run);
    }
    assert_string_equal(stored_steps(), "1 4");
}

static void rewind_reaches_the_store_and_never_comes_back(void **state)
{
    (void)state;
    finish(train_four("old", NULL, 0));
    ckpt_run *run = open_remote("a", NULL, 0);
    pin_step(run, 2, true);
    assert_ok(try_save(run, 2, 0.7, CKPT_SAVE_REWIND | CKPT_SAVE_OVERWRITE));
    assert_string_equal(stored_steps(), "1 2");
    ckpt_checkpoint *saved = find_step(run, 2);
    assert_true(ckpt_checkpoint_describe(saved)->pinned);
    ckpt_checkpoint_free(saved);
    finish(run);
    assert_true(exists(stored_file(4, "model.safetensors")));
    assert_ok(ckpt_verify(url_of(stored_file(4, "")), NULL, NULL, NULL, &err));

    run = open_remote("old", NULL, 0);
    uint64_t copied;
    assert_ok(ckpt_run_push(run, &copied, &err));
    assert_int_equal(copied, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    ckpt_plan *plan;
    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_REWOUND, &plan, &err));
    assert_string_equal(ckpt_plan_at(plan, 2)->reason, "rewound");
    ckpt_plan_free(plan);
    finish(run);
    assert_string_equal(listing("store"), ".ckpt checkpoint-1 checkpoint-2");
}

static void rewind_that_misses_the_store_changes_nothing(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", NULL, 0);
    store_meddler = refuse_data;
    assert_fails(try_save(run, 0, 1, CKPT_SAVE_REWIND), CKPT_IO, "injected");
    assert_string_equal(places_of(run), "1lu 2lu 3lu 4lu");
    finish(run);
}

static void scores_and_pins_cross_machines_both_ways(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", POLICY(.keep_last = 4, .metric = "loss", .mode = CKPT_MIN), 0);
    ckpt_run *evaluator = open_remote(url_of("store"), NULL, 0), *offline = open_run("a", NULL);
    score_step(evaluator, 3, 0.01);
    pin_step(offline, 1, true);
    assert_int_equal(best_step(run), 3);
    save_steps(run, 5, 6);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(stored_steps(), "1 3 4 5 6");
    assert_int_equal(best_step(offline), 3);

    pin_step(evaluator, 1, false);
    save_step(run, 7, NO_LOSS);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(places_of(run), "4lu 5lu 6lu 7lu");
    finish(offline);
    finish(evaluator);
    finish(run);
}

static void handle_outlives_the_eviction_of_its_copy(void **state)
{
    (void)state;
    ckpt_run *run = open_remote("a", NULL, 1);
    save_step(run, 1, NO_LOSS);
    ckpt_checkpoint *first = find_step(run, 1);
    save_step(run, 2, NO_LOSS);
    finish(run);
    assert_false(exists("a/checkpoint-1"));
    assert_ok(ckpt_checkpoint_export(first, "release", NULL, &err));
    assert_ok(ckpt_checkpoint_score(first, "loss", 1, &err));
    ckpt_checkpoint_free(first);
}

static void store_is_stripped_without_changing_an_object(void **state)
{
    (void)state;
    finish(train_four("a", POLICY(.keep_training = 1), 0));
    assert_string_equal(listing(stored_file(3, "")), "ckpt.json model.safetensors");
    assert_ok(ckpt_verify(url_of("store"), NULL, NULL, NULL, &err));
    assert_ok(ckpt_verify(url_of("store/checkpoint-3"), NULL, NULL, NULL, &err));
    ckpt_reader *reader;
    assert_fails(
        ckpt_reader_open_item(url_of("store/checkpoint-3"), "optimizer", NULL, &reader, &err),
        CKPT_NOT_FOUND, "was stripped");
}

static void changed_rules_keep_what_the_former_kept(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 0));
    ckpt_run *run = open_remote("b", POLICY(.keep_last = 1), 0);
    save_step(run, 5, 1);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(stored_steps(), "2 5");
    assert_contains(take_warnings(), "prune");
    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_DRY_RUN, NULL, &err));
    assert_string_equal(stored_steps(), "2 5");
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(listing("store"), ".ckpt checkpoint-5");
    finish(run);
}

static void prune_keeps_what_a_damaged_copy_would_displace(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    flip_bit(stored_file(4, "optimizer.safetensors"), -1);
    ckpt_run *run = open_remote(url_of("store"), NULL, 0);
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err));
    assert_string_equal(stored_steps(), "3 4");
    finish(run);
}

static void resume_takes_the_sound_copy_and_else_an_older_step(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    flip_bit("a/checkpoint-4/optimizer.safetensors", -1);
    ckpt_run *run = open_remote("a", NULL, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 4);
    assert_contains(take_warnings(), "taking the copy in");
    save_step(run, 5, 1);
    finish(run);
    assert_ok(ckpt_verify("a", NULL, NULL, NULL, &err));

    flip_bit(stored_file(5, "model.safetensors"), -1);
    assert_int_equal(remove(stored_file(4, "optimizer.safetensors")), 0);
    assert_int_equal(remove(stored_file(3, "ckpt.json")), 0);
    run = open_remote("b", NULL, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    assert_contains(take_warnings(), "fails its checksum; resuming from step 2");
    assert_string_equal(steps_of(run), "2");
    save_step(run, 3, 1);
    finish(run);
    assert_string_equal(stored_steps(), "1 2 3");
    assert_true(exists(stored_file(5, "optimizer.safetensors")));
}

static void damaged_copy_is_never_committed(void **state)
{
    (void)state;
    ckpt_run *run = open_run("a", NULL);
    save_steps(run, 1, 2);
    ckpt_run_free(run);
    flip_bit("a/checkpoint-2/model.safetensors", -1);
    run = open_remote("a", NULL, 0);
    assert_fails(ckpt_run_push(run, NULL, &err), CKPT_DAMAGED, "cannot be uploaded");
    ckpt_run_free(run);
    assert_string_equal(stored_steps(), "1");
}

static void failing_store_never_reads_as_an_empty_run(void **state)
{
    (void)state;
    store_meddler = refuse_all;
    ckpt_run *run = open_remote("a", NULL, 0);
    ckpt_plan *plan;
    assert_fails(try_resume(run), CKPT_IO, "injected");
    assert_fails(try_save(run, 1, 1, 0), CKPT_IO, "injected");
    assert_fails(ckpt_run_list(run, &plan, &err), CKPT_IO, "injected");
    finish(run);
    assert_false(exists("a/checkpoint-1"));

    char url[2048];
    snprintf(url, sizeof url, "file%s", url_of("unmounted/run") + strlen("test"));
    run = open_run(url, NULL);
    assert_fails(try_resume(run), CKPT_IO, "mount it");
    finish(run);
}

static void mismatched_tiers_are_refused(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    ckpt_run *run = open_run("other", NULL);
    save_step(run, 9, 1);
    ckpt_run_free(run);
    run = open_remote("other", NULL, 0);
    assert_fails(try_resume(run), CKPT_MISMATCH, "none in common");
    assert_fails(try_save(run, 10, 1, 0), CKPT_MISMATCH, "none in common");
    finish(run);
    assert_fails(ckpt_run_open("store", NULL, &run, &err), CKPT_INVALID, "name it file://");

    assert_int_equal(rename("store", "moved"), 0);
    run = open_remote("a", NULL, 0);
    assert_fails(try_resume(run), CKPT_MISMATCH, "has no run any more");
    finish(train_four("b", NULL, 0));
    assert_fails(try_resume(run), CKPT_MISMATCH, "holds another run");
    finish(run);
}

static void store_cannot_be_the_folder_itself(void **state)
{
    (void)state;
    char url[2048];
    ckpt_run *run = open_run("a", NULL);
    save_steps(run, 1, 2);
    ckpt_run_free(run);
    snprintf(url, sizeof url, "file%s", url_of("a") + strlen("test"));
    ckpt_run_options options = {sizeof options, .remote = url, .keep_local = 1};
    assert_ok(ckpt_run_open("a", &options, &run, &err));
    assert_fails(try_save(run, 3, 1, 0), CKPT_INVALID, "own folder");
    finish(run);
}

static void damaged_or_lost_head_forbids_deleting(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    flip_bit("store/.ckpt/head.json", -20);
    ckpt_run *run = open_remote("b", POLICY(.keep_last = 1), 0);
    assert_fails(try_resume(run), CKPT_DAMAGED, "head.json: fails its checksum");
    assert_fails(ckpt_run_prune(run, NULL, 0, NULL, &err), CKPT_DAMAGED, "head.json");
    assert_fails(try_save(run, 5, 1, 0), CKPT_DAMAGED, "head.json");
    assert_ok(ckpt_verify(url_of(stored_file(4, "model.safetensors")), NULL, NULL, NULL, &err));
    assert_int_equal(remove("store/.ckpt/head.json"), 0);
    assert_fails(try_resume(run), CKPT_DAMAGED, "has lost its");
    assert_fails(try_save(run, 5, 1, 0), CKPT_DAMAGED, "has lost its");
    finish(run);
    assert_string_equal(listing("store"),
                        ".ckpt checkpoint-1 checkpoint-2 checkpoint-3 checkpoint-4");
}

static void store_without_conditions_needs_a_single_writer(void **state)
{
    (void)state;
    store_ignores_conditions = true;
    ckpt_run *run = open_remote("a", NULL, 0);
    assert_fails(try_save(run, 1, 1, 0), CKPT_INVALID, "single_writer");
    finish(run);
    assert_false(exists("store/.ckpt/head.json"));
    setenv("CKPT_SINGLE_WRITER", "1", 1);
    finish(train_four("a", BEST_AND_LAST, 0));
    unsetenv("CKPT_SINGLE_WRITER");
    assert_string_equal(stored_steps(), "2 4");
}

static void copied_folder_is_read_as_it_is_and_taken_over_by_a_save(void **state)
{
    (void)state;
    ckpt_run *run = open_run("store", BEST_AND_LAST);
    save_step(run, 1, 0.1);
    save_step(run, 2, 0.2);
    ckpt_run_free(run);
    put_text("store/checkpoint-2/notes.txt", "mine");
    run = open_remote("a", BEST_AND_LAST, 0);
    ckpt_run *reader = open_remote(url_of("store"), NULL, 0);
    assert_int_equal(best_step(reader), 1);
    assert_fails(ckpt_run_prune(reader, NULL, 0, NULL, &err), CKPT_INVALID, "only read");
    finish(reader);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    assert_false(exists("store/.ckpt/head.json"));
    save_step(run, 3, 0.3);
    finish(run);
    assert_string_equal(stored_steps(), "1 3");
    assert_string_equal(listing("store/checkpoint-2"), "notes.txt");
    assert_ok(ckpt_verify(url_of("store/checkpoint-1"), NULL, NULL, NULL, &err));
}

static void plant_upload(const char *step, const char *id, time_t modified)
{
    char path[256];
    assert_int_equal(mkdir(step, 0777), 0);
    snprintf(path, sizeof path, "%s/%s", step, id);
    assert_int_equal(mkdir(path, 0777), 0);
    snprintf(path, sizeof path, "%s/%s/model.safetensors", step, id);
    put_text(path, "half");
    assert_int_equal(utime(path, &(struct utimbuf){modified, modified}), 0);
}

static void only_old_unnamed_ids_are_collected(void **state)
{
    (void)state;
    finish(train_four("a", POLICY(.keep_last = 1), 0));
    time_t now = time(NULL), old = now - (time_t)25 * 3600;
    plant_upload("store/checkpoint-7", "0123456789abcdef0123456789abcdef", old);
    plant_upload("store/checkpoint-8", "1123456789abcdef0123456789abcdef", now - 3600);
    plant_upload("store/checkpoint-9", "mine", old);
    assert_int_equal(utime(stored_file(4, "ckpt.json"), &(struct utimbuf){old, old}), 0);
    ckpt_run *run = open_remote("a", NULL, 0);
    save_step(run, 5, 1);
    finish(run);
    assert_string_equal(listing("store"),
                        ".ckpt checkpoint-4 checkpoint-5 checkpoint-8 checkpoint-9");
}

static void backlog_that_was_given_up_is_uploaded_under_a_new_id(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", NULL, 0);
    store_meddler = refuse_data;
    save_step(run, 5, 1);
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_IO);
    ckpt_checkpoint *pending = find_step(run, 5);
    plant_upload("store/checkpoint-5", ckpt_checkpoint_describe(pending)->id, 1000);
    ckpt_run *pruner = open_remote(url_of("store"), NULL, 0);
    assert_ok(ckpt_run_prune(pruner, NULL, 0, NULL, &err));
    finish(pruner);
    store_meddler = NULL;
    finish(run);
    assert_string_equal(stored_steps(), "1 2 3 4 5");
    assert_null(strstr(stored_file(5, ""), ckpt_checkpoint_describe(pending)->id));
    ckpt_checkpoint_free(pending);
}

static void count_in_order(void *count, const ckpt_score *scored)
{
    assert_int_equal(scored->step, ++*(int64_t *)count);
}

static void head_stays_small_and_history_whole(void **state)
{
    (void)state;
    upload_at_once();
    ckpt_run *run = open_remote("a", POLICY(.keep_last = 1), 0);
    for (int64_t step = 1; step <= 330; step++)
        save_step(run, step, (double)step);
    finish(run);
    assert_in_range(size_of("store/.ckpt/head.json"), 1, 30000);
    int64_t count = 0;
    run = open_remote("b", NULL, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 330);
    assert_ok(ckpt_run_history(run, count_in_order, &count, &err));
    assert_int_equal(count, 330);
    finish(run);
}

static void push_and_pull_copy_what_is_missing_and_delete_nothing(void **state)
{
    (void)state;
    uint64_t copied;
    ckpt_run *run = open_run("a", POLICY(.keep_last = 2, .metric = "loss", .mode = CKPT_MIN));
    ckpt_run *copier = open_remote("a", NULL, 0);
    for (int64_t step = 1; step <= 4; step++) {
        save_step(run, step, (double)step);
        assert_ok(ckpt_run_push(copier, &copied, &err));
        assert_int_equal(copied, 1);
    }
    finish(copier);
    finish(run);
    assert_string_equal(stored_steps(), "1 2 3 4");

    copier = open_remote("b", NULL, 0);
    assert_ok(ckpt_run_pull(copier, &copied, &err));
    assert_int_equal(copied, 4);
    assert_ok(ckpt_run_pull(copier, &copied, &err));
    assert_int_equal(copied, 0);
    finish(copier);
    store_meddler = refuse_all;
    run = open_run("b", NULL);
    assert_int_equal(best_step(run), 1);
    assert_int_equal(resume_step(run, 3), 3);
    finish(run);
}

static void push_beside_its_trainer_does_not_displace_it(void **state)
{
    (void)state;
    ckpt_run *run = train_four("a", NULL, 0), *copier = open_remote("a", NULL, 0);
    assert_ok(ckpt_run_push(copier, NULL, &err));
    finish(copier);
    save_step(run, 5, 1);
    finish(run);
}

static void export_best_is_made_anew_from_the_store(void **state)
{
    (void)state;
    finish(train_four("a", BEST_AND_LAST, 0));
    ckpt_run *run;
    ckpt_run_options options = {sizeof options, .policy = BEST_AND_LAST, .remote = url_of("store"),
                                .export_best = "best", .keep_local = 1};
    assert_ok(ckpt_run_open("b", &options, &run, &err));
    save_step(run, 5, 0.9);
    char *marker = get_file("best/.ckpt-export.json", NULL);
    assert_contains(marker, "\"step\": 2");
    free(marker);
    assert_ok(try_save(run, 1, 0.8, CKPT_SAVE_REWIND));
    marker = get_file("best/.ckpt-export.json", NULL);
    assert_contains(marker, "\"step\": 1");
    free(marker);
    finish(run);
}

static enum store_fault stall_data(enum store_verb verb, const ckpt_store_request *request)
{
    return verb != VERB_REMOVE && strstr(request->url, ".safetensors") ? FAULT_STALLED : FAULT_NONE;
}

static _Atomic bool store_is_stalled;

static enum store_fault note_stall(enum store_verb verb, const ckpt_store_request *request)
{
    enum store_fault fault = stall_data(verb, request);
    if (fault == FAULT_STALLED)
        store_is_stalled = true;
    return fault;
}

static int32_t cancel_once_stalled(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    (void)done;
    (void)total;
    return store_is_stalled;
}

static void every_wait_for_a_stalled_store_can_be_cancelled(void **state)
{
    (void)state;
    finish(train_four("a", NULL, 0));
    store_meddler = note_stall;
    ckpt_options io = {sizeof io, .progress = cancel_once_stalled};
    ckpt_run *run = open_run_with(url_of("store"), NULL, io);
    struct trainer trainer;
    ckpt_reader *reader;
    trainer_start(&trainer, 5);
    assert_int_equal(try_resume(run), CKPT_CANCELLED);
    store_is_stalled = false;
    assert_int_equal(try_save(run, 5, 1, 0), CKPT_CANCELLED);
    store_is_stalled = false;
    assert_ok(ckpt_run_start_save(run, 5, trainer.state, 0, NULL, &err));
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_CANCELLED);
    store_is_stalled = false;
    assert_int_equal(ckpt_reader_open_item(url_of("store/checkpoint-4"), NULL, &io, &reader, &err),
                     CKPT_CANCELLED);
    ckpt_run_free(run);

    store_is_stalled = false;
    ckpt_run_options options = {sizeof options, .io = &io, .remote = url_of("store")};
    assert_ok(ckpt_run_open("a", &options, &run, &err));
    save_step(run, 5, 1);
    assert_int_equal(ckpt_run_wait(run, &err), CKPT_CANCELLED);
    ckpt_run_free(run);
    trainer_stop(&trainer);
    assert_string_equal(stored_steps(), "1 2 3 4");
}

static void sweep_leaves_a_run_with_a_store_alone(void **state)
{
    (void)state;
    finish(train_four("runs/a", POLICY(.metric = "loss", .mode = CKPT_MIN), 0));
    ckpt_leaderboard *board;
    ckpt_sweep_options options = {sizeof options, CKPT_SWEEP_FINAL, "loss", CKPT_MIN,
                                  .keep_best = 1};
    assert_ok(ckpt_sweep("runs", &options, &board, &err));
    assert_contains(board->trials[0]->reason, "has a store");
    ckpt_leaderboard_free(board);
    assert_true(exists("runs/a/checkpoint-1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(both_tiers_keep_what_the_policy_keeps),
        STORE_TEST(new_machine_resumes_and_knows_the_best),
        STORE_TEST(keep_local_leaves_the_rest_to_the_store),
        STORE_TEST(folder_alone_still_knows_what_only_the_store_has),
        STORE_TEST(copy_is_not_evicted_before_it_is_uploaded),
        STORE_TEST(restart_alternates_between_newest_and_oldest),
        STORE_TEST(slow_link_stalls_no_save_and_skips_what_is_dropped),
        STORE_TEST(stripped_checkpoint_never_becomes_the_stores_newest),
        STORE_TEST(trainer_finds_its_own_save_without_the_store),
        STORE_TEST(local_run_that_is_given_a_store_uploads_without_a_save),
        STORE_TEST(save_by_url_succeeds_only_once_the_store_has_it),
        STORE_TEST(swap_that_landed_without_a_reply_is_a_success),
        STORE_TEST(cache_that_a_power_cut_has_spoilt_gives_way),
        STORE_TEST(displaced_trainer_commits_nothing),
        STORE_TEST(trainer_that_resumed_before_its_successor_cannot_take_over),
        STORE_TEST(refused_save_displaces_nobody),
        STORE_TEST(best_that_was_never_uploaded_joins_its_descendants),
        STORE_TEST(rewind_reaches_the_store_and_never_comes_back),
        STORE_TEST(rewind_that_misses_the_store_changes_nothing),
        STORE_TEST(scores_and_pins_cross_machines_both_ways),
        STORE_TEST(handle_outlives_the_eviction_of_its_copy),
        STORE_TEST(store_is_stripped_without_changing_an_object),
        STORE_TEST(changed_rules_keep_what_the_former_kept),
        STORE_TEST(prune_keeps_what_a_damaged_copy_would_displace),
        STORE_TEST(resume_takes_the_sound_copy_and_else_an_older_step),
        STORE_TEST(damaged_copy_is_never_committed),
        STORE_TEST(failing_store_never_reads_as_an_empty_run),
        STORE_TEST(mismatched_tiers_are_refused),
        STORE_TEST(store_cannot_be_the_folder_itself),
        STORE_TEST(damaged_or_lost_head_forbids_deleting),
        STORE_TEST(store_without_conditions_needs_a_single_writer),
        STORE_TEST(copied_folder_is_read_as_it_is_and_taken_over_by_a_save),
        STORE_TEST(only_old_unnamed_ids_are_collected),
        STORE_TEST(backlog_that_was_given_up_is_uploaded_under_a_new_id),
        STORE_TEST(head_stays_small_and_history_whole),
        STORE_TEST(push_and_pull_copy_what_is_missing_and_delete_nothing),
        STORE_TEST(push_beside_its_trainer_does_not_displace_it),
        STORE_TEST(export_best_is_made_anew_from_the_store),
        STORE_TEST(every_wait_for_a_stalled_store_can_be_cancelled),
        STORE_TEST(sweep_leaves_a_run_with_a_store_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
