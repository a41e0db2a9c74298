/* ckpt_verify, and reading through a checkpoint handle. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "os/folder.h"
#include "run_support.h"

static char findings[1024];
static uint64_t bytes_found;

static void record_finding(void *context, const ckpt_finding *finding)
{
    (void)context;
    size_t used = strlen(findings);
    assert_int_equal(finding->message != NULL, finding->status != CKPT_OK);
    bool unverified = finding->status == CKPT_OK && !finding->checksummed;
    snprintf(findings + used, sizeof(findings) - used, "%s %s;", path_name(finding->path),
             unverified ? "unverified" : ckpt_status_name(finding->status));
    bytes_found += finding->bytes;
}

static ckpt_status verify(const char *path, const ckpt_options *options)
{
    findings[0] = '\0';
    bytes_found = 0;
    return ckpt_verify(path, options, record_finding, NULL, &err);
}

/* Steps 1 to 3, with the attached file "notes". */
static void make_run(void)
{
    struct trainer trainer;
    ckpt_run *run = open_run("run", NULL);
    trainer_start(&trainer, 0);
    assert_ok(ckpt_state_attach_bytes(trainer.state, "notes", "hello", 5, 0, &err));
    for (int64_t step = 1; step <= 3; step++)
        assert_ok(ckpt_run_save(run, step, trainer.state, 0, &err));
    trainer_stop(&trainer);
    ckpt_run_free(run);
}

static void save_model(const char *path, uint32_t flags)
{
    int64_t value = 7;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_options options = {.size = sizeof(options), .flags = flags};
    assert_ok(ckpt_dict_add(dict, "x", CKPT_I64, 0, NULL, &value, &err));
    assert_ok(ckpt_dict_save(dict, path, &options, &err));
    ckpt_dict_free(dict);
}

static void a_file_is_good_damaged_or_unverified(void **state)
{
    (void)state;
    save_model("a.safetensors", 0);
    assert_ok(verify("a.safetensors", NULL));
    assert_string_equal(findings, "a.safetensors ok;");
    assert_int_equal(bytes_found, size_of("a.safetensors"));
    flip_bit("a.safetensors", -1);
    ckpt_options lax = {.size = sizeof(lax), .flags = CKPT_NO_VERIFY};
    assert_fails(verify("a.safetensors", &lax), CKPT_DAMAGED, "\"x\"");
    assert_string_equal(findings, "a.safetensors damaged;");
    assert_int_equal(mkdir("model", 0777), 0);
    save_model("model", CKPT_NO_CHECKSUM);
    assert_ok(verify("model/", NULL));
    assert_string_equal(findings, "model unverified;");
    assert_fails(verify("nothing", NULL), CKPT_NOT_FOUND, "nothing");
}

static void a_run_is_verified_past_damage_and_the_first_failure_returned(void **state)
{
    (void)state;
    make_run();
    assert_ok(ckpt_verify("run", NULL, NULL, NULL, NULL));
    flip_bit("run/checkpoint-1/notes", 0);
    flip_bit("run/checkpoint-2/optimizer.safetensors", -1);
    assert_fails(verify("run", NULL), CKPT_DAMAGED, "checkpoint-1/notes");
    assert_string_equal(findings, "checkpoint-1 damaged;checkpoint-2 damaged;checkpoint-3 ok;");
    assert_fails(verify("run/checkpoint-2", NULL), CKPT_DAMAGED, "optimizer.safetensors");
    assert_ok(verify("run/checkpoint-3", NULL));
}

static void a_checkpoint_without_its_manifest_is_not_a_good_model(void **state)
{
    (void)state;
    make_run();
    assert_int_equal(unlink("run/checkpoint-1/ckpt.json"), 0);
    assert_fails(verify("run/checkpoint-1", NULL), CKPT_DAMAGED, "no ckpt.json");
    put_text("run/checkpoint-1/trainer_state.json", "{}");
    assert_ok(verify("run/checkpoint-1", NULL));
}

static void prune_step_2(void *context, const ckpt_finding *finding)
{
    record_finding(context, finding);
    assert_ok(os_remove_recursively("run/checkpoint-2", &err));
}

static void a_checkpoint_pruned_meanwhile_is_not_a_finding(void **state)
{
    (void)state;
    make_run();
    findings[0] = '\0';
    assert_ok(ckpt_verify("run", NULL, prune_step_2, NULL, &err));
    assert_string_equal(findings, "checkpoint-1 ok;checkpoint-3 ok;");
}

static int32_t cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done <= total;
}

static void cancelling_is_not_a_finding(void **state)
{
    (void)state;
    make_run();
    ckpt_options options = {.size = sizeof(options), .progress = cancel};
    assert_int_equal(verify("run", &options), CKPT_CANCELLED);
    assert_null(strstr(findings, "cancelled"));
}

static void a_handle_describes_and_checks_its_checkpoint(void **state)
{
    (void)state;
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_reader *reader = NULL;
    make_run();
    assert_fails(ckpt_checkpoint_open("run", NULL, &checkpoint, &err), CKPT_NOT_FOUND, "ckpt.json");
    assert_int_equal(symlink("run/checkpoint-2", "latest"), 0);
    assert_ok(ckpt_checkpoint_open("latest/", NULL, &checkpoint, &err));
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    assert_true(info->step == 2 && info->item_count == 2 && info->file_count == 1);
    assert_string_equal(info->item_names[1], "optimizer");
    assert_int_equal(info->item_roles[1], CKPT_ITEM_TRAINING);
    assert_string_equal(info->file_names[0], "notes");
    assert_int_equal(info->bytes, size_of("latest/model.safetensors") +
                                      size_of("latest/optimizer.safetensors") + 5);
    assert_fails(ckpt_checkpoint_open_item(checkpoint, "ema", &reader, &err), CKPT_NOT_FOUND,
                 "(found: model, optimizer)");
    assert_ok(ckpt_checkpoint_verify_file(checkpoint, "notes", &err));
    assert_fails(ckpt_checkpoint_verify_file(checkpoint, "no", &err), CKPT_NOT_FOUND, "\"no\"");
    flip_bit("latest/notes", 0);
    assert_fails(ckpt_checkpoint_verify_file(checkpoint, "notes", &err), CKPT_DAMAGED, "notes");
    ckpt_checkpoint_free(checkpoint);
}

static void whole_items_of_a_damaged_checkpoint_can_be_read(void **state)
{
    (void)state;
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_reader *reader = NULL;
    make_run();
    assert_int_equal(unlink("run/checkpoint-1/optimizer.safetensors"), 0);
    assert_ok(ckpt_checkpoint_open("run/checkpoint-1", NULL, &checkpoint, &err));
    assert_int_equal(ckpt_checkpoint_describe(checkpoint)->condition, CKPT_DAMAGED);
    assert_int_equal(ckpt_checkpoint_open_item(checkpoint, "optimizer", &reader, &err),
                     CKPT_DAMAGED);
    assert_ok(ckpt_checkpoint_open_item(checkpoint, "model", &reader, &err));
    ckpt_reader_free(reader);
    ckpt_checkpoint_free(checkpoint);
}

static void a_stale_handle_is_not_found_rather_than_damaged(void **state)
{
    (void)state;
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_reader *reader = NULL;
    make_run();
    ckpt_run *run = open_run("run", NULL);
    assert_ok(ckpt_run_find(run, 3, &checkpoint, &err));
    assert_ok(try_save(run, 3, NO_LOSS, CKPT_SAVE_OVERWRITE));
    ckpt_run_free(run);
    assert_fails(ckpt_checkpoint_open_item(checkpoint, "model", &reader, &err), CKPT_NOT_FOUND,
                 "saved anew");
    assert_ok(os_remove_recursively("run", &err));
    assert_fails(ckpt_checkpoint_verify_file(checkpoint, "notes", &err), CKPT_NOT_FOUND, "deleted");
    ckpt_checkpoint_free(checkpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_file_is_good_damaged_or_unverified),
        TEST(a_run_is_verified_past_damage_and_the_first_failure_returned),
        TEST(a_checkpoint_without_its_manifest_is_not_a_good_model),
        TEST(a_checkpoint_pruned_meanwhile_is_not_a_finding),
        TEST(cancelling_is_not_a_finding),
        TEST(a_handle_describes_and_checks_its_checkpoint),
        TEST(whole_items_of_a_damaged_checkpoint_can_be_read),
        TEST(a_stale_handle_is_not_found_rather_than_damaged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
