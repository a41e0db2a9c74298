/* Views of storages in each encoding, against a plain loop over their elements. */
#include <pthread.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "format/imported/arrays.h"
#include "support.h"

struct fixture {
    unsigned char *plain, *stored;
    _Atomic uint64_t bytes_read;
    struct input input;
    struct storage storage;
    struct array_cache cache;
};

static ckpt_status read_counted(void *context, void *buffer, size_t length, uint64_t offset,
                                ckpt_error *error)
{
    (void)error;
    struct fixture *fixture = context;
    fixture->bytes_read += length;
    memcpy(buffer, fixture->stored + offset, length);
    return CKPT_OK;
}

static size_t encode(unsigned char *to, unsigned char *from, size_t size,
                     enum storage_encoding encoding)
{
    size_t length = 0;
    if (encoding == STORAGE_DEFLATED) {
        z_stream z = {.next_in = from, .avail_in = (uInt)size};
        z.next_out = to;
        z.avail_out = (uInt)(2 * size + 64);
        assert_int_equal(deflateInit2(&z, 0, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY), Z_OK);
        assert_int_equal(deflate(&z, Z_FINISH), Z_STREAM_END);
        deflateEnd(&z);
        return z.total_out;
    }
    if (encoding == STORAGE_RAW) {
        memcpy(to, from, size);
        return size;
    }
    for (size_t i = 0; i < size; i++) {
        if (from[i] >= 0x80)
            to[length++] = 0xc0 | from[i] >> 6;
        to[length++] = from[i] >= 0x80 ? from[i] & 0xbf : from[i];
    }
    return length;
}

static struct fixture *make_fixture(size_t size, enum storage_encoding encoding)
{
    struct fixture *fixture = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    fixture->plain = malloc(size);
    fixture->stored = malloc(2 * size + 64);
    fill_random(fixture->plain, size, size);
    size_t stored = encode(fixture->stored, fixture->plain, size, encoding);
    fixture->input = (struct input){.read = read_counted, .context = fixture, .size = stored};
    fixture->storage.input = &fixture->input;
    fixture->storage.stored_size = stored;
    fixture->storage.size = size;
    fixture->storage.encoding = encoding;
    fixture->storage.users = 1;
    return fixture;
}

static void free_fixture(struct fixture *fixture)
{
    array_cache_clear(&fixture->cache);
    free(fixture->plain);
    free(fixture->stored);
    free(fixture);
}

/* `strides` are those that it had before array_measure. */
static unsigned char *expect(const struct fixture *fixture, const struct array *array,
                             const int64_t *strides)
{
    const ckpt_tensor *tensor = &array->tensor;
    size_t unit = dtype_unit(tensor->dtype);
    unsigned char *expected = malloc(tensor->bytes);
    assert_non_null(expected);
    for (uint64_t at = 0; at < tensor->bytes; at += unit) {
        uint64_t from = array->start, index = at / unit;
        for (uint32_t d = tensor->rank; d-- > 0; index /= tensor->shape[d])
            from += index % tensor->shape[d] * (uint64_t)strides[d];
        for (size_t i = 0; i < unit; i++)
            expected[at + i] =
                fixture->plain[from + (array->flags & ARRAY_BIG_ENDIAN ? unit - 1 - i : i)];
    }
    return expected;
}

static void check_range(struct fixture *fixture, const struct array *array,
                        const unsigned char *expected, uint64_t offset, size_t length)
{
    unsigned char *buffer = malloc(length);
    assert_ok(array_read(array, &fixture->cache, buffer, length, offset, &err));
    assert_true(memcmp(buffer, expected + offset, length) == 0);
    free(buffer);
}

static void check_random_view(struct fixture *fixture, uint64_t *seed)
{
    static const ckpt_dtype dtypes[] = {CKPT_U8, CKPT_F16, CKPT_I32, CKPT_F64};
    static const uint64_t reaches[] = {1, 4, 100, 3000, 50000};
    struct array_axes axes;
    struct array array = {.tensor = {.dtype = dtypes[next_random(seed) % 4],
                                     .rank = 1 + next_random(seed) % 4,
                                     .shape = axes.shape,
                                     .strides = axes.strides},
                          .storage = &fixture->storage,
                          .flags = next_random(seed) % 2 ? ARRAY_BIG_ENDIAN : 0};
    uint64_t unit = dtype_unit(array.tensor.dtype), span = unit;
    for (uint32_t d = 0; d < array.tensor.rank; d++) {
        axes.shape[d] = 1 + next_random(seed) % 12;
        axes.strides[d] =
            (int64_t)(unit * (next_random(seed) % (reaches[next_random(seed) % 5] + 1)));
        span += (axes.shape[d] - 1) * (uint64_t)axes.strides[d];
    }
    array.start = next_random(seed) % 50 * unit;
    if (array.start + span > fixture->storage.size) {
        assert_fails(array_measure(&array, &err), CKPT_DAMAGED, "more bytes than are stored");
        return;
    }
    assert_ok(array_measure(&array, &err));
    unsigned char *expected = expect(fixture, &array, axes.strides);
    uint64_t count = array.tensor.bytes / unit;
    check_range(fixture, &array, expected, 0, array.tensor.bytes);
    for (int i = 0; i < 4; i++) {
        uint64_t first = next_random(seed) % count;
        check_range(fixture, &array, expected, first * unit,
                    (1 + next_random(seed) % (count - first)) * unit);
    }
    array_cache_clear(&fixture->cache);
    free(expected);
}

static void any_range_of_any_view_has_its_elements(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (enum storage_encoding encoding = STORAGE_RAW; encoding <= STORAGE_LATIN1; encoding++) {
        struct fixture *fixture =
            make_fixture(encoding == STORAGE_RAW ? 2 << 20 : 300000, encoding);
        for (int i = 0; i < (encoding == STORAGE_RAW ? 1000 : 40); i++) {
            fixture->storage.users = 1 + i % 2;
            fixture->input.slow = i % 5 == 0;
            check_random_view(fixture, &seed);
        }
        free_fixture(fixture);
    }
}

/* Reads it in pieces, in order and then out of order, and gives the passes that each way took. */
static void count_passes(struct fixture *fixture, struct array *array, const int64_t *strides,
                         uint64_t passes[2])
{
    enum { PIECE = 1 << 18 };
    assert_ok(array_measure(array, &err));
    unsigned char *expected = expect(fixture, array, strides);
    uint64_t bytes = array->tensor.bytes, pieces = round_up(bytes, PIECE) / PIECE;
    for (int way = 0; way < 2; way++) {
        fixture->bytes_read = 0;
        for (uint64_t i = 0; i < pieces; i++) {
            uint64_t at = (way && i % 2 ? pieces - 1 - i / 2 : way ? i / 2 : i) * PIECE;
            check_range(fixture, array, expected, at, min_u64(PIECE, bytes - at));
        }
        passes[way] = round_up(fixture->bytes_read, fixture->input.size) / fixture->input.size;
    }
    free(expected);
    free_fixture(fixture);
}

static void reading_in_small_pieces_takes_few_passes(void **state)
{
    (void)state;
    enum { ROWS = 7, DEPTH = 5, COLUMNS = 70001, SIZE = 8 * ROWS * DEPTH * COLUMNS };
    const uint64_t shape[] = {ROWS, DEPTH, COLUMNS};
    const int64_t fortran[] = {8, 8 * ROWS, 8 * ROWS * DEPTH}, line[] = {8};
    uint64_t passes[2];
    struct fixture *fixture = make_fixture(SIZE, STORAGE_RAW);
    struct array array = {
        .tensor = {.dtype = CKPT_F64, .rank = 3, .shape = shape, .strides = fortran},
        .storage = &fixture->storage};
    count_passes(fixture, &array, fortran, passes);
    assert_true(passes[0] <= 2 && passes[1] <= 3);

    fixture = make_fixture(3 << 20, STORAGE_DEFLATED);
    array = (struct array){.tensor = {.dtype = CKPT_F64, .rank = 1, .shape = &(uint64_t){3 << 17}},
                           .storage = &fixture->storage};
    count_passes(fixture, &array, line, passes);
    assert_true(passes[0] == 1 && passes[1] <= 2);
}

static void views_that_take_turns_among_storages_decode_each_once(void **state)
{
    (void)state;
    enum { STORAGES = 3, VIEWS = 50, VIEW = 1000 };
    struct arrays arrays = {0};
    struct header header = {0};
    struct fixture *fixtures[STORAGES];
    for (int s = 0; s < STORAGES; s++) {
        fixtures[s] = make_fixture(VIEWS * VIEW + s, STORAGE_DEFLATED);
        fixtures[s]->storage.users = 0;
        for (int v = 0; v < VIEWS; v++) {
            struct array array = {
                .tensor = {.dtype = CKPT_U8, .rank = 1, .shape = &(uint64_t){VIEW}},
                .storage = &fixtures[s]->storage,
                .start = v * VIEW};
            assert_ok(
                arrays_add(&arrays, (char[]){(char)('A' + v), (char)('0' + s), 0}, array, &err));
        }
    }
    assert_ok(arrays_to_header(&arrays, &fixtures[0]->input, &header, &err));
    for (const struct array *array = arrays.at; array < arrays.at + arrays.count; array++) {
        const struct fixture *own = array->storage->input->context;
        check_range(fixtures[0], array, own->plain + array->start, 0, VIEW);
    }
    for (int s = 0; s < STORAGES; s++) {
        assert_true(fixtures[s]->bytes_read <= fixtures[s]->input.size);
        free_fixture(fixtures[s]);
    }
    header_clear(&header);
    arrays_clear(&arrays);
}

static void text_must_end_where_its_array_does(void **state)
{
    (void)state;
    char buffer[101];
    struct cursor *cursor = NULL;
    struct fixture *fixture = make_fixture(100, STORAGE_LATIN1);
    for (size_t size = 99; size <= 101; size += 2) {
        fixture->storage.size = size;
        assert_fails(storage_read(&fixture->storage, &cursor, buffer, size, 0, &err), CKPT_DAMAGED,
                     "do not fit its shape");
    }
    free_fixture(fixture);
}

static void *check_storage(void *storage)
{
    return storage_check(storage, NULL) == CKPT_OK ? storage : NULL;
}

static void threads_that_share_a_check_each_learn_its_result(void **state)
{
    (void)state;
    enum { THREADS = 4, PIECES = 3 };
    for (uint32_t wrong = 0; wrong < 2; wrong++) {
        struct fixture *fixture = make_fixture(PIECES * STORAGE_PIECE - 5, STORAGE_RAW);
        struct storage *storage = &fixture->storage;
        _Atomic uint64_t crcs[PIECES] = {0};
        storage->member = "data/0";
        storage->piece_crcs = crcs;
        storage->crc = crc32_update(0, fixture->plain, storage->size) ^ wrong;
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, check_storage, storage), 0);
        for (int i = 0; i < THREADS; i++) {
            void *result;
            assert_int_equal(pthread_join(threads[i], &result), 0);
            assert_ptr_equal(result, wrong ? NULL : storage);
        }
        fixture->bytes_read = 0;
        assert_int_equal(storage_check(storage, NULL), wrong ? CKPT_DAMAGED : CKPT_OK);
        assert_int_equal(fixture->bytes_read, 0);
        free_fixture(fixture);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_range_of_any_view_has_its_elements),
        cmocka_unit_test(reading_in_small_pieces_takes_few_passes),
        cmocka_unit_test(views_that_take_turns_among_storages_decode_each_once),
        cmocka_unit_test(text_must_end_where_its_array_does),
        cmocka_unit_test(threads_that_share_a_check_each_learn_its_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
