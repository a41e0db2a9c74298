/* Files, model folders and checkpoints that are read and written by URL. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "fault_support.h"
#include "tiers_support.h"

enum { LARGE = 2500000, SMALL = 3000, SMALL_COUNT = 500 };

/* One tensor of several chunks, and many that are too small for a request each. */
static ckpt_dict *sample(uint64_t seed)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (int i = 0; i <= SMALL_COUNT; i++) {
        char name[16];
        uint64_t length = i ? SMALL : LARGE;
        snprintf(name, sizeof name, "t%d", i);
        ckpt_tensor tensor = {sizeof tensor,   CKPT_TENSOR_OWNED, name, CKPT_I32, 1,
                              .shape = &length};
        assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
        int32_t *values = ckpt_dict_find(dict, name)->data;
        for (uint64_t j = 0; j < length; j++)
            values[j] = (int32_t)(next_random(&seed) % 1000);
    }
    return dict;
}

static void assert_loads_as(const char *url, const ckpt_dict *expected, bool mapped)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_ok(ckpt_reader_open_item(url, NULL, NULL, &reader, &err));
    assert_ok((mapped ? ckpt_reader_map : ckpt_reader_load)(reader, &dict, &err));
    assert_int_equal(ckpt_dict_count(dict), ckpt_dict_count(expected));
    for (uint64_t i = 0; i < ckpt_dict_count(dict); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(dict, i);
        assert_memory_equal(tensor->data, ckpt_dict_find(expected, tensor->name)->data,
                            tensor->bytes);
    }
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
}

static _Atomic int calls;

static enum store_fault count_call(enum store_verb verb, const ckpt_store_request *request)
{
    (void)verb, (void)request;
    calls++;
    return FAULT_NONE;
}

static void every_form_round_trips_in_few_requests(void **state)
{
    (void)state;
    const char *const names[] = {"m/a b=1+%.safetensors", "m/é.ckptz"};
    ckpt_dict *dict = sample(1);
    store_meddler = count_call;
    for (size_t i = 0; i < 2 * COUNT_OF(names); i++) {
        ckpt_options options = {sizeof options, .max_shard_size = i < 2 ? 0 : 12000000};
        assert_ok(ckpt_dict_save(dict, url_of(names[i % 2]), &options, &err));
        calls = 0;
        assert_loads_as(url_of(names[i % 2]), dict, i % 2);
        assert_in_range(calls, 1, 40);
        assert_ok(ckpt_verify(url_of(names[i % 2]), NULL, NULL, NULL, &err));
    }
    assert_string_equal(listing("cache/outbox"), "");
    ckpt_dict_free(dict);
}

static void save_removes_the_other_form_and_nothing_else(void **state)
{
    (void)state;
    ckpt_dict *old = sample(1), *new = sample(2);
    ckpt_options sharded = {sizeof sharded, .max_shard_size = 12000000};
    ckpt_options compressed = {sizeof compressed, .flags = CKPT_COMPRESS};
    assert_ok(ckpt_dict_save(old, url_of("m/"), NULL, &err));
    put_text("m/model.safetensors.bak", "mine");
    assert_ok(ckpt_dict_save(new, url_of("m"), &sharded, &err));
    assert_loads_as(url_of("m"), new, false);
    assert_ok(ckpt_dict_save(old, url_of("m"), &compressed, &err));
    assert_string_equal(listing("m"), "model.ckptz model.safetensors.bak");
    ckpt_dict_free(old);
    ckpt_dict_free(new);
}

static void opening_reads_only_the_header(void **state)
{
    (void)state;
    ckpt_dict *dict = sample(1), *loaded;
    ckpt_reader *reader;
    assert_ok(ckpt_dict_save(dict, "a.safetensors", NULL, &err));
    assert_ok(ckpt_reader_open(url_of("a.safetensors"), NULL, &reader, &err));
    assert_in_range(store_bytes_read, 1, 60000);

    assert_ok(ckpt_dict_save(dict, "a.safetensors", NULL, &err));
    assert_fails(ckpt_reader_load(reader, &loaded, &err), CKPT_IO, "replaced while it was read");
    ckpt_reader_free(reader);
    flip_bit("a.safetensors", -1);
    assert_fails(ckpt_verify(url_of("a.safetensors"), NULL, NULL, NULL, &err), CKPT_DAMAGED,
                 "checksum");
    assert_fails(ckpt_reader_open(url_of("b.safetensors"), NULL, &reader, &err), CKPT_NOT_FOUND,
                 url_of("b.safetensors"));
    ckpt_dict_free(dict);
}

static void large_checkpoint_goes_up_and_down_in_every_form(void **state)
{
    (void)state;
    ckpt_dict *dict = sample(1);
    ckpt_state *saved = ckpt_state_new();
    assert_ok(ckpt_state_add(saved, "model", dict, 0, &err));
    assert_ok(ckpt_state_attach_bytes(saved, "deep/a b.txt", "text", 4, 0, &err));
    assert_ok(ckpt_state_attach_bytes(saved, "empty", "", 0, 0, &err));
    for (int64_t step = 0; step < 4; step++) {
        ckpt_options io = {.flags = step % 2 ? CKPT_COMPRESS : 0,
                           .max_shard_size = step < 2 ? 0 : 12000000};
        ckpt_run *run = open_run_with(url_of("store"), NULL, io);
        assert_ok(ckpt_run_save(run, step, saved, 0, &err));
        ckpt_run_free(run);
    }
    assert_loads_as(url_of("store/checkpoint-3"), dict, false);
    assert_loads_as(url_of("store/checkpoint-0/model.safetensors"), dict, false);

    uint64_t copied;
    ckpt_run *run = open_remote("copy", NULL, 0);
    flip_bit(stored_file(1, "model.ckptz"), -1000000);
    assert_fails(ckpt_run_pull(run, &copied, &err), CKPT_DAMAGED, "step 1 was not copied");
    assert_int_equal(copied, 3);
    ckpt_run_free(run);
    assert_fails(ckpt_verify("copy", NULL, NULL, NULL, &err), CKPT_DAMAGED, "store/checkpoint-1/");
    assert_int_equal(remove("copy/.ckpt/remote.json"), 0);
    assert_ok(ckpt_verify("copy", NULL, NULL, NULL, &err));
    ckpt_state_free(saved);
    ckpt_dict_free(dict);
}

static void save_with_config(ckpt_run *run, int64_t step, const char *extra)
{
    struct trainer trainer;
    trainer_start(&trainer, step);
    assert_ok(ckpt_state_attach_bytes(trainer.state, "config.json", step == 1 ? "{ }" : "{}",
                                      step == 1 ? 3 : 2, 0, &err));
    assert_ok(ckpt_state_attach_bytes(trainer.state, extra, "text", 4, 0, &err));
    assert_ok(ckpt_run_save(run, step, trainer.state, 0, &err));
    trainer_stop(&trainer);
}

static ckpt_run *two_steps(void)
{
    ckpt_run *run = open_run("out", NULL);
    save_with_config(run, 1, "old.txt");
    save_with_config(run, 2, "README.md");
    return run;
}

static void export_replaces_its_own_files_and_keeps_the_owners(void **state)
{
    (void)state;
    ckpt_run *run = two_steps();
    assert_ok(ckpt_run_export(run, 1, url_of("release"), NULL, &err));
    put_text("release/README.md", "mine");
    put_text("release/notes.txt", "mine");
    assert_ok(ckpt_run_export(run, 2, url_of("release"), NULL, &err));
    assert_string_equal(listing("release"),
                        ".ckpt-export.json README.md config.json model.safetensors notes.txt");
    char *card = get_file("release/README.md", NULL);
    assert_string_equal(card, "mine");
    free(card);

    put_text("release/config.json", "{\"edited\": 1}");
    assert_fails(ckpt_run_export(run, 1, url_of("release"), NULL, &err), CKPT_EXISTS, "edited");
    assert_int_equal(remove("release/config.json"), 0);
    put_text("release/model.safetensors", "other weights");
    assert_fails(ckpt_run_export(run, 1, url_of("release"), NULL, &err), CKPT_EXISTS, "changed");
    assert_fails(ckpt_run_export(run, 1, url_of("out"), NULL, &err), CKPT_EXISTS, "not an export");
    ckpt_run_free(run);
}

static int writes_left;

static enum store_fault fail_later_writes(enum store_verb verb, const ckpt_store_request *request)
{
    (void)request;
    return (verb == VERB_PUT || verb == VERB_REMOVE) && writes_left-- <= 0 ? FAULT_REFUSED
                                                                           : FAULT_NONE;
}

static void interrupted_export_is_never_read_and_can_be_made_again(void **state)
{
    (void)state;
    ckpt_run_free(two_steps());
    ckpt_run *run = open_run_with("out", NULL, (ckpt_options){.threads = 1});
    ckpt_status status = CKPT_IO;
    for (int writes = 1; status != CKPT_OK; writes++) {
        ckpt_reader *reader;
        assert_ok(ckpt_run_export(run, 1, url_of("release"), NULL, &err));
        assert_string_equal(listing("release"),
                            ".ckpt-export.json config.json model.safetensors old.txt");
        writes_left = writes;
        store_meddler = fail_later_writes;
        status = ckpt_run_export(run, 2, url_of("release"), NULL, &err);
        store_meddler = NULL;
        if (status != CKPT_OK)
            assert_fails(ckpt_reader_open(url_of("release"), NULL, &reader, &err), CKPT_DAMAGED,
                         "has not ended");
    }
    assert_ok(ckpt_verify(url_of("release"), NULL, NULL, NULL, &err));
    ckpt_run_free(run);
}

static void conversion_goes_from_url_to_url_but_not_into_a_run(void **state)
{
    (void)state;
    ckpt_reader *reader;
    ckpt_run *run = open_remote(url_of("store"), NULL, 0);
    save_with_config(run, 1, "more/vocab.txt");
    assert_ok(ckpt_run_export(run, 1, url_of("store/best"), NULL, &err));
    ckpt_run_free(run);
    assert_ok(ckpt_reader_open_item(url_of("store/best"), NULL, NULL, &reader, &err));
    assert_ok(ckpt_reader_convert(reader, url_of("copy"), NULL, NULL, NULL, &err));
    assert_string_equal(listing("copy"), ".ckpt-export.json config.json model.safetensors more");
    assert_ok(ckpt_reader_convert(reader, url_of("one.ckptz"), NULL, NULL, NULL, &err));
    assert_ok(ckpt_verify("one.ckptz", NULL, NULL, NULL, &err));
    const char *const inside[] = {"store/checkpoint-1/x.safetensors", "store/checkpoint-7",
                                  "store/.ckpt/x"};
    for (size_t i = 0; i < COUNT_OF(inside); i++)
        assert_fails(ckpt_reader_convert(reader, url_of(inside[i]), NULL, NULL, NULL, &err),
                     CKPT_INVALID, "part of a run");
    ckpt_reader_free(reader);
}

static void fallback_is_passed_over_only_if_it_is_absent(void **state)
{
    (void)state;
    ckpt_run *run = open_remote(url_of("store"), NULL, 0);
    save_step(run, 3, NO_LOSS);
    ckpt_run_free(run);
    struct trainer trainer;
    const ckpt_fallback *used;
    ckpt_fallback second = {sizeof second, .path = url_of("store/checkpoint-3")};
    ckpt_fallback first = {sizeof first, .path = url_of("store/checkpoint-4"), .next = &second};
    trainer_start(&trainer, 0);
    run = open_run("out", NULL);
    assert_ok(ckpt_run_fall_back(run, trainer.state, &first, &used, NULL, &err));
    assert_ptr_equal(used, &second);
    store_meddler = refuse_all;
    assert_fails(ckpt_run_fall_back(run, trainer.state, &first, &used, NULL, &err), CKPT_IO,
                 "injected");
    ckpt_run_free(run);
    trainer_stop(&trainer);
}

static void what_is_not_a_run_never_passes_for_an_empty_one(void **state)
{
    (void)state;
    ckpt_run *run = open_remote(url_of("store"), NULL, 0);
    save_step(run, 3, NO_LOSS);
    assert_ok(ckpt_run_export(run, 3, url_of("release"), NULL, &err));
    ckpt_run_free(run);
    const char *const names[] = {"store/checkpoint-3", "release", "release/model.safetensors"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ckpt_checkpoint *found;
        run = open_run(url_of(names[i]), NULL);
        assert_fails(ckpt_run_find(run, CKPT_LATEST, &found, &err), CKPT_INVALID, url_of(names[i]));
        ckpt_run_free(run);
    }
}

static void password_in_a_url_is_refused_unspoken(void **state)
{
    (void)state;
    ckpt_run *run;
    assert_fails(ckpt_run_open("test://me:hunter2@host/run", NULL, &run, &err), CKPT_INVALID,
                 "holds a password");
    assert_null(strstr(err.message, "hunter2"));
    ckpt_run_options options = {sizeof options, .remote = "test://me:hunter2@host/run"};
    assert_fails(ckpt_run_open("out", &options, &run, &err), CKPT_INVALID, "holds a password");
    assert_null(strstr(err.message, "hunter2"));
}

static int busy_left;

static enum store_fault be_busy(enum store_verb verb, const ckpt_store_request *request)
{
    (void)verb, (void)request;
    calls++;
    return busy_left-- > 0 ? FAULT_BUSY : FAULT_NONE;
}

static void only_failures_that_may_pass_are_tried_again(void **state)
{
    (void)state;
    put_text("a", "text");
    ckpt_store_request request = {sizeof request, .url = url_of("a")};
    setenv("CKPT_STORE_ATTEMPTS", "3", 1);
    store_meddler = be_busy;
    busy_left = 2;
    assert_ok(ckpt_store_get(&request, &err));
    busy_left = 3;
    assert_fails(ckpt_store_get(&request, &err), CKPT_IO, "tried 3 times");
    calls = 0;
    request.url = url_of("b");
    assert_int_equal(ckpt_store_get(&request, &err), CKPT_NOT_FOUND);
    assert_int_equal(calls, 1);
    setenv("CKPT_STORE_ATTEMPTS", "many", 1);
    busy_left = 1;
    assert_fails(ckpt_store_get(&request, &err), CKPT_INVALID, "CKPT_STORE_ATTEMPTS");
}

static ckpt_status list_in_pages(void *endless, const ckpt_store_request *request,
                                 ckpt_error *failure)
{
    const ckpt_object pages[2][3] = {
        {{sizeof(ckpt_object), CKPT_OBJECT_FILE, .name = "a"},
         {sizeof(ckpt_object), CKPT_OBJECT_FILE, .name = "../outside"},
         {sizeof(ckpt_object), CKPT_OBJECT_MORE, .version = "2"}},
        {{sizeof(ckpt_object), CKPT_OBJECT_FILE, .name = "folder/"},
         {sizeof(ckpt_object), CKPT_OBJECT_FILE, .name = "b"},
         {sizeof(ckpt_object), *(bool *)endless ? CKPT_OBJECT_MORE : CKPT_OBJECT_FOLDER,
          .name = "c", .version = "2"}}};
    for (int i = 0; i < 3; i++)
        assert_ok(request->each(request->context, &pages[request->version != NULL][i], failure));
    return CKPT_OK;
}

static ckpt_status add_name(void *names, const ckpt_object *object, ckpt_error *failure)
{
    (void)failure;
    strncat(names, object->name, 16);
    return CKPT_OK;
}

static void listing_goes_through_all_pages_and_never_leaves_its_url(void **state)
{
    (void)state;
    static bool endless;
    char names[256] = "";
    ckpt_store store = {sizeof store,  0,       list_in_pages, list_in_pages, list_in_pages,
                        list_in_pages, &endless};
    ckpt_store_request request = {sizeof request, .url = "paged://b", .each = add_name,
                                  .context = names};
    assert_ok(ckpt_store_register("*", &store, &err));
    assert_ok(ckpt_store_list(&request, &err));
    assert_string_equal(names, "abc");
    endless = true;
    assert_fails(ckpt_store_list(&request, &err), CKPT_IO, "never ends");
    assert_ok(ckpt_store_register("*", NULL, &err));
    assert_fails(ckpt_store_list(&request, &err), CKPT_INVALID, "no store serves paged://");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(every_form_round_trips_in_few_requests),
        STORE_TEST(save_removes_the_other_form_and_nothing_else),
        STORE_TEST(opening_reads_only_the_header),
        STORE_TEST(large_checkpoint_goes_up_and_down_in_every_form),
        STORE_TEST(export_replaces_its_own_files_and_keeps_the_owners),
        STORE_TEST(interrupted_export_is_never_read_and_can_be_made_again),
        STORE_TEST(conversion_goes_from_url_to_url_but_not_into_a_run),
        STORE_TEST(fallback_is_passed_over_only_if_it_is_absent),
        STORE_TEST(what_is_not_a_run_never_passes_for_an_empty_one),
        STORE_TEST(password_in_a_url_is_refused_unspoken),
        STORE_TEST(only_failures_that_may_pass_are_tried_again),
        STORE_TEST(listing_goes_through_all_pages_and_never_leaves_its_url),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
