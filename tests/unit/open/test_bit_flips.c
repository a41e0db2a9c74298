/* Every bit of a small model and of a small checkpoint, flipped in turn on the disk. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "reading.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"

#define ATTACHED "{\"width\": 3}"
#define STEP 12
#define LOSS 0.3125

/* Most of a small file is the padding of its header. That is sampled, unless the variable
 * FLIP_EVERY_BIT is set, as ./dev test faults does. */
#define PADDING_STRIDE 256

static const ckpt_options alone = {.size = sizeof alone, .threads = 1};
static ckpt_dict *model;

static ckpt_dict *make_model(void)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_owned(dict, TENSOR("h.0", CKPT_F32, 2, 3), 1);
    add_owned(dict, TENSOR("h.1", CKPT_I64, 1), 2);
    unsigned char *few = add_owned(dict, TENSOR("h.2", CKPT_BF16, 200), 3);
    for (size_t i = 0; i < 400; i++)
        few[i] &= i % 2 ? 0 : 3; /* so that both ways of deflating are used */
    assert_ok(ckpt_dict_add(dict, "tied", CKPT_BF16, 1, DIMS(200), few, &err));
    assert_ok(ckpt_dict_set_metadata(dict, "note", "text", &err));
    assert_ok(ckpt_dict_set_origin(dict, "torch", &err));
    return dict;
}

static void assert_is_model(const ckpt_dict *dict)
{
    assert_true(same_tensors(model, dict));
    for (uint64_t i = 0; i < ckpt_dict_count(model); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(model, i);
        assert_true(shape_equal(tensor, ckpt_dict_find(dict, tensor->name)));
    }
    assert_string_equal(ckpt_dict_metadata(dict, "note"), "text");
    assert_null(ckpt_dict_metadata_key(dict, 1));
    assert_string_equal(dict_tree(dict), dict_tree(model));
}

/* Each of these two reads "out" as a user would. Unless it fails, all must be as it was saved. */
static ckpt_status load_model(void)
{
    ckpt_reader *reader;
    ckpt_dict *loaded = NULL;
    TRY(ckpt_reader_open("out", &alone, &reader, &err));
    assert_true(ckpt_reader_has_checksums(reader));
    ckpt_status status = ckpt_reader_load(reader, &loaded, &err);
    if (status == CKPT_OK)
        assert_is_model(loaded);
    ckpt_dict_free(loaded);
    ckpt_reader_free(reader);
    return status;
}

static void assert_is_described(const ckpt_checkpoint_info *info)
{
    assert_true(info->step == STEP && !info->pinned && info->layout == CKPT_LAYOUT_LIBCKPT);
    assert_true(info->metric_count == 1 && info->metric_values[0] == LOSS);
    assert_string_equal(info->metric_names[0], "loss");
    assert_true(info->item_count == 1 && info->item_roles[0] == CKPT_ITEM_WEIGHTS);
    assert_true(info->file_count == 1 && info->file_roles[0] == CKPT_ITEM_WEIGHTS);
}

static ckpt_status resume_run(void)
{
    ckpt_run *run;
    ckpt_checkpoint *found;
    ckpt_dict *loaded = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    assert_ok(ckpt_state_add(state, "model", loaded, CKPT_ITEM_ALLOCATE, &err));
    assert_ok(ckpt_run_open("out", &(ckpt_run_options){sizeof(ckpt_run_options), .io = &alone},
                            &run, &err));
    ckpt_status status = ckpt_run_resume(run, CKPT_LATEST, state, &found, &err);
    if (status == CKPT_OK) {
        assert_non_null(found);
        assert_is_described(ckpt_checkpoint_describe(found));
        assert_is_model(loaded);
        status = ckpt_checkpoint_verify_file(found, "config.json", &err);
    }
    if (status == CKPT_OK) {
        char *text = get_file("out/checkpoint-12/config.json", NULL);
        assert_string_equal(text, ATTACHED);
        free(text);
    }
    ckpt_checkpoint_free(found);
    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(loaded);
    return status;
}

struct counts {
    size_t flips;
    size_t refused;  /* by the reading, and by ckpt_verify too */
    size_t reported; /* by ckpt_verify alone: the reading does not use that bit */
    size_t harmless; /* by neither, and all that was read is right */
};

static void judge(ckpt_status (*reading)(void), const char *path, struct counts *counts)
{
    bool refused = reading() != CKPT_OK;
    bool reported = ckpt_verify("out", &alone, NULL, NULL, &err) != CKPT_OK;
    assert_true(reported || !refused);
    /* Only an index has bits that a reading can do without. */
    assert_true(refused || text_ends_with(path, ".index.json"));
    counts->flips++;
    counts->refused += refused;
    counts->reported += reported && !refused;
    counts->harmless += !reported;
}

static void flip_file(const char *path, ckpt_status (*reading)(void), struct counts *counts)
{
    static const char padding[] = "                  ";
    size_t size, stride = getenv("FLIP_EVERY_BIT") ? 1 : PADDING_STRIDE;
    char *bytes = get_file(path, &size);
    int fd = open(path, O_WRONLY);
    for (size_t at = 0; at < size; at++) {
        if (at % stride && at && strncmp(bytes + at - 1, padding, strlen(padding)) == 0)
            continue;
        for (int bit = 0; bit < 8; bit++) {
            assert_int_equal(pwrite(fd, &(char){(char)(bytes[at] ^ 1 << bit)}, 1, (off_t)at), 1);
            judge(reading, path, counts);
        }
        assert_int_equal(pwrite(fd, bytes + at, 1, (off_t)at), 1);
    }
    close(fd);
    free(bytes);
}

/* Flips each file of `folder`, which must hold exactly `names`. */
static struct counts flip_all(const char *folder, const char *names, ckpt_status (*reading)(void))
{
    assert_string_equal(listing(folder), names);
    assert_ok(reading());
    struct counts counts = {0};
    for (const char *name = names; *name; name += strspn(name, " ")) {
        struct path path;
        int length = (int)strcspn(name, " ");
        assert_ok(path_format(&path, &err, "%s/%.*s", folder, length, name));
        flip_file(path.text, reading, &counts);
        name += length;
    }
    assert_ok(reading());
    assert_ok(ckpt_verify("out", &alone, NULL, NULL, &err));
    printf("# %zu flips: %zu refused, %zu found by verifying alone, %zu harmless\n", counts.flips,
           counts.refused, counts.reported, counts.harmless);
    ckpt_dict_free(model);
    return counts;
}

static void save_model(uint32_t flags, uint64_t shard_size)
{
    model = make_model();
    assert_int_equal(mkdir("out", 0777), 0);
    assert_ok(ckpt_dict_save(
        model, "out", OPTIONS(.flags = flags | CKPT_DEDUPE, .max_shard_size = shard_size), &err));
}

static void every_flip_of_a_file_is_refused(void **state)
{
    (void)state;
    save_model(0, 0);
    struct counts counts = flip_all("out", "model.safetensors", load_model);
    assert_int_equal(counts.refused, counts.flips);
}

static void every_flip_of_a_compressed_file_is_refused(void **state)
{
    (void)state;
    save_model(CKPT_COMPRESS, 0);
    assert_in_range(size_of("out/model.ckptz"), 4096, 4096 + 400);
    struct counts counts = flip_all("out", "model.ckptz", load_model);
    assert_int_equal(counts.refused, counts.flips);
}

#define SHARDS                                                                                     \
    "model-00001-of-00002.safetensors model-00002-of-00002.safetensors "                           \
    "model.safetensors.index.json"

/* The index has no checksum of its own, since other tools edit it. */
static void no_flip_of_shards_or_their_index_changes_what_is_loaded(void **state)
{
    (void)state;
    save_model(0, 400);
    struct counts counts = flip_all("out", SHARDS, load_model);
    assert_in_range(counts.harmless, 1, 8 * size_of("out/model.safetensors.index.json") / 2);
}

static void every_flip_of_a_checkpoint_is_found(void **state)
{
    (void)state;
    model = make_model();
    ckpt_run *run;
    ckpt_run_options options = {sizeof options,
                                .io = OPTIONS(.flags = CKPT_DEDUPE, .max_shard_size = 400)};
    ckpt_state *saved = ckpt_state_new();
    assert_ok(ckpt_state_add(saved, "model", model, 0, &err));
    assert_ok(ckpt_state_attach_bytes(saved, "config.json", ATTACHED, strlen(ATTACHED), 0, &err));
    assert_ok(ckpt_state_set_metric(saved, "loss", LOSS, &err));
    assert_ok(ckpt_run_open("out", &options, &run, &err));
    assert_ok(ckpt_run_save(run, STEP, saved, 0, &err));
    ckpt_run_free(run);
    ckpt_state_free(saved);
    struct counts counts =
        flip_all("out/checkpoint-12", "ckpt.json config.json " SHARDS, resume_run);
    assert_int_equal(counts.harmless, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_flip_of_a_file_is_refused),
        TEST(every_flip_of_a_compressed_file_is_refused),
        TEST(no_flip_of_shards_or_their_index_changes_what_is_loaded),
        TEST(every_flip_of_a_checkpoint_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
