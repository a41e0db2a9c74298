/* Conversions that are cut short, and those that only the C API can ask for. */
#include <stdlib.h>

#include "base/alloc.h"
#include "run_support.h"

#define HOW(...) (&(ckpt_export_options){.size = sizeof(ckpt_export_options), __VA_ARGS__})
#define FOLDER_FILES ".ckpt-export.json config.json model.safetensors"

static int allocations_left;

static bool runs_out(void)
{
    return allocations_left-- == 0;
}

/* Makes "run/checkpoint-1" and the model folder "model". */
static void make_sources(void)
{
    ckpt_run *run = open_run("run", NULL);
    save_step(run, 1, NO_LOSS);
    assert_ok(ckpt_run_export(run, 1, "model", NULL, &err));
    put_text("model/config.json", "{\"dtype\": \"float32\"}");
    ckpt_run_free(run);
}

static ckpt_status convert(const char *source, const char *destination)
{
    static const char *const rename[] = {"w", "weight", NULL};
    ckpt_restore_rules rules = {.size = sizeof rules, .rename = rename};
    ckpt_reader *reader;
    ckpt_report *report = NULL;
    ckpt_status status = ckpt_reader_open_item(source, NULL, NULL, &reader, &err);
    if (status == CKPT_OK)
        status = ckpt_reader_convert(reader, destination, &rules, HOW(.dtype = CKPT_BF16), &report,
                                     &err);
    ckpt_report_free(report);
    ckpt_reader_free(reader);
    return status;
}

static void convert_despite_each_failed_allocation(const char *source, const char *destination)
{
    ckpt_status status;
    int nth = 0;
    do {
        allocations_left = nth++;
        mem_should_fail = runs_out;
        status = convert(source, destination);
        mem_should_fail = NULL;
        assert_true(status == CKPT_OK || status == CKPT_NO_MEMORY);
    } while (allocations_left < 0);
    assert_ok(status);
    assert_ok(ckpt_verify(destination, NULL, NULL, NULL, &err));
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    make_sources();
    convert_despite_each_failed_allocation("run/checkpoint-1", "out.safetensors");
    convert_despite_each_failed_allocation("model", "out");
    assert_string_equal(listing("out"), FOLDER_FILES);
}

static void a_reader_of_memory_takes_the_files_of_its_folder(void **state)
{
    (void)state;
    size_t length;
    ckpt_reader *reader;
    make_sources();
    char *bytes = get_file("model/model.safetensors", &length);
    assert_ok(ckpt_reader_open_memory(bytes, length, "model", NULL, &reader, &err));
    assert_fails(ckpt_reader_convert(reader, "out", NULL, HOW(.item = "ema"), NULL, &err),
                 CKPT_INVALID, "item must be NULL");
    assert_ok(ckpt_reader_convert(reader, "out", NULL, NULL, NULL, &err));
    assert_string_equal(listing("out"), FOLDER_FILES);
    ckpt_reader_free(reader);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_allocation_may_fail),
        TEST(a_reader_of_memory_takes_the_files_of_its_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
