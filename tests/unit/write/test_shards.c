/* Sharded models: their names and index, and replacing one form of a model with another. */
#include "models.h"

#include <errno.h>
#include <jansson.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "os/calls.h"

#define INDEX MODEL ".index.json"
#define SHARD(i, n) "model-0000" #i "-of-0000" #n ".safetensors"

/* What the folder holds, by the number of shards. */
static const char *const forms[] = {
    [1] = MODEL,
    [2] = SHARD(1, 2) " " SHARD(2, 2) " " INDEX,
    [3] = SHARD(1, 3) " " SHARD(2, 3) " " SHARD(3, 3) " " INDEX,
};

static struct os_calls real;

static ckpt_status save_shards(int value, int shards)
{
    uint64_t limit = MODEL_TENSORS * MODEL_TENSOR_BYTES / shards;
    return save_model(MODEL, value, (ckpt_options){.max_shard_size = limit});
}

static void shards_fill_in_order_and_aliases_stay_out_of_the_index(void **state)
{
    (void)state;
    static float values[4][100];
    const char *names[] = {"z", "y", "large", "last", "tied"};
    const uint64_t counts[] = {10, 15, 100, 1, 10};
    ckpt_dict *dict = ckpt_dict_new();
    for (size_t i = 0; i < 5; i++)
        assert_ok(ckpt_dict_add(dict, names[i], CKPT_F32, 1, &counts[i], values[i % 4], &err));
    ckpt_options options = {.size = sizeof options, .max_shard_size = 100};
    options.flags = CKPT_DEDUPE;
    assert_ok(ckpt_dict_save(dict, ".", &options, &err));
    assert_string_equal(listing("."), forms[3]);

    /* Of tied tensors, the name that sorts first is stored, in its own place in the order. */
    json_t *index = json_load_file(INDEX, 0, NULL);
    json_t *wanted = json_pack("{ssssssss}", "y", SHARD(1, 3), "large", SHARD(2, 3), "last",
                               SHARD(3, 3), "tied", SHARD(3, 3));
    json_t *totals = json_object_get(index, "metadata");
    assert_true(json_equal(json_object_get(index, "weight_map"), wanted));
    assert_int_equal(json_integer_value(json_object_get(totals, "total_parameters")), 126);
    assert_int_equal(json_integer_value(json_object_get(totals, "total_size")), 504);
    json_decref(wanted);
    json_decref(index);

    ckpt_reader *reader;
    assert_ok(ckpt_reader_open(SHARD(3, 3), NULL, &reader, &err));
    assert_non_null(ckpt_dict_find(ckpt_reader_contents(reader), "z"));
    ckpt_reader_free(reader);
    assert_ok(ckpt_reader_open(MODEL, NULL, &reader, &err));
    assert_ok(ckpt_reader_read(reader, dict, &err));
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
}

static void only_the_models_own_files_are_removed(void **state)
{
    (void)state;
    const char *others[] = {"model-extra-00001-of-00002.safetensors", "model-1-of-2.safetensors",
                            SHARD(1, 2) ".bak", "other.safetensors.index.json"};
    for (size_t i = 0; i < 4; i++)
        put_text(others[i], "keep");
    assert_ok(save_shards(1, 2));
    assert_ok(save_model("model", 2, (ckpt_options){0}));
    assert_int_equal(model_value(MODEL), 1);
    assert_ok(save_shards(3, 1));
    for (size_t i = 0; i < 4; i++)
        assert_true(exists(others[i]));
}

static void shards_need_the_usual_suffix(void **state)
{
    (void)state;
    assert_fails(save_model("weights.bin", 1, (ckpt_options){.max_shard_size = 100}), CKPT_INVALID,
                 ".safetensors");
    assert_string_equal(listing("."), "");
}

static void the_mode_passes_from_form_to_form(void **state)
{
    (void)state;
    assert_ok(save_shards(1, 1));
    chmod(MODEL, 0640);
    assert_ok(save_shards(2, 2));
    assert_int_equal(mode_of(SHARD(2, 2)), 0640);
    assert_ok(save_shards(3, 1));
    assert_int_equal(mode_of(MODEL), 0640);
}

/* One fault, at the call that brings `countdown` to zero: the end of the process, or an error. */
static int countdown;
static bool fatal;
static bool has_links;

enum { KILLED = 77 };

static bool fault(void)
{
    if (--countdown != 0)
        return false;
    if (fatal)
        _exit(KILLED);
    errno = EIO;
    return true;
}

static int faulty_rename(const char *from, const char *to, unsigned flags)
{
    return fault() ? -1 : real.rename(from, to, flags);
}

static int faulty_link(const char *from, const char *to)
{
    errno = EPERM;
    return fault() || !has_links ? -1 : real.link(from, to);
}

static int faulty_unlink(const char *path)
{
    return fault() ? -1 : real.unlink(path);
}

static int faulty_sync(int fd)
{
    (void)fd;
    return fault() ? -1 : 0;
}

/* Saves the value 2 over the value 1, and checks the outcome. False if the fault never came. */
static bool save_with_fault(int at, int old_shards, int shards)
{
    countdown = at;
    if (fatal) {
        int status;
        pid_t child = fork();
        if (child == 0)
            _exit(save_shards(2, shards));
        countdown = 0;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_in_range(model_value("."), status == 0 ? 2 : 1, 2);
        return WEXITSTATUS(status) == KILLED;
    }
    ckpt_status status = save_shards(2, shards);
    bool published = status == CKPT_OK || status == CKPT_NOT_DURABLE;
    bool came = countdown <= 0;
    countdown = 0;
    assert_int_equal(model_value("."), published ? 2 : 1);
    if (!published || !came)
        assert_string_equal(listing("."), forms[published ? shards : old_shards]);
    return came;
}

static void replace_with_every_fault(int old_shards, int shards)
{
    bool came = true;
    for (int at = 1; came; at++) {
        /* This also has to tidy up after the fault before. */
        assert_ok(save_shards(1, 2));
        assert_ok(save_shards(1, old_shards));
        assert_string_equal(listing("."), forms[old_shards]);
        came = save_with_fault(at, old_shards, shards);
        if (!fatal)
            continue;
        assert_ok(save_shards(3, shards));
        assert_string_equal(listing("."), forms[shards]);
    }
}

static void replace_every_form(void)
{
    os_calls.rename = faulty_rename;
    os_calls.link = faulty_link;
    os_calls.unlink = faulty_unlink;
    os_calls.fsync = faulty_sync;
    countdown = 0;
    has_links = true;
    for (int old_shards = 1; old_shards <= 3; old_shards++)
        for (int shards = 1; shards <= 2; shards++)
            replace_with_every_fault(old_shards, shards);
    has_links = false;
    replace_with_every_fault(2, 2);
}

static void a_kill_at_any_point_leaves_the_old_model_or_the_new(void **state)
{
    (void)state;
    fatal = true;
    replace_every_form();
}

static void after_an_error_at_any_point_the_status_says_which_model_is_there(void **state)
{
    (void)state;
    fatal = false;
    replace_every_form();
}

static void running_out_of_memory_at_any_point_leaves_a_whole_model(void **state)
{
    (void)state;
    fatal = false;
    mem_should_fail = fault;
    countdown = 0;
    replace_with_every_fault(2, 2);
}

static void processes_that_save_at_once_leave_one_whole_model(void **state)
{
    (void)state;
    for (int i = 0; i < 8; i++) {
        if (fork() != 0)
            continue;
        for (int round = 0; round < 10; round++)
            if (save_shards(i, 1 + (i + round) % 3) != CKPT_OK)
                _exit(1);
        _exit(save_shards(i, 2));
    }
    for (int status; wait(&status) > 0;)
        assert_int_equal(status, 0);
    assert_in_range(model_value("."), 0, 7);
    assert_string_equal(listing("."), forms[2]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(shards_fill_in_order_and_aliases_stay_out_of_the_index),
        TEST(only_the_models_own_files_are_removed),
        TEST(shards_need_the_usual_suffix),
        TEST(the_mode_passes_from_form_to_form),
        TEST(a_kill_at_any_point_leaves_the_old_model_or_the_new),
        TEST(after_an_error_at_any_point_the_status_says_which_model_is_there),
        TEST(running_out_of_memory_at_any_point_leaves_a_whole_model),
        TEST(processes_that_save_at_once_leave_one_whole_model),
    };
    real = os_calls;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
