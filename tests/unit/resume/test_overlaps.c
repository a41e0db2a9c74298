/* Targets that share memory must agree or fail: in a resume, a read and a restore alike. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "run_support.h"

enum { SIDE = 4, CELLS = SIDE * SIDE };

/* A view of a flat array of floats, in elements. */
struct view {
    const char *name;
    int64_t first;
    uint64_t count;
    int64_t stride;
};

static const struct view all = {"all", 0, CELLS, 1}, twin = {"twin", 0, CELLS, 1},
                         head = {"head", 0, 10, 1}, tail = {"tail", 9, 7, 1},
                         even = {"even", 0, CELLS / 2, 2}, odd = {"odd", 1, CELLS / 2, 2},
                         column = {"column", 2, SIDE, SIDE}, back = {"back", CELLS - 1, 7, -1};

static float first[CELLS], second[CELLS], live[CELLS];
static const float zeros[CELLS];

static void add_view(ckpt_dict *dict, struct view view, float *memory)
{
    ckpt_tensor tensor = {sizeof tensor,
                          .name = view.name,
                          .dtype = CKPT_F32,
                          .rank = 1,
                          .shape = &view.count,
                          .strides = &(int64_t){view.stride * 4},
                          .data = memory + view.first};
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
}

/* The item "model" holds `a`, and `b` too unless that has the item `apart`. */
static ckpt_state *state_of(struct view a, float *of_a, struct view b, float *of_b, bool apart)
{
    ckpt_state *state = ckpt_state_new();
    ckpt_dict *model = ckpt_dict_new(), *best = ckpt_dict_new();
    add_view(model, a, of_a);
    add_view(apart ? best : model, b, of_b);
    assert_ok(ckpt_state_add(state, "model", model, 0, &err));
    assert_ok(ckpt_state_add(state, "best", best, 0, &err));
    ckpt_dict_free(model);
    ckpt_dict_free(best);
    return state;
}

enum way { RESUME_APART, RESUME, READ, RESTORE, WAYS };

/* Saves `a` from `first` and `b` from `second`, and loads both into `live`. */
static ckpt_status round_trip(struct view a, struct view b, enum way way)
{
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = state_of(a, first, b, second, way == RESUME_APART);
    assert_ok(ckpt_run_save(run, 1, state, CKPT_SAVE_OVERWRITE, &err));
    ckpt_state_free(state);

    memset(live, 0, sizeof live);
    state = state_of(a, live, b, live, way == RESUME_APART);
    ckpt_dict *targets = ckpt_dict_new();
    add_view(targets, a, live);
    add_view(targets, b, live);
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open_item("run/checkpoint-1", "model", NULL, &reader, &err));
    ckpt_status status = way == READ      ? ckpt_reader_read(reader, targets, &err)
                         : way == RESTORE ? ckpt_reader_restore(reader, targets, NULL, NULL, &err)
                                          : ckpt_run_resume(run, CKPT_LATEST, state, NULL, &err);
    assert_string_equal(take_warnings(), "");
    ckpt_reader_free(reader);
    ckpt_dict_free(targets);
    ckpt_state_free(state);
    ckpt_run_free(run);
    return status;
}

/* The two arrays are equal, but for the cell `differing` unless that is negative. */
static void set_values(int differing)
{
    for (int i = 0; i < CELLS; i++) {
        first[i] = (float)i + 1;
        second[i] = i == differing ? -1 : first[i];
    }
}

static void the_same_view_fails_before_anything_is_touched(void **state)
{
    (void)state;
    set_values(5);
    for (enum way way = 0; way < WAYS; way++) {
        assert_fails(round_trip(all, twin, way), CKPT_MISMATCH, "the same memory");
        assert_memory_equal(live, zeros, sizeof live);
    }
    assert_fails(round_trip(all, twin, RESUME_APART), CKPT_MISMATCH,
                 "\"all\" of \"model\" and \"twin\" of \"best\"");
}

static bool covers(struct view view, int cell)
{
    for (int64_t i = 0; i < (int64_t)view.count; i++)
        if (view.first + i * view.stride == cell)
            return true;
    return false;
}

static void views_fail_exactly_if_they_disagree_about_a_cell(void **state)
{
    (void)state;
    const struct view pairs[][2] = {{all, tail}, {head, tail},  {even, odd},  {even, column},
                                    {all, twin}, {odd, column}, {head, back}, {back, all}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        struct view a = pairs[i][0], b = pairs[i][1];
        for (int trial = 0; trial < 4 * WAYS; trial++) {
            int cell = (int[]){-1, 9, 10, 15}[trial / WAYS];
            set_values(cell);
            ckpt_status status = round_trip(a, b, trial % WAYS);
            if (covers(a, cell) && covers(b, cell)) {
                assert_fails(status, CKPT_MISMATCH, a.name);
                assert_contains(err.message, b.name);
                continue;
            }
            assert_ok(status);
            for (int at = 0; at < CELLS; at++)
                assert_true(live[at] == (covers(b, at)   ? second[at]
                                         : covers(a, at) ? first[at]
                                                         : 0));
        }
    }
}

static void values_are_compared_as_a_restore_casts_and_resizes_them(void **state)
{
    (void)state;
    double stored[] = {1, 2, 3, 4, 2};
    ckpt_restore_rules rules = {sizeof rules, .resize = (const char *[]){"grid", NULL}};
    ckpt_dict *source = ckpt_dict_new(), *targets = ckpt_dict_new();
    assert_ok(ckpt_dict_add(source, "grid", CKPT_F64, 2, (uint64_t[]){2, 2}, stored, &err));
    assert_ok(ckpt_dict_add(source, "cell", CKPT_F64, 0, NULL, &stored[4], &err));
    assert_ok(ckpt_dict_add(targets, "grid", CKPT_F32, 2, (uint64_t[]){SIDE, SIDE}, live, &err));
    assert_ok(ckpt_dict_add(targets, "cell", CKPT_F32, 0, NULL, &live[SIDE], &err));
    for (int value = 2; value <= 3; value++) {
        stored[4] = value;
        ckpt_reader *reader;
        assert_ok(ckpt_dict_save(source, "a.safetensors", NULL, &err));
        assert_ok(ckpt_reader_open("a.safetensors", NULL, &reader, &err));
        assert_int_equal(ckpt_reader_restore(reader, targets, &rules, NULL, &err),
                         value == 3 ? CKPT_OK : CKPT_MISMATCH);
        ckpt_reader_free(reader);
    }
    ckpt_dict_free(source);
    ckpt_dict_free(targets);
}

static _Atomic int allocations_left;

static bool fail_once(void)
{
    return allocations_left-- == 0;
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    set_values(-1);
    assert_ok(round_trip(all, tail, RESUME_APART));
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *targets = state_of(all, live, tail, live, true);
    for (int nth = 0; allocations_left <= 0; nth++) {
        memset(live, 0, sizeof live);
        allocations_left = nth;
        mem_should_fail = fail_once;
        ckpt_status status = ckpt_run_resume(run, 1, targets, NULL, &err);
        mem_should_fail = NULL;
        if (status == CKPT_OK)
            assert_memory_equal(live, first, sizeof live);
        else
            assert_int_equal(status, CKPT_NO_MEMORY);
    }
    ckpt_state_free(targets);
    ckpt_run_free(run);
}

/* A look at every pair would not end. The buffer is large enough for threads and direct reads. */
static void a_flat_buffer_loads_with_100000_interleaved_views(void **state)
{
    (void)state;
    enum { VIEWS = 100000, ROWS = 24, COUNT = VIEWS * ROWS };
    float *flat = malloc(COUNT * sizeof *flat);
    ckpt_dict *dict = ckpt_dict_new();
    add_view(dict, (struct view){"flat", 0, COUNT, 1}, flat);
    for (int i = 0; i < VIEWS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        add_view(dict, (struct view){name, i, ROWS, VIEWS}, flat);
    }
    for (int i = 0; i < COUNT; i++)
        flat[i] = (float)i;
    ckpt_options options = {sizeof options, .threads = 4, .io_mode = CKPT_IO_DIRECT};
    ckpt_reader *reader;
    assert_ok(ckpt_dict_save(dict, "a.safetensors", NULL, &err));
    assert_ok(ckpt_reader_open("a.safetensors", &options, &reader, &err));
    memset(flat, 0, COUNT * sizeof *flat);
    assert_ok(ckpt_reader_read(reader, dict, &err));
    for (int i = 0; i < COUNT; i++)
        assert_true(flat[i] == (float)i);
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
    free(flat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_same_view_fails_before_anything_is_touched),
        TEST(views_fail_exactly_if_they_disagree_about_a_cell),
        TEST(values_are_compared_as_a_restore_casts_and_resizes_them),
        TEST(any_allocation_may_fail),
        TEST(a_flat_buffer_loads_with_100000_interleaved_views),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
