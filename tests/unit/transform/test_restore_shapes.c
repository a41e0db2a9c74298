/* The rules of a restore that change values on their way: resize, remap and cast. */
#include <math.h>

#include "base/alloc.h"
#include "restoring.h"

static float counting[64];
static float memory[64];

/* Matrices of F32 under each of `names`, which are all the same memory. */
static ckpt_dict *tied(const char *const *names, uint64_t rows, uint64_t columns, float *data)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (; *names; names++)
        assert_ok(ckpt_dict_add(dict, *names, CKPT_F32, 2, DIMS(rows, columns), data, &err));
    return dict;
}

static ckpt_dict *counted(const char *const *names, uint64_t rows, uint64_t columns)
{
    for (int i = 0; i < 64; i++)
        counting[i] = (float)(i + 1);
    return tied(names, rows, columns, counting);
}

/* Restores into `memory`, which starts as -1 everywhere and stays so after a failure. */
static ckpt_status restore(const char *const *names, uint64_t rows, uint64_t columns,
                           const ckpt_restore_rules *rules)
{
    for (int i = 0; i < 64; i++)
        memory[i] = -1;
    ckpt_status status = restore_stored(tied(names, rows, columns, memory), rules);
    for (int i = 0; status != CKPT_OK && i < 64; i++)
        assert_true(memory[i] == -1);
    return status;
}

#define FLOATS(...) ((float[]){__VA_ARGS__})
#define assert_floats(at, ...)                                                                     \
    assert_memory_equal(at, FLOATS(__VA_ARGS__), sizeof FLOATS(__VA_ARGS__))

static void another_shape_is_never_broadcast_or_reshaped(void **state)
{
    (void)state;
    store(counted(LIST("w"), 1, 4));
    assert_fails(restore(LIST("w"), 8, 4, NULL), CKPT_MISMATCH,
                 "\"w\" is [1, 4] in the file and [8, 4] in the model; add it to resize or skip");
    store(counted(LIST("w"), 2, 3));
    assert_fails(restore(LIST("w"), 3, 2, NULL), CKPT_MISMATCH, "[2, 3] in the file and [3, 2]");
    ckpt_dict *flat = ckpt_dict_new();
    add_owned(flat, TENSOR("w", CKPT_F32, 6), 0);
    assert_fails(restore_stored(flat, RULES(.resize = LIST("w"))), CKPT_MISMATCH, "keeps the rank");
}

static void resize_keeps_new_rows_and_shrinks_only_if_allowed(void **state)
{
    (void)state;
    store(counted(LIST("w"), 10, 4));
    assert_ok(restore(LIST("w"), 12, 4, RULES(.resize = LIST("w"))));
    assert_memory_equal(memory, counting, sizeof(float[40]));
    assert_floats(memory + 40, -1, -1, -1, -1, -1, -1, -1, -1);
    assert_names(CKPT_OUTCOME_RESIZED, "w");
    assert_fails(restore(LIST("w"), 9, 4, RULES(.resize = LIST("w"))), CKPT_MISMATCH,
                 "allow shrink");
    assert_ok(restore(LIST("w"), 9, 4, RULES(.resize = LIST("w"), .flags = CKPT_RESTORE_SHRINK)));
    assert_floats(memory + 35, 36, -1);
}

static void remap_checks_every_index_before_a_byte_moves(void **state)
{
    (void)state;
    store(counted(LIST("w"), 3, 1));
    assert_ok(restore(LIST("w"), 4, 1, RULES(.remap = REMAP("w", 2, -1, 0, 2))));
    assert_floats(memory, 3, -1, 1, 3, -1);
    assert_fails(restore(LIST("w"), 2, 1, RULES(.remap = REMAP("w", 0, 3))), CKPT_MISMATCH,
                 "takes row 3 at index 1");
    assert_fails(restore(LIST("w"), 2, 1, RULES(.remap = REMAP("w", 0, -2))), CKPT_MISMATCH,
                 "row -2");
    assert_fails(restore(LIST("w"), 3, 1, RULES(.remap = REMAP("w", 0, 1))), CKPT_MISMATCH,
                 "lists 2 rows");
    assert_fails(restore(LIST("w"), 1, 2, RULES(.remap = REMAP("w", 0))), CKPT_MISMATCH, "resize");
}

static void damage_is_found_even_in_rows_that_are_dropped(void **state)
{
    (void)state;
    store(counted(LIST("w"), 3, 1));
    flip_bit(STORED, -1);
    assert_fails(restore(LIST("w"), 1, 1, RULES(.remap = REMAP("w", 0))), CKPT_DAMAGED, "\"w\"");
    assert_fails(restore_stored(tied(LIST("w"), 1, 1, memory),
                                RULES(.resize = LIST("w"), .flags = CKPT_RESTORE_SHRINK)),
                 CKPT_DAMAGED, "\"w\"");
}

static void a_rule_for_one_tied_name_concerns_the_other(void **state)
{
    (void)state;
    const char *const *both = LIST("lm_head", "wte");
    for (int first = 0; first < 2; first++) {
        store(counted(both + first, 2, 1));
        assert_ok(restore(both, 3, 1, RULES(.resize = LIST("wte"))));
        assert_floats(memory, 1, 2, -1);
        assert_names(CKPT_OUTCOME_RESIZED, "lm_head wte");
        assert_ok(restore(both, 3, 1, RULES(.remap = REMAP("lm_head", 1, -1, 0))));
        assert_floats(memory, 2, -1, 1);
        assert_fails(restore(both, 2, 1, RULES(.skip = LIST("lm_head"))), CKPT_MISMATCH, "nothing");
        assert_warned("\"wte\" is skipped too");
    }
    ckpt_remap *two = REMAP("wte", 0, 1);
    two->next = REMAP("lm_head", 1, 0);
    assert_fails(restore(both, 2, 1, RULES(.remap = two)), CKPT_INVALID, "keep one");
}

static void conflicting_tied_names_stay_an_error_when_cast_or_resized(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "a", CKPT_F64, 2, DIMS(1, 1), (double[]){5}, &err));
    assert_ok(ckpt_dict_add(dict, "b", CKPT_F64, 2, DIMS(1, 1), (double[]){6}, &err));
    store(dict);
    assert_fails(restore(LIST("a", "b"), 1, 1, NULL), CKPT_MISMATCH, "different values");
    assert_fails(restore(LIST("a", "b"), 2, 1, RULES(.resize = LIST("a"))), CKPT_MISMATCH,
                 "different values");
    assert_ok(restore(LIST("a", "b"), 1, 1, RULES(.only = LIST("b"))));
    assert_floats(memory, 6);
    assert_names(CKPT_OUTCOME_LOADED, "a b");
}

static void a_cast_is_reported_and_warns_of_overflow(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "w", CKPT_F64, 2, DIMS(2, 1), (double[]){0.1, 1e300}, &err));
    store(dict);
    assert_ok(restore(LIST("w"), 2, 1, NULL));
    assert_floats(memory, 0.1F, INFINITY);
    assert_names(CKPT_OUTCOME_CAST, "w");
    assert_warned("casting \"w\" to F32 turned 1 finite value into infinity");
    assert_fails(restore(LIST("w"), 2, 1, RULES(.flags = CKPT_RESTORE_NO_CAST)), CKPT_MISMATCH,
                 "allow cast");
}

static void packed_dtypes_change_shape_only_by_whole_bytes(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add_owned(dict, TENSOR("w", CKPT_F4, 2, 3), 1);
    store(dict);
    const ckpt_restore_rules *rules[] = {RULES(.resize = LIST("w")),
                                         RULES(.resize = LIST("w"), .remap = REMAP("w", 1, 0))};
    for (int i = 0; i < 2; i++) {
        dict = ckpt_dict_new();
        add_owned(dict, TENSOR("w", CKPT_F4, 2, 4), 0);
        assert_fails(restore_stored(dict, rules[i]), CKPT_MISMATCH, "bytes");
    }
}

/* A restore of F32 or F64 into F32, with all that the naive model needs. */
struct trial {
    uint64_t from[3], to[3];
    ckpt_dtype dtype;
    int64_t *rows; /* or NULL */
    enum { PLAIN, REVERSED, SERIAL, CONCURRENT, TARGET_KINDS } kind;
    float *got;
    uint64_t risen_to;
};

static ckpt_status device_sink(void *context, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *error)
{
    (void)error;
    struct trial *trial = context;
    if (trial->kind == SERIAL) {
        if (offset < trial->risen_to)
            return CKPT_INVALID;
        trial->risen_to = offset + length;
    }
    memcpy((char *)trial->got + offset, buffer, length);
    return CKPT_OK;
}

static void store_counting(const struct trial *trial)
{
    ckpt_dict *dict = ckpt_dict_new();
    const uint64_t *from = trial->from;
    void *data = add_owned(dict, TENSOR("w", trial->dtype, from[0], from[1], from[2]), 0);
    for (uint64_t i = 0; i < from[0] * from[1] * from[2]; i++) {
        if (trial->dtype == CKPT_F64)
            ((double *)data)[i] = (double)(i + 1);
        else
            ((float *)data)[i] = (float)(i + 1);
    }
    store(dict);
}

static ckpt_dict *make_target(struct trial *trial, uint64_t count)
{
    const uint64_t *to = trial->to;
    ckpt_tensor tensor = TENSOR("w", CKPT_F32, to[0], to[1], to[2]);
    int64_t backwards[] = {(int64_t)(to[1] * to[2]) * -4, (int64_t)to[2] * -4, -4};
    if (trial->kind >= SERIAL) {
        tensor.flags = trial->kind == CONCURRENT ? CKPT_TENSOR_CONCURRENT : 0;
        tensor.sink = device_sink;
        tensor.context = trial;
    } else {
        tensor.data = trial->got + (trial->kind == REVERSED && count ? count - 1 : 0);
        tensor.strides = trial->kind == REVERSED ? backwards : NULL;
    }
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    return dict;
}

static float expected_at(const struct trial *trial, uint64_t index)
{
    uint64_t k = index % trial->to[2];
    uint64_t j = index / trial->to[2] % trial->to[1];
    uint64_t i = index / trial->to[2] / trial->to[1];
    if (trial->rows)
        i = (uint64_t)trial->rows[i];
    if (i >= trial->from[0] || j >= trial->from[1] || k >= trial->from[2])
        return 0;
    return (float)((i * trial->from[1] + j) * trial->from[2] + k + 1);
}

static void run_trial(struct trial trial, bool remapped, uint64_t *seed)
{
    uint64_t count = trial.to[0] * trial.to[1] * trial.to[2];
    trial.got = calloc(count + 1, sizeof *trial.got);
    trial.rows = remapped ? calloc(trial.to[0] + 1, sizeof *trial.rows) : NULL;
    for (uint64_t i = 0; trial.rows && i < trial.to[0]; i++)
        trial.rows[i] = (int64_t)(next_random(seed) % (trial.from[0] + 1)) - 1;
    ckpt_remap remap = {sizeof remap, 0, "w", trial.to[0], trial.rows, NULL};
    store_counting(&trial);
    assert_ok(restore_stored(make_target(&trial, count),
                             RULES(.resize = LIST("w"), .flags = CKPT_RESTORE_SHRINK,
                                   .remap = remapped ? &remap : NULL)));
    for (uint64_t i = 0; i < count; i++)
        if (trial.got[trial.kind == REVERSED ? count - 1 - i : i] != expected_at(&trial, i))
            fail_msg("element %llu of target kind %d", (unsigned long long)i, trial.kind);
    free(trial.rows);
    free(trial.got);
}

static void random_resizes_remaps_and_casts_equal_plain_indexing(void **state)
{
    (void)state;
    uint64_t seed = 9;
    for (unsigned round = 0; round < 800; round++) {
        struct trial trial = {.dtype = round & 1 ? CKPT_F64 : CKPT_F32,
                              .kind = round / 4 % TARGET_KINDS};
        for (int i = 0; i < 3; i++) {
            trial.from[i] = next_random(&seed) % 6;
            trial.to[i] = next_random(&seed) % 2 ? trial.from[i] : next_random(&seed) % 6;
        }
        run_trial(trial, round & 2, &seed);
    }
}

static void rows_that_straddle_chunks_reach_every_kind_of_target(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (unsigned round = 0; round < 2 * TARGET_KINDS; round++)
        run_trial((struct trial){.from = {1100, 3, 337},
                                 .to = {1104, 3, round & 2 ? 337 : 339},
                                 .dtype = CKPT_F64,
                                 .kind = round / 2},
                  round & 1, &seed);
}

static int allocations_left;

static bool runs_out(void)
{
    return allocations_left-- == 0;
}

static void every_allocation_may_fail(void **state)
{
    (void)state;
    store(counted(LIST("old.0.w", "slot", "wte"), 2, 2));
    put_text("rules.json", "{\"skip\": [\"slot\", \"typo\"], \"only\": \"*\", \"resize\": \"*\", "
                           "\"rename\": {\"old.*\": \"h.*\"}, \"remap\": {\"gpt.wte\": [1, 0]}, "
                           "\"base_prefix\": \"gpt\"}");
    ckpt_dict *targets = tied(LIST("gpt.wte", "lm_head"), 2, 3, memory);
    add_owned(targets, TENSOR("gpt.h.0.w", CKPT_BF16, 3, 2), 0);
    ckpt_reader *reader = open_reader(STORED, NULL);
    for (int nth = 0; nth == 0 || allocations_left < 0; nth++) {
        ckpt_restore_rules *rules = NULL;
        ckpt_report *report = NULL;
        allocations_left = nth;
        mem_should_fail = runs_out;
        ckpt_status status = ckpt_restore_rules_load("rules.json", &rules, &err);
        if (status == CKPT_OK)
            status = ckpt_reader_restore(reader, targets, rules, &report, &err);
        mem_should_fail = NULL;
        if (status != CKPT_NO_MEMORY || allocations_left >= 0)
            assert_ok(status);
        assert_true((ckpt_report_table(report) != NULL) == (status == CKPT_OK));
        ckpt_report_free(report);
        ckpt_restore_rules_free(rules);
    }
    assert_floats(memory, 3, 4);
    ckpt_reader_free(reader);
    ckpt_dict_free(targets);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(another_shape_is_never_broadcast_or_reshaped),
        TEST(resize_keeps_new_rows_and_shrinks_only_if_allowed),
        TEST(remap_checks_every_index_before_a_byte_moves),
        TEST(damage_is_found_even_in_rows_that_are_dropped),
        TEST(a_rule_for_one_tied_name_concerns_the_other),
        TEST(conflicting_tied_names_stay_an_error_when_cast_or_resized),
        TEST(a_cast_is_reported_and_warns_of_overflow),
        TEST(packed_dtypes_change_shape_only_by_whole_bytes),
        TEST(random_resizes_remaps_and_casts_equal_plain_indexing),
        TEST(rows_that_straddle_chunks_reach_every_kind_of_target),
        TEST(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
