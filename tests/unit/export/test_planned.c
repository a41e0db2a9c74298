/* The views and joins of export plans, against a naive evaluation of the same expressions. */
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/text.h"
#include "group_support.h"
#include "os/calls.h"
#include "tensor/dtype.h"

#define MODEL "run/checkpoint-1/model.safetensors"

enum { MOST_RANK = 4, MOST_TENSORS = 200, SOURCES = 2 };

/* An expression, and its value. */
struct naive {
    char *json;
    uint32_t rank;
    uint64_t shape[MOST_RANK];
    char *bytes;
};

/* The item has the matrices "a" and "b". */
static ckpt_dtype dtype;
static size_t unit;
static struct naive sources[SOURCES];
static const char *const source_names[] = {"a", "b"};

/* What the plan calls "0", "1" and so on. */
static struct naive wanted[MOST_TENSORS];
static size_t wanted_count;

static uint64_t elements_of(const struct naive *naive)
{
    uint64_t elements = 1;
    for (uint32_t d = 0; d < naive->rank; d++)
        elements *= naive->shape[d];
    return elements;
}

static void allocate(struct naive *naive)
{
    naive->bytes = malloc(elements_of(naive) * unit + 1);
    assert_non_null(naive->bytes);
}

static void forget(struct naive *naive)
{
    mem_free(naive->json);
    free(naive->bytes);
    *naive = (struct naive){0};
}

static void forget_all(void)
{
    for (size_t i = 0; i < SOURCES; i++)
        forget(&sources[i]);
    while (wanted_count)
        forget(&wanted[--wanted_count]);
}

static void make_sources(ckpt_dtype of, uint64_t rows, uint64_t columns)
{
    forget_all();
    dtype = of;
    unit = dtype_unit(of);
    for (size_t i = 0; i < SOURCES; i++) {
        sources[i] = (struct naive){.rank = 2, .shape = {rows, columns}};
        allocate(&sources[i]);
        fill_random(sources[i].bytes, rows * columns * unit, i + 1);
    }
}

static struct naive source(size_t index)
{
    struct naive copy = sources[index];
    copy.json = mem_format("\"%s\"", source_names[index]);
    allocate(&copy);
    memcpy(copy.bytes, sources[index].bytes, elements_of(&copy) * unit);
    return copy;
}

static void add_numbers(struct text *text, const char *key, const uint64_t *numbers, uint32_t count)
{
    text_format(text, ", \"%s\": [", key);
    for (uint32_t i = 0; i < count; i++)
        text_format(text, "%s%" PRIu64, i ? ", " : "", numbers[i]);
    text_add(text, "]");
}

/* These two use up their arguments. */
static struct naive view(struct naive of, uint64_t offset, uint32_t rank, const uint64_t *shape,
                         const uint64_t *strides)
{
    struct naive made = {.rank = rank};
    memcpy(made.shape, shape, rank * sizeof *shape);
    allocate(&made);
    for (uint64_t i = 0, count = elements_of(&made); i < count; i++) {
        uint64_t at = offset, rest = i;
        for (uint32_t d = rank; d-- > 0; rest /= shape[d])
            at += rest % shape[d] * strides[d];
        memcpy(made.bytes + i * unit, of.bytes + at * unit, unit);
    }
    struct text text = {0};
    text_format(&text, "{\"view\": %s, \"offset\": %" PRIu64, of.json, offset);
    add_numbers(&text, "shape", shape, rank);
    add_numbers(&text, "strides", strides, rank);
    text_add(&text, "}");
    assert_ok(text_finish(&text, &made.json, &err));
    forget(&of);
    return made;
}

static struct naive join(struct naive *parts, size_t count, uint32_t dim)
{
    struct naive made = parts[0];
    for (size_t i = 1; i < count; i++)
        made.shape[dim] += parts[i].shape[dim];
    allocate(&made);
    uint64_t rows = 1, at = 0;
    for (uint32_t d = 0; d < dim; d++)
        rows *= made.shape[d];
    for (uint64_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < count; i++) {
            size_t length = elements_of(&parts[i]) / rows * unit;
            memcpy(made.bytes + at, parts[i].bytes + row * length, length);
            at += length;
        }
    }
    struct text text = {0};
    for (size_t i = 0; i < count; i++) {
        text_format(&text, "%s%s", i ? ", " : "{\"join\": [", parts[i].json);
        forget(&parts[i]);
    }
    text_format(&text, "], \"dim\": %" PRIu32 "}", dim);
    assert_ok(text_finish(&text, &made.json, &err));
    return made;
}

#define LIST(...) ((uint64_t[]){__VA_ARGS__})
#define MATRIX(of, offset, rows, columns, down, across)                                            \
    view(of, offset, 2, LIST(rows, columns), LIST(down, across))
#define JOIN(dim, first, second) join((struct naive[]){first, second}, 2, dim)

static void want(struct naive naive)
{
    assert_true(wanted_count < MOST_TENSORS);
    wanted[wanted_count++] = naive;
}

static uint64_t seed;

static uint64_t below(uint64_t limit)
{
    return next_random(&seed) % limit;
}

static struct naive random_tensor(int depth, uint64_t longest);

/* Its strides are mostly those of a permuted slice, and otherwise any that fit. */
static struct naive random_view(int depth, uint32_t rank, const uint64_t *shape, uint64_t longest)
{
    struct naive of = random_tensor(depth - 1, longest);
    if (!elements_of(&of)) {
        forget(&of);
        of = source(0);
    }
    uint32_t order[MOST_RANK] = {0};
    bool shuffled = below(2);
    for (uint32_t d = 0; d < rank; d++) {
        uint32_t other = shuffled ? (uint32_t)below(d + 1) : d;
        order[d] = order[other];
        order[other] = rank - 1 - d;
    }
    uint64_t strides[MOST_RANK] = {0}, room = elements_of(&of) - 1, step = 1;
    for (uint32_t i = 0; i < rank; i++) {
        uint64_t length = max_u64(shape[order[i]], 1), most = room / max_u64(length - 1, 1);
        step += below(4) ? 0 : below(2 * step);
        step = step <= most && below(8) ? step : below(most + 1);
        strides[order[i]] = step;
        room -= step * (length - 1);
        step = max_u64(step * length, 1);
    }
    return view(of, below(room + 1), rank, shape, strides);
}

static struct naive random_of_shape(int depth, uint32_t rank, const uint64_t *shape,
                                    uint64_t longest)
{
    if (depth == 1 || !rank || below(2))
        return random_view(depth, rank, shape, longest);
    struct naive parts[3];
    uint32_t dim = (uint32_t)below(rank);
    size_t count = 1 + below(COUNT_OF(parts));
    uint64_t cut[MOST_RANK], rest = shape[dim];
    memcpy(cut, shape, rank * sizeof *shape);
    for (size_t i = 0; i < count; rest -= cut[dim], i++) {
        cut[dim] = i + 1 == count ? rest : below(rest + 1);
        parts[i] = random_of_shape(depth - 1, rank, cut, longest);
    }
    return join(parts, count, dim);
}

/* It has at most `longest` elements, unless it is a source. */
static struct naive random_tensor(int depth, uint64_t longest)
{
    if (depth == 0 || !below(4))
        return source(below(SOURCES));
    uint64_t shape[MOST_RANK] = {0}, rest = longest;
    uint32_t rank = (uint32_t)below(MOST_RANK + 1), last = (uint32_t)below(MOST_RANK);
    for (uint32_t i = 1; i <= rank; i++) {
        uint64_t most = i == rank ? rest : min_u64(rest, (uint64_t)2 << below(10));
        shape[(last + i) % rank] = most - below(most / 2 + 1);
        rest /= shape[(last + i) % rank];
    }
    return random_of_shape(depth, rank, shape, longest);
}

static char *plan_text(void)
{
    struct text text = {0};
    text_add(&text, "{\"version\": 1, \"weights\": {\"model.safetensors\": {\"tensors\": {");
    for (size_t i = 0; i < wanted_count; i++)
        text_format(&text, "%s\"%zu\": %s", i ? ", " : "", i, wanted[i].json);
    text_add(&text, "}}}}");
    char *plan;
    assert_ok(text_finish(&text, &plan, &err));
    return plan;
}

/* Each of several ranks has some columns of the sources. */
static ckpt_state *state_of(const struct rank *rank, const char *plan)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (size_t i = 0; i < SOURCES; i++) {
        const uint64_t *whole = sources[i].shape;
        uint64_t start[] = {0, whole[1] * rank->index / rank->count};
        uint64_t shape[] = {whole[0], whole[1] * (rank->index + 1) / rank->count - start[1]};
        ckpt_tensor tensor = {.size = sizeof tensor,
                              .name = source_names[i],
                              .dtype = dtype,
                              .rank = 2,
                              .shape = shape,
                              .strides = (int64_t[]){(int64_t)(whole[1] * unit), (int64_t)unit},
                              .data = sources[i].bytes + start[1] * unit,
                              .whole_shape = rank->count > 1 ? whole : NULL,
                              .start = rank->count > 1 ? start : NULL};
        assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    }
    ckpt_state *state = ckpt_state_new();
    assert_ok(ckpt_state_add(state, "model", dict, 0, &err));
    if (rank->index == 0)
        assert_ok(ckpt_state_attach_bytes(state, "model.export.json", plan, strlen(plan), 0, &err));
    ckpt_dict_free(dict);
    return state;
}

static ckpt_status save_share(struct rank *rank)
{
    return ckpt_run_save(rank->run, 1, rank->context, CKPT_SAVE_OVERWRITE, &rank->err);
}

static void save(uint32_t count, ckpt_options io)
{
    char *plan = plan_text();
    struct ranks *ranks = ranks_new(count);
    io.size = sizeof io;
    io.flags |= CKPT_NO_SYNC;
    ranks_open(ranks, "run", &(ckpt_run_options){.io = &io});
    for (uint32_t i = 0; i < count; i++)
        ranks->at[i].context = state_of(&ranks->at[i], plan);
    assert_ok(ranks_run(ranks, save_share));
    for (uint32_t i = 0; i < count; i++)
        ckpt_state_free(ranks->at[i].context);
    ranks_free(ranks);
    mem_free(plan);
}

static ckpt_status export(void)
{
    ckpt_run *run = open_run_with("run", NULL, (ckpt_options){.flags = CKPT_NO_SYNC, .threads = 4});
    ckpt_status status = ckpt_run_export(run, 1, "out", NULL, &err);
    ckpt_run_free(run);
    return status;
}

static void assert_exported(void)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_string_equal(listing("out"), ".ckpt-export.json model.safetensors");
    assert_ok(ckpt_reader_open("out", NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    assert_int_equal(ckpt_dict_count(dict), wanted_count);
    for (size_t i = 0; i < wanted_count; i++) {
        const ckpt_tensor *got = ckpt_dict_at(dict, i);
        const struct naive *naive = &wanted[strtol(got->name, NULL, 10)];
        ckpt_tensor shaped = {.rank = naive->rank, .shape = naive->shape};
        if (got->dtype != dtype || !shape_equal(got, &shaped) ||
            (got->bytes && memcmp(got->data, naive->bytes, got->bytes) != 0))
            fail_msg("%s is wrong", naive->json);
    }
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
}

static void check_every_form(void)
{
    const struct {
        uint32_t ranks;
        ckpt_options io;
    } forms[] = {{1, {0}}, {1, {.flags = CKPT_COMPRESS, .max_shard_size = 1}}, {3, {0}}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        save(forms[i].ranks, forms[i].io);
        assert_ok(export());
        assert_exported();
    }
}

static void random_expressions_of_each_width_are_right(void **state)
{
    (void)state;
    const ckpt_dtype dtypes[] = {CKPT_U8, CKPT_BF16, CKPT_F32, CKPT_C64};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        seed = i + 1;
        make_sources(dtypes[i], 61, 47);
        while (wanted_count < MOST_TENSORS)
            want(random_tensor(5, 3000));
        check_every_form();
    }
    forget_all();
}

/* These cross the writer's chunks and a view's windows, and some go by way of a file. */
static void large_random_expressions_are_right(void **state)
{
    (void)state;
    seed = 5;
    make_sources(CKPT_I64, 701, 997);
    while (wanted_count < 24)
        want(random_tensor(3, 600000));
    check_every_form();
    forget_all();
}

static _Atomic uint64_t reads, bytes_read;
static ssize_t (*real_pread)(int fd, void *buffer, size_t length, off_t offset);

static ssize_t count_read(int fd, void *buffer, size_t length, off_t offset)
{
    reads++;
    bytes_read += length;
    return real_pread(fd, buffer, length, offset);
}

enum { ROWS = 2050, COLUMNS = 1534, BYTES = ROWS * COLUMNS * 8 };

/* Exports what is wanted, by reading no more than `passes` times the bytes of one source. */
static void check_cost(uint64_t passes)
{
    save(1, (ckpt_options){0});
    real_pread = os_calls.pread;
    os_calls.pread = count_read;
    reads = bytes_read = 0;
    assert_ok(export());
    os_calls.pread = real_pread;
    assert_in_range(bytes_read, 1, passes * BYTES + BYTES / 50);
    assert_in_range(reads, 1, passes * BYTES / (64 << 10));
    assert_exported();
    while (wanted_count)
        forget(&wanted[--wanted_count]);
}

static void splits_and_joins_read_each_byte_once(void **state)
{
    (void)state;
    make_sources(CKPT_I64, ROWS, COLUMNS);
    for (uint64_t row = 0; row < ROWS; row += ROWS / 10)
        want(MATRIX(source(0), row * COLUMNS, ROWS / 10, COLUMNS, COLUMNS, 1));
    check_cost(1);
    const uint64_t all = (uint64_t)ROWS * COLUMNS;
    want(JOIN(1, MATRIX(source(0), 0, all, 1, 1, 1), MATRIX(source(1), 0, all, 1, 1, 1)));
    check_cost(2);
    forget_all();
}

static void transposes_and_interleavings_take_a_few_passes(void **state)
{
    (void)state;
    make_sources(CKPT_I64, ROWS, COLUMNS);
    want(MATRIX(source(0), 0, COLUMNS, ROWS, 1, COLUMNS));
    check_cost(3);
    want(MATRIX(source(0), 0, ROWS, COLUMNS / 2, COLUMNS, 2));
    want(MATRIX(source(0), 1, ROWS, COLUMNS / 2, COLUMNS, 2));
    check_cost(3);
    forget_all();
}

static void damage_is_found_however_a_source_is_read(void **state)
{
    (void)state;
    for (int way = 0; way < 6; way++) {
        make_sources(CKPT_F32, 600, 500);
        want(way == 0   ? source(1)
             : way == 1 ? MATRIX(source(1), 0, 500, 600, 1, 500)
             : way == 2 ? JOIN(1, source(0), source(1))
                        : MATRIX(source(1), 150000, 300, 500, 500, 1));
        if (way == 4)
            want(MATRIX(source(1), 0, 300, 500, 500, 1));
        /* As many bytes as the source has, but not each of them. */
        if (way == 5)
            want(MATRIX(source(1), 150000, 300, 500, 500, 1));
        save(1, (ckpt_options){0});
        assert_ok(export());
        flip_bit(MODEL, -1);
        assert_fails(export(), CKPT_DAMAGED, "tensor \"b\" fails its checksum");
        assert_exported();
    }
    forget_all();
}

/* The item is one F6 tensor "a", whose four elements take three bytes. */
static void save_packed(const char *tensors)
{
    char *plan = mem_format(
        "{\"version\": 1, \"weights\": {\"policy/m.safetensors\": {\"tensors\": {%s}}}}", tensors);
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    ckpt_run *run = open_run("run", NULL);
    char bytes[] = "abc";
    assert_ok(ckpt_dict_add(dict, "a", CKPT_F6_E2M3, 1, LIST(4), bytes, &err));
    assert_ok(ckpt_state_add(state, "model", dict, 0, &err));
    assert_ok(ckpt_state_attach_bytes(state, "model.export.json", plan, strlen(plan), 0, &err));
    assert_ok(ckpt_run_save(run, 1, state, CKPT_SAVE_OVERWRITE, &err));
    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(dict);
    mem_free(plan);
}

static void elements_of_part_of_a_byte_can_only_be_renamed(void **state)
{
    (void)state;
    save_packed("\"x\": \"a\", \"y\": \"a\"");
    assert_ok(export());
    size_t length;
    char *bytes = get_file("out/policy/m.safetensors", &length);
    assert_string_equal(bytes + length - 6, "abcabc");
    free(bytes);
    save_packed("\"x\": {\"join\": [\"a\", \"a\"], \"dim\": 0}");
    assert_fails(export(), CKPT_MISMATCH, "\"x\": the elements of F6_E2M3 are not whole bytes");
}

static int clones;

static int count_clone(int to, int from)
{
    (void)to, (void)from;
    clones++;
    errno = EOPNOTSUPP;
    return -1;
}

static void only_a_plan_that_changes_no_tensor_allows_a_reflink(void **state)
{
    (void)state;
    os_calls.reflink = count_clone;
    save_packed("\"x\": \"a\"");
    assert_ok(export());
    assert_int_equal(clones, 0);
    save_packed("\"a\": \"a\"");
    assert_ok(export());
    assert_int_equal(clones, 1);
    assert_string_equal(listing("out/policy"), "m.safetensors");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(random_expressions_of_each_width_are_right),
        TEST(large_random_expressions_are_right),
        TEST(splits_and_joins_read_each_byte_once),
        TEST(transposes_and_interleavings_take_a_few_passes),
        TEST(damage_is_found_however_a_source_is_read),
        TEST(elements_of_part_of_a_byte_can_only_be_renamed),
        TEST(only_a_plan_that_changes_no_tensor_allows_a_reflink),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
