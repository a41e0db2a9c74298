/* Blocks in memory and in a rank's file: what is refused, what is kept, and what is written. */
#include <stdio.h>

#include "base/checked.h"
#include "format/safetensors/checksums.h"
#include "read/catalog.h"
#include "reading.h"
#include "save/snapshot.h"
#include "state/state.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "write/writer.h"

static unsigned char memory[256];

static ckpt_tensor block_of(ckpt_tensor tensor, const uint64_t *whole, const uint64_t *start)
{
    tensor.whole_shape = whole;
    tensor.start = start;
    tensor.data = memory;
    return tensor;
}

static ckpt_tensor flagged(ckpt_tensor tensor, uint32_t flags)
{
    tensor.flags = flags;
    return tensor;
}

static void add(ckpt_dict *dict, ckpt_tensor tensor)
{
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
}

static ckpt_status try_adding(ckpt_tensor tensor)
{
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_status status = ckpt_dict_add_tensor(dict, &tensor, &err);
    assert_int_equal(ckpt_dict_count(dict), status == CKPT_OK);
    ckpt_dict_free(dict);
    return status;
}

/* The block that most tests use. */
static ckpt_tensor sample(const char *name)
{
    static const uint64_t shape[] = {2, 3};
    static const uint64_t whole[] = {5, 7};
    static const uint64_t start[] = {3, 1};
    ckpt_tensor tensor = {
        .size = sizeof tensor, .name = name, .dtype = CKPT_F32, .rank = 2, .shape = shape};
    return block_of(tensor, whole, start);
}

static void assert_is_sample(const ckpt_tensor *tensor)
{
    assert_non_null(tensor);
    assert_non_null(tensor->whole_shape);
    assert_memory_equal(tensor->shape, sample("").shape, 16);
    assert_memory_equal(tensor->whole_shape, sample("").whole_shape, 16);
    assert_memory_equal(tensor->start, sample("").start, 16);
    assert_int_equal(tensor->bytes, 24);
}

static void a_block_must_lie_inside_a_whole_that_has_a_size(void **state)
{
    (void)state;
    ckpt_tensor w = TENSOR("w", CKPT_F32, 2, 3);
    assert_ok(try_adding(block_of(w, DIMS(4, 3), DIMS(2, 0))));
    assert_ok(try_adding(block_of(TENSOR("w", CKPT_F32, 0, 3), DIMS(4, 3), DIMS(4, 0))));
    assert_fails(try_adding(block_of(w, DIMS(4, 3), DIMS(3, 0))), CKPT_INVALID,
                 "\"w\": its block [2, 3] is not inside the whole [4, 3]: it starts at 3 in "
                 "dimension 0");
    assert_fails(try_adding(block_of(w, DIMS(4, 2), DIMS(0, 0))), CKPT_INVALID, "dimension 1");
    assert_fails(try_adding(block_of(w, DIMS(4, 3), DIMS(UINT64_MAX, 0))), CKPT_INVALID, "inside");
    assert_fails(try_adding(block_of(w, DIMS(1ULL << 62, 3), DIMS(0, 0))), CKPT_INVALID,
                 "overflows");
    assert_fails(try_adding(block_of(w, DIMS(4, 3), NULL)), CKPT_INVALID, "its start is NULL");
    assert_fails(try_adding(block_of(w, NULL, DIMS(0, 0))), CKPT_INVALID,
                 "only a block has a start");
    assert_fails(try_adding(flagged(block_of(w, NULL, NULL), CKPT_TENSOR_REPLICA)), CKPT_INVALID,
                 "only a block has CKPT_TENSOR_REPLICA");
}

/* The plain definition: elements that share a byte are all in the block, or all outside it. */
static bool keeps_bytes_whole(uint64_t unit, const uint64_t *whole, const uint64_t *start,
                              const uint64_t *shape)
{
    bool before = false;
    for (uint64_t i = 0; i < whole[0] * whole[1]; i++) {
        bool inside = i / whole[1] - start[0] < shape[0] && i % whole[1] - start[1] < shape[1];
        if (i % unit && inside != before)
            return false;
        before = inside;
    }
    return true;
}

static void a_packed_block_never_splits_a_byte(void **state)
{
    (void)state;
    uint64_t seed = 1;
    int taken = 0;
    for (int round = 0; round < 4000; round++) {
        uint64_t whole[2];
        uint64_t start[2];
        uint64_t shape[2];
        for (int i = 0; i < 2; i++) {
            whole[i] = 1 + next_random(&seed) % 8;
            start[i] = next_random(&seed) % whole[i];
            shape[i] = 1 + next_random(&seed) % (whole[i] - start[i]);
        }
        ckpt_tensor w = TENSOR("w", round % 2 ? CKPT_F4 : CKPT_F6_E2M3, shape[0], shape[1]);
        if (try_adding(block_of(w, whole, start)) != CKPT_OK)
            continue;
        assert_true(keeps_bytes_whole(round % 2 ? 2 : 4, whole, start, shape));
        taken++;
    }
    assert_in_range(taken, 100, 2000);
    assert_ok(try_adding(block_of(TENSOR("w", CKPT_F4, 2, 3), DIMS(4, 3), DIMS(2, 0))));
    assert_fails(try_adding(block_of(TENSOR("w", CKPT_F4, 2, 3), DIMS(4, 3), DIMS(1, 0))),
                 CKPT_INVALID, "F4 elements share bytes, and its block [2, 3] would split bytes");
}

static void a_dict_keeps_its_own_copy_of_the_place(void **state)
{
    (void)state;
    uint64_t whole[] = {5, 7};
    uint64_t start[] = {3, 1};
    ckpt_dict *dict = ckpt_dict_new();
    add(dict, block_of(sample("borrowed"), whole, start));
    add(dict, flagged(block_of(sample("owned"), whole, start), CKPT_TENSOR_OWNED));
    whole[0] = start[1] = 99;
    assert_is_sample(ckpt_dict_find(dict, "borrowed"));
    assert_is_sample(ckpt_dict_find(dict, "owned"));
    ckpt_dict_free(dict);
}

static void a_tree_keeps_blocks_but_only_as_tensors(void **state)
{
    (void)state;
    ckpt_tensor block = sample(NULL);
    ckpt_tensor bytes = block_of(TENSOR("", CKPT_U8, 2), DIMS(4), DIMS(2));
    ckpt_tree *tree = ckpt_tree_new();
    ckpt_node node = {.size = sizeof node, .kind = CKPT_NODE_BYTES, .tensor = &bytes};
    assert_fails(ckpt_tree_add(tree, &node, &err), CKPT_INVALID, "does not fit its kind");
    node = (ckpt_node){.size = sizeof node, .kind = CKPT_NODE_TENSOR, .tensor = &block};
    assert_ok(ckpt_tree_add(tree, &node, &err));
    ckpt_dict *dict = NULL;
    assert_ok(ckpt_tree_flatten(tree, &dict, &err));
    ckpt_tree_free(tree);
    assert_is_sample(ckpt_dict_at(dict, 0));
    assert_ok(ckpt_dict_unflatten(dict, &tree, &err));
    ckpt_dict_free(dict);
    assert_is_sample(ckpt_tree_at(tree, 0)->tensor);
    ckpt_tree_free(tree);
}

static void a_snapshot_keeps_places_and_replicas(void **unused)
{
    (void)unused;
    ckpt_run *run = NULL;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    add(dict, sample("w"));
    add(dict, flagged(sample("replica"), CKPT_TENSOR_REPLICA));
    assert_ok(ckpt_state_add(state, "model", dict, 0, &err));
    assert_ok(ckpt_run_open("run", NULL, &run, &err));
    struct snapshot snapshot;
    struct snapshot_buffer buffer = {0};
    assert_ok(snapshot_take(&snapshot, run, 1, state, false, &buffer, &err));
    ckpt_state_free(state);
    ckpt_dict_free(dict);
    const ckpt_tensor *copy = ckpt_dict_find(snapshot.state->items[0].dict, "w");
    assert_is_sample(copy);
    assert_ptr_not_equal(copy->data, memory);
    copy = ckpt_dict_find(snapshot.state->items[0].dict, "replica");
    assert_is_sample(copy);
    assert_true(copy->flags & CKPT_TENSOR_REPLICA);
    ckpt_state_free(snapshot.state);
    snapshot_buffer_clear(&buffer);
    ckpt_run_free(run);
}

static void blocks_are_tied_only_at_one_position(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add(dict, sample("a"));
    add(dict, sample("b"));
    add(dict, block_of(sample("c"), DIMS(5, 7), DIMS(0, 1)));
    add(dict, block_of(sample("d"), DIMS(6, 7), DIMS(3, 1)));
    add(dict, block_of(sample("e"), NULL, NULL));
    /* Empty views of one buffer all have one address, which ties nothing. */
    for (char name[] = "f"; name[0] <= 'i'; name[0]++) {
        ckpt_tensor empty = block_of(TENSOR(name, CKPT_F32, 0, 7), DIMS(5, 7), DIMS(5, 0));
        empty.context = memory;
        add(dict, flagged(empty, name[0] >= 'h' ? CKPT_TENSOR_TIED : 0));
    }
    size_t tied_to[9];
    assert_ok(dict_find_tied(dict, tied_to, &err));
    assert_memory_equal(tied_to, ((size_t[]){0, 0, 2, 3, 4, 5, 6, 7, 7}), sizeof tied_to);
    ckpt_dict_free(dict);
}

static void a_block_is_not_saved_as_an_ordinary_file(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add(dict, sample("w"));
    uint64_t length = 0;
    assert_fails(ckpt_dict_save(dict, "w.safetensors", NULL, &err), CKPT_INVALID,
                 "\"w\" is a block");
    assert_fails(ckpt_dict_serialize(dict, NULL, NULL, 0, &length, &err), CKPT_INVALID,
                 "\"w\" is a block");
    assert_string_equal(listing("."), "");
    ckpt_dict_free(dict);
}

/* Writes `dict` as `rank` would, and opens the one file alone. */
static ckpt_reader *write_rank(const ckpt_dict *dict, uint32_t rank, uint32_t flags,
                               const char *name)
{
    ckpt_options options;
    assert_ok(io_resolve(&options, OPTIONS(.flags = flags, .max_shard_size = 1), &err));
    struct io io = io_start(&options);
    struct file_records written = {0};
    uint64_t bytes = 0;
    assert_ok(writer_measure_rank(dict, rank, &io, &bytes, &err));
    assert_ok(writer_write_rank(dict, rank, ".", "model", &io, &written, &err));
    assert_int_equal(written.count, 1);
    assert_string_equal(written.at[0].name, name);
    file_records_clear(&written);
    ckpt_reader *reader = open_reader(name, NULL);
    assert_int_equal(reader_bytes(reader), bytes);
    return reader;
}

static const char *names_in(const ckpt_dict *dict)
{
    static char names[256];
    names[0] = '\0';
    for (uint64_t i = 0; i < ckpt_dict_count(dict); i++)
        (void)snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? " " : "",
                       ckpt_dict_at(dict, i)->name);
    return names;
}

static void each_rank_writes_its_share_in_one_file(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add(dict, sample("block"));
    add(dict, flagged(sample("replica"), CKPT_TENSOR_REPLICA));
    add(dict, block_of(TENSOR("empty", CKPT_F32, 0, 7), DIMS(5, 7), DIMS(5, 0)));
    add(dict, block_of(TENSOR("void", CKPT_F32, 2, 0), DIMS(5, 0), DIMS(1, 0)));
    add_owned(dict, TENSOR("whole", CKPT_F32, 4), 1);
    assert_ok(ckpt_dict_set_metadata(dict, "note", "kept", &err));
    assert_ok(ckpt_dict_set_origin(dict, "torch", &err));

    ckpt_reader *reader = write_rank(dict, 0, 0, "model.rank-00000.safetensors");
    assert_string_equal(names_in(reader->contents), "block void whole");
    assert_string_equal(names_in(reader->files[0].header.blocks), "block");
    assert_int_equal(ckpt_dict_find(reader->contents, "void")->shape[0], 5);
    assert_string_equal(ckpt_dict_metadata(reader->contents, "note"), "kept");
    assert_non_null(dict_tree(reader->contents));
    ckpt_reader_free(reader);

    reader = write_rank(dict, 12, 0, "model.rank-00012.safetensors");
    assert_string_equal(names_in(reader->contents), "block");
    assert_null(ckpt_dict_metadata_key(reader->contents, 0));
    assert_null(dict_tree(reader->contents));
    ckpt_reader_free(reader);
    char *file = get_file("model.rank-00012.safetensors", NULL);
    assert_non_null(strstr(file + HEADER_PREFIX_BYTES,
                           "\"ckpt.blocks\":\"{\\\"block\\\":{\\\"start\\\":[3,1],"
                           "\\\"whole\\\":[5,7]}}\""));
    free(file);
    ckpt_dict_free(dict);
}

static void a_rank_with_nothing_still_writes_a_file(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add(dict, flagged(sample("w"), CKPT_TENSOR_REPLICA));
    ckpt_reader *reader = write_rank(dict, 1, CKPT_COMPRESS, "model.rank-00001.ckptz");
    assert_int_equal(ckpt_dict_count(reader->contents), 0);
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
}

static void tied_blocks_are_stored_once_and_load_alone_as_plain_tensors(void **state)
{
    (void)state;
    fill_random(memory, sizeof memory, 2);
    ckpt_dict *dict = ckpt_dict_new();
    /* The name that sorts first is not written here, so it cannot be the one with the bytes. */
    add(dict, flagged(sample("a"), CKPT_TENSOR_REPLICA));
    add(dict, sample("b"));
    add(dict, sample("c\""));
    const uint32_t flags[] = {0, CKPT_COMPRESS, CKPT_NO_CHECKSUM};
    const char *names[] = {"model.rank-00000.safetensors", "model.rank-00001.ckptz",
                           "model.rank-00002.safetensors"};
    for (uint32_t i = 0; i < COUNT_OF(flags); i++) {
        ckpt_reader *reader = write_rank(dict, i, flags[i] | CKPT_DEDUPE, names[i]);
        assert_int_equal(reader_bytes(reader), 24);
        assert_is_sample(ckpt_dict_find(reader->files[0].header.blocks, "b"));
        assert_is_sample(ckpt_dict_find(reader->files[0].header.blocks, "c\""));
        ckpt_dict *loaded = NULL;
        assert_ok(ckpt_reader_load(reader, &loaded, &err));
        assert_string_equal(names_in(loaded), "b c\"");
        assert_null(dict_first_block(loaded));
        assert_memory_equal(ckpt_dict_at(loaded, 1)->data, memory, 24);
        ckpt_dict_free(loaded);
        ckpt_reader_free(reader);
    }
    ckpt_dict_free(dict);
}

/* A header of "w", which is U8 [2], and its alias "x". In `blocks`, ' stands for a quote. */
static ckpt_status parse(const char *blocks, bool sealed, struct header *header)
{
    struct text json = {0};
    text_add_bytes(&json, (char[HEADER_PREFIX_BYTES]){(char)0xf8, 0x0f}, HEADER_PREFIX_BYTES);
    checksums_leave_room(&json, 1);
    text_add(&json, ",\"ckpt.aliases\":\"{\\\"x\\\":\\\"w\\\"}\",\"ckpt.blocks\":\"");
    for (const char *at = blocks; *at; at++)
        text_add(&json, *at == '\'' ? "\\\"" : (char[]){*at, '\0'});
    text_add(&json, "\"},\"w\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[0,2]}}");
    text_format(&json, "%*s", (int)(HEADER_ALIGNMENT - json.length), "");
    if (sealed)
        header_seal(&(struct header_draft){json.bytes, HEADER_ALIGNMENT, .checksummed = true},
                    NULL);
    ckpt_status status =
        header_parse(json.bytes, HEADER_ALIGNMENT, HEADER_ALIGNMENT + 2, "f", header, &err);
    text_clear(&json);
    return status;
}

#define PLACE "{'start':[1],'whole':[3]}"

static void a_bad_record_is_damage_if_sealed_and_else_stale(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "is malformed"},
        {"[]", "is malformed"},
        {"{'w':" PLACE ",'x':" PLACE "}?", "is malformed"},
        {"{'gone':" PLACE "}", "\"gone\": the file does not hold it"},
        {"{'w':" PLACE ",'w':" PLACE "}", "already"},
        {"{'w':{'start':[1]}}", "tensor \"w\""},
        {"{'w':{'start':[],'whole':[]}}", "tensor \"w\""},
        {"{'w':{'start':[1,0],'whole':[3,1]}}", "tensor \"w\""},
        {"{'w':{'start':[-1],'whole':[3]}}", "tensor \"w\""},
        {"{'w':{'start':[1],'whole':[3],'step':[2]}}", "tensor \"w\""},
        {"{'w':{'start':[2],'whole':[3]}}", "not inside"},
        {"{'w':{'start':[18446744073709551615],'whole':[3]}}", "not inside"},
        {"{'w':{'start':[0],'whole':[18446744073709551615]}}", "overflows"},
        {"{'w':" PLACE "}", "lies elsewhere"},
        {"{'x':" PLACE "}", "lies elsewhere"},
        {"{'w':" PLACE ",'x':{'start':[0],'whole':[3]}}", "lies elsewhere"},
    };
    struct header header;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(parse(cases[i][0], true, &header), CKPT_DAMAGED, cases[i][1]);
        assert_ok(parse(cases[i][0], false, &header));
        assert_null(header.blocks);
        header_clear(&header);
    }
    assert_ok(parse("{'w':" PLACE ",'x':" PLACE "}", true, &header));
    assert_true(header.checksummed);
    assert_int_equal(ckpt_dict_count(header.blocks), 2);
    header_clear(&header);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_block_must_lie_inside_a_whole_that_has_a_size),
        TEST(a_packed_block_never_splits_a_byte),
        TEST(a_dict_keeps_its_own_copy_of_the_place),
        TEST(a_tree_keeps_blocks_but_only_as_tensors),
        TEST(a_snapshot_keeps_places_and_replicas),
        TEST(blocks_are_tied_only_at_one_position),
        TEST(a_block_is_not_saved_as_an_ordinary_file),
        TEST(each_rank_writes_its_share_in_one_file),
        TEST(a_rank_with_nothing_still_writes_a_file),
        TEST(tied_blocks_are_stored_once_and_load_alone_as_plain_tensors),
        TEST(a_bad_record_is_damage_if_sealed_and_else_stale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
