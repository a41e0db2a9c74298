/* Streaming large tensors out of a reader: past the page cache, and through a cast. */
#include "read/reader.h"
#include "reading.h"
#include "tensor/cast.h"

#define PATH "m.safetensors"

static void a_direct_stream_reads_any_range_to_any_address(void **state)
{
    (void)state;
    enum { LENGTH = 1 << 20, BLOCK = 4096, ROOM = LENGTH + 3 * BLOCK };
    const size_t shifts[] = {0, 1, BLOCK - 1};
    ckpt_dict *saved = ckpt_dict_new(), *stream = NULL;
    const unsigned char *bytes = add_owned(saved, TENSOR("w", CKPT_U8, ROOM), 1);
    assert_ok(ckpt_dict_save(saved, PATH, NULL, &err));
    const ckpt_options *direct = OPTIONS(.io_mode = CKPT_IO_DIRECT);
    ckpt_reader *reader = open_reader(PATH, direct);
    unsigned char *room = aligned_alloc(BLOCK, ROOM);
    for (size_t i = 0; i < 27; i++) {
        size_t gap = shifts[i % 3], offset = shifts[i / 3 % 3], length = LENGTH + shifts[i / 9];
        assert_ok(reader_stream(reader, &stream, &err));
        const ckpt_tensor *w = ckpt_dict_find(stream, "w");
        memset(room, 0xaa, ROOM);
        assert_ok(w->source(w->context, offset, room + gap, length, &err));
        assert_memory_equal(room + gap, bytes + offset, length);
        assert_true(room[gap + length] == 0xaa && (gap == 0 || room[gap - 1] == 0xaa));
        ckpt_dict_free(stream);
    }
    assert_ok(reader_stream(reader, &stream, &err));
    flip_bit(PATH, -1);
    assert_fails(ckpt_dict_save(stream, "bad.safetensors", NULL, &err), CKPT_DAMAGED, "checksum");
    free(room);
    ckpt_dict_free(stream);
    ckpt_reader_free(reader);
    ckpt_dict_free(saved);
}

static void a_cast_reads_its_source_once_in_few_requests(void **state)
{
    (void)state;
    enum { COUNT = 5000001 };
    ckpt_dict *saved = ckpt_dict_new(), *expected = ckpt_dict_new();
    add_owned(saved, TENSOR("a", CKPT_F32, 3), 0);
    add_owned(expected, TENSOR("a", CKPT_BF16, 3), 0);
    cast_elements(add_owned(expected, TENSOR("w", CKPT_BF16, COUNT), 0), CKPT_BF16,
                  add_owned(saved, TENSOR("w", CKPT_F32, COUNT), 1), CKPT_F32, COUNT);
    assert_ok(ckpt_dict_save(saved, PATH, NULL, &err));
    const ckpt_export_options cast = {.size = sizeof cast, .dtype = CKPT_BF16};
    const int32_t modes[] = {CKPT_IO_DIRECT, CKPT_IO_BUFFERED};
    for (size_t i = 0; i < 2; i++) {
        ckpt_reader *reader = open_reader(PATH, OPTIONS(.io_mode = modes[i]));
        reset_meter();
        assert_ok(ckpt_reader_convert(reader, "half.safetensors", NULL, &cast, NULL, &err));
        assert_in_range(meter()->bytes, 4 * COUNT, 4 * COUNT + 100000);
        assert_true(meter()->reads < 100);
        assert_holds("half.safetensors", NULL, expected);
        flip_bit(PATH, -5000000);
        assert_fails(ckpt_reader_convert(reader, "bad.safetensors", NULL, &cast, NULL, &err),
                     CKPT_DAMAGED, "\"w\" fails its checksum");
        flip_bit(PATH, -5000000);
        ckpt_reader_free(reader);
    }
    ckpt_dict_free(expected);
    ckpt_dict_free(saved);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_direct_stream_reads_any_range_to_any_address),
        TEST(a_cast_reads_its_source_once_in_few_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
