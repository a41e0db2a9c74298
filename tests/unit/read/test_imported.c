/* Readers on the samples that torch, NumPy and Paddle wrote: whole, damaged, and in folders. */
#include <errno.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "restoring.h"

static const struct sample_file {
    const char *name, *expected;
    bool checksummed;
} samples[] = {
    {"zip.pt", "torch_model", true},
    {"deflated.pt", "torch_model", true},
    {"no_crc.pt", "torch_model", false},
    {"old.pt", "torch_model", false},
    {"stored.npz", "numpy", true},
    {"deflated.npz", "numpy", true},
    {"one.npy", "one", false},
    {"protocol_2.pkl", "numpy", false},
    {"protocol_5.pkl", "numpy", false},
    {"protocol_2.pdparams", "paddle", false},
    {"protocol_3.pdparams", "paddle", false},
    {"protocol_4.pdparams", "paddle", false},
};

static const char *sample_path(const char *name)
{
    static char path[4096];
    (void)snprintf(path, sizeof path, SAMPLE_FOLDER "/%s%s", name,
                   strchr(name, '.') ? "" : ".safetensors");
    return path;
}

static void copy_sample(const char *name, const char *to)
{
    size_t length;
    char *bytes = get_file(sample_path(name), &length);
    put_file(to, bytes, length);
    free(bytes);
}

static ckpt_dict *load_expected(const char *name)
{
    ckpt_dict *dict;
    ckpt_reader *reader = open_reader(sample_path(name), NULL);
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    ckpt_reader_free(reader);
    return dict;
}

static void each_sample_has_the_values_that_its_framework_reads(void **state)
{
    (void)state;
    for (const struct sample_file *sample = samples; sample < samples + COUNT_OF(samples);
         sample++) {
        ckpt_dict *expected = load_expected(sample->expected), *zeros = zeros_like(expected), *map;
        copy_sample(sample->name, "file");
        assert_holds("file", NULL, expected);
        assert_holds("file", OPTIONS(.io_mode = CKPT_IO_DIRECT), expected);
        ckpt_reader *reader = open_reader("file", NULL);
        assert_int_equal(ckpt_reader_has_checksums(reader), sample->checksummed);
        assert_ok(ckpt_reader_restore(reader, zeros, NULL, NULL, &err));
        assert_ok(ckpt_reader_map(reader, &map, &err));
        assert_ok(ckpt_reader_convert(reader, STORED, NULL, NULL, NULL, &err));
        ckpt_reader_free(reader);
        assert_true(same_tensors(expected, zeros) && same_tensors(expected, map));
        assert_holds(STORED, NULL, expected);
        assert_ok(ckpt_verify("file", NULL, NULL, NULL, &err));
        ckpt_dict_free(map);
        ckpt_dict_free(zeros);
        ckpt_dict_free(expected);
    }
}

/* With CKPT_OK, it has given exactly what is `expected`. */
static ckpt_status load_and_compare(const char *bytes, size_t length, const ckpt_dict *expected)
{
    ckpt_reader *reader;
    ckpt_dict *dict = NULL;
    ckpt_status status = ckpt_reader_open_memory(bytes, length, NULL, NULL, &reader, &err);
    if (status == CKPT_OK)
        status = ckpt_reader_load(reader, &dict, &err);
    assert_true(status != CKPT_OK || same_tensors(expected, dict));
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
    return status;
}

static void a_file_that_is_cut_off_anywhere_is_damaged(void **state)
{
    (void)state;
    for (const struct sample_file *sample = samples; sample < samples + COUNT_OF(samples);
         sample++) {
        size_t size;
        char *bytes = get_file(sample_path(sample->name), &size);
        for (size_t length = 0; length < size; length++)
            assert_int_equal(load_and_compare(bytes, length, NULL), CKPT_DAMAGED);
        free(bytes);
    }
}

static void a_flipped_bit_in_an_archive_never_gives_a_wrong_value(void **state)
{
    (void)state;
    for (const struct sample_file *sample = samples; sample < samples + COUNT_OF(samples);
         sample++) {
        size_t size, noticed = 0;
        unsigned char *bytes = (unsigned char *)get_file(sample_path(sample->name), &size);
        ckpt_dict *expected = load_expected(sample->expected);
        for (size_t at = 0; sample->checksummed && at < size; at++) {
            bytes[at] ^= 1U << at % 8;
            ckpt_status status = load_and_compare((char *)bytes, size, expected);
            assert_true(status == CKPT_OK || status == CKPT_DAMAGED || status == CKPT_WRONG_FORMAT);
            noticed += status != CKPT_OK;
            bytes[at] ^= 1U << at % 8;
        }
        assert_true(!sample->checksummed || noticed > size / 4);
        ckpt_dict_free(expected);
        free(bytes);
    }
}

static unsigned countdown;

static bool nth_allocation_fails(void)
{
    return --countdown == 0;
}

static ssize_t nth_read_fails(int fd, void *buffer, size_t length, off_t offset)
{
    if (--countdown)
        return meter()->pread(fd, buffer, length, offset);
    errno = EIO;
    return -1;
}

static void fail_each_in_turn(const char *path, const ckpt_dict *expected, ckpt_status failure)
{
    bool failed = true;
    for (unsigned nth = 1; failed; nth++) {
        ckpt_reader *reader;
        ckpt_dict *dict = NULL;
        countdown = nth;
        mem_should_fail = failure == CKPT_NO_MEMORY ? nth_allocation_fails : NULL;
        os_calls.pread = failure == CKPT_IO ? nth_read_fails : meter()->pread;
        ckpt_status status = ckpt_reader_open(path, OPTIONS(.threads = 1), &reader, &err);
        if (status == CKPT_OK)
            status = ckpt_reader_load(reader, &dict, &err);
        mem_should_fail = NULL;
        os_calls.pread = meter()->pread;
        failed = countdown == 0 || countdown > nth;
        assert_true(status == CKPT_OK ? same_tensors(expected, dict) : failed && status == failure);
        ckpt_dict_free(dict);
        ckpt_reader_free(reader);
    }
}

static void a_failed_allocation_or_read_is_reported_as_that(void **state)
{
    (void)state;
    reset_meter();
    for (const struct sample_file *sample = samples; sample < samples + COUNT_OF(samples);
         sample++) {
        ckpt_dict *expected = load_expected(sample->expected);
        fail_each_in_turn(sample_path(sample->name), expected, CKPT_NO_MEMORY);
        fail_each_in_turn(sample_path(sample->name), expected, CKPT_IO);
        ckpt_dict_free(expected);
    }
}

static void an_item_picks_an_entry_and_what_is_left_out_is_named(void **state)
{
    (void)state;
    ckpt_reader *reader;
    const ckpt_options *logged = OPTIONS(.log = record_warning);
    copy_sample("zip.pt", "last.ckpt");
    last()->warnings[0] = '\0';
    assert_ok(ckpt_reader_open_item("last.ckpt", "ema", logged, &reader, &err));
    assert_int_equal(ckpt_dict_count(ckpt_reader_contents(reader)), 1);
    assert_string_equal(last()->warnings, "");
    ckpt_reader_free(reader);
    assert_ok(ckpt_reader_open_item("last.ckpt", ".", logged, &reader, &err));
    assert_non_null(ckpt_dict_find(ckpt_reader_contents(reader), "model.part"));
    assert_non_null(strstr(last()->warnings, "args (argparse.Namespace), epoch"));
    ckpt_reader_free(reader);
    assert_fails(ckpt_reader_open_item("last.ckpt", "emma", NULL, &reader, &err), CKPT_MISMATCH,
                 "no entry \"emma\" (found: model, ema, args, epoch)");
    assert_fails(ckpt_reader_open_item("last.ckpt", "epoch", NULL, &reader, &err),
                 CKPT_WRONG_FORMAT, "holds no tensors");
    assert_fails(ckpt_reader_open_item("last.ckpt", "args", NULL, &reader, &err), CKPT_WRONG_FORMAT,
                 "a whole argparse.Namespace");
}

/* Flips a bit of the first `length` bytes of a tensor, where the file has them. */
static void damage(const char *path, const char *expected, const char *tensor, size_t length)
{
    size_t size;
    char *bytes = get_file(path, &size);
    ckpt_dict *dict = load_expected(expected);
    char *found = memmem(bytes, size, ckpt_dict_find(dict, tensor)->data, length);
    assert_non_null(found);
    flip_bit(path, found - bytes);
    ckpt_dict_free(dict);
    free(bytes);
}

static void verifying_checks_the_entries_that_a_load_does_not_read(void **state)
{
    (void)state;
    ckpt_dict *expected = load_expected("torch_model");
    copy_sample("zip.pt", "m.pt");
    damage("m.pt", "torch_ema", "w", 16);
    assert_holds("m.pt", NULL, expected);
    assert_fails(ckpt_verify("m.pt", NULL, NULL, NULL, &err), CKPT_DAMAGED, "fails its checksum");
    ckpt_dict_free(expected);
}

static void a_slice_of_a_view_checks_its_storage_unless_told_not_to(void **state)
{
    (void)state;
    float row[3];
    ckpt_tensor target = TENSOR("part", CKPT_F32, 1, 3);
    target.data = row;
    ckpt_dict *expected = load_expected("torch_model");
    copy_sample("zip.pt", "m.pt");
    damage("m.pt", "torch_model", "head", 16); /* which shares the storage, but no element */
    ckpt_reader *reader = open_reader("m.pt", NULL);
    assert_fails(ckpt_reader_read_slice(reader, &target, DIMS(2, 0), NULL, &err), CKPT_DAMAGED,
                 "m.pt: tensor \"part\": its member zip/data/");
    ckpt_reader_free(reader);
    reader = open_reader("m.pt", OPTIONS(.flags = CKPT_NO_VERIFY));
    assert_ok(ckpt_reader_read_slice(reader, &target, DIMS(2, 0), NULL, &err));
    assert_memory_equal(row, (float *)ckpt_dict_find(expected, "part")->data + 6, sizeof row);
    ckpt_reader_free(reader);
    ckpt_dict_free(expected);
}

static void a_folder_stands_for_its_one_model(void **state)
{
    (void)state;
    ckpt_reader *reader;
    ckpt_dict *torch = load_expected("torch_model"), *numpy = load_expected("numpy");
    assert_int_equal(mkdir("m", 0777), 0);
    copy_sample("old.pt", "m/optimizer.pt");
    assert_fails(ckpt_reader_open("m", NULL, &reader, &err), CKPT_WRONG_FORMAT,
                 "only optimizer.pt");
    copy_sample("stored.npz", "m/net.npz");
    assert_holds("m", NULL, numpy);
    copy_sample("zip.pt", "m/other.pth");
    assert_fails(ckpt_reader_open("m", NULL, &reader, &err), CKPT_INVALID, "net.npz, other.pth");
    copy_sample("deflated.npz", "m/model.npz");
    assert_holds("m", NULL, numpy);
    copy_sample("zip.pt", "m/pytorch_model.bin");
    assert_holds("m", NULL, torch);
    copy_sample("numpy", "m/any.safetensors");
    assert_holds("m", NULL, numpy);
    ckpt_dict_free(numpy);
    ckpt_dict_free(torch);
}

static void a_fallback_passes_over_an_entry_that_is_no_copy_of_the_model(void **state)
{
    (void)state;
    ckpt_dict *weights = load_expected("torch_model"), *average = load_expected("torch_ema");
    ckpt_dict *model = zeros_like(average), *ema = zeros_like(average);
    ckpt_state *items = ckpt_state_new();
    ckpt_run *run;
    assert_ok(ckpt_state_add(items, "model", model, 0, &err));
    assert_ok(ckpt_state_add(items, "ema", ema, 0, &err));
    ckpt_run_options logged = {sizeof logged, .io = OPTIONS(.log = record_warning)};
    last()->warnings[0] = '\0';
    assert_ok(ckpt_run_open("run", &logged, &run, &err));
    ckpt_fallback fallback = {sizeof fallback, .path = sample_path("zip.pt"),
                              .rules = RULES(.only = LIST("w"))};
    assert_ok(ckpt_run_fall_back(run, items, &fallback, NULL, NULL, &err));
    assert_memory_equal(ckpt_dict_at(model, 0)->data, ckpt_dict_find(weights, "w")->data, 48);
    assert_true(same_tensors(model, ema));
    assert_non_null(strstr(last()->warnings, "so \"ema\" takes the model's weights"));
    ckpt_run_free(run);
    ckpt_state_free(items);
    ckpt_dict_free(ema);
    ckpt_dict_free(model);
    ckpt_dict_free(average);
    ckpt_dict_free(weights);
}

static void put_trainer_checkpoint(const char *weights)
{
    assert_int_equal(mkdir("run", 0777) | mkdir("run/checkpoint-5", 0777), 0);
    put_text("run/checkpoint-5/trainer_state.json", "{\"global_step\": 5}");
    put_text("run/checkpoint-5/config.json", "{}");
    copy_sample("zip.pt", weights);
    copy_sample("zip.pt", "run/checkpoint-5/optimizer.pt");
}

static void trainers_pickled_weights_open_and_are_cast_or_else_copied(void **state)
{
    (void)state;
    put_trainer_checkpoint("run/checkpoint-5/pytorch_model.bin");
    ckpt_checkpoint *checkpoint;
    ckpt_reader *reader;
    assert_ok(ckpt_checkpoint_open("run/checkpoint-5", NULL, &checkpoint, &err));
    assert_ok(ckpt_checkpoint_open_item(checkpoint, NULL, &reader, &err));
    assert_int_equal(ckpt_dict_count(ckpt_reader_contents(reader)), 9);
    ckpt_reader_free(reader);
    assert_ok(ckpt_checkpoint_export(checkpoint, "copy", NULL, &err));
    assert_true(exists("copy/pytorch_model.bin") && !exists("copy/model.safetensors"));
    ckpt_export_options half = {sizeof half, .dtype = CKPT_F16};
    assert_ok(ckpt_checkpoint_export(checkpoint, "half", &half, &err));
    assert_true(exists("half/config.json") && !exists("half/pytorch_model.bin"));
    reader = open_reader("half/model.safetensors", NULL);
    assert_int_equal(ckpt_dict_find(ckpt_reader_contents(reader), "t")->dtype, CKPT_F16);
    ckpt_reader_free(reader);

    /* The pickle has entries that the conversion does not take. */
    reader = open_reader("copy", NULL);
    assert_ok(ckpt_reader_convert(reader, "copy", NULL, NULL, NULL, &err));
    assert_true(exists("copy/pytorch_model.bin") && exists("copy/model.safetensors"));
    ckpt_reader_free(reader);

    assert_ok(ckpt_verify("run", NULL, NULL, NULL, &err));
    damage("run/checkpoint-5/optimizer.pt", "torch_ema", "w", 16);
    assert_fails(ckpt_verify("run", NULL, NULL, NULL, &err), CKPT_DAMAGED,
                 "optimizer.pt: its member");
    ckpt_checkpoint_free(checkpoint);
}

static void a_pickle_under_the_name_of_safetensors_is_no_item_of_a_checkpoint(void **state)
{
    (void)state;
    put_trainer_checkpoint("run/checkpoint-5/model.safetensors");
    assert_fails(ckpt_verify("run", NULL, NULL, NULL, &err), CKPT_DAMAGED, "a torch pickle");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_sample_has_the_values_that_its_framework_reads),
        TEST(a_file_that_is_cut_off_anywhere_is_damaged),
        TEST(a_flipped_bit_in_an_archive_never_gives_a_wrong_value),
        TEST(a_failed_allocation_or_read_is_reported_as_that),
        TEST(an_item_picks_an_entry_and_what_is_left_out_is_named),
        TEST(verifying_checks_the_entries_that_a_load_does_not_read),
        TEST(a_slice_of_a_view_checks_its_storage_unless_told_not_to),
        TEST(a_folder_stands_for_its_one_model),
        TEST(a_fallback_passes_over_an_entry_that_is_no_copy_of_the_model),
        TEST(trainers_pickled_weights_open_and_are_cast_or_else_copied),
        TEST(a_pickle_under_the_name_of_safetensors_is_no_item_of_a_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
