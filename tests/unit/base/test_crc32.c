/* Each CRC-32 kernel that this processor can run, and the fallback, against zlib. */
#include "support.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "base/checked.h"
#include "base/crc32.h"
#include "base/crc32_kernels.h"

#define GUARD 64
#define UNTOUCHED 0xA5
#define LONGEST ((size_t)1 << 20)

/* Three rounds of the widest loop, and all that can be left after them. */
#define PAST_THE_LOOPS 512

static _Alignas(CRC32_LINE) unsigned char source[LONGEST + CRC32_LINE];
static _Alignas(CRC32_LINE) unsigned char target[GUARD + LONGEST + CRC32_LINE + GUARD];

static int fill_source(void **state)
{
    (void)state;
    fill_random(source, sizeof source, 1);
    return 0;
}

/* The last rank is the fallback, whose kernel is NULL. */
static size_t ranks(void)
{
    size_t count = 0;
    while (crc32_vector_kernel(count))
        count++;
    return count + 1;
}

static const char *name_of(size_t rank)
{
    return crc32_vector_kernel(rank) ? crc32_vector_kernel(rank)->name : "zlib";
}

static void check(enum crc32_mode mode, size_t to_offset, const unsigned char *from, size_t length)
{
    static uint64_t seed = 2;
    unsigned char guard[GUARD], *to = target + GUARD + to_offset;
    const uint32_t start = (uint32_t)next_random(&seed);
    const uint32_t wanted = (uint32_t)crc32_z(start, from, length);
    memset(guard, UNTOUCHED, GUARD);
    for (size_t rank = ranks(); rank-- > 0;) {
        memset(to - GUARD, UNTOUCHED, GUARD + length + GUARD);
        uint32_t crc = crc32_through(crc32_vector_kernel(rank), mode, start,
                                     mode == CRC32_READ ? NULL : to, from, length);
        if (crc != wanted || (mode != CRC32_READ && memcmp(to, from, length) != 0) ||
            memcmp(to - GUARD, guard, GUARD) != 0 || memcmp(to + length, guard, GUARD) != 0)
            fail_msg("%s, mode %d: %zu bytes from offset %zu to offset %zu", name_of(rank), mode,
                     length, (size_t)((uintptr_t)from % CRC32_LINE), to_offset);
    }
}

static void checksum_agrees_at_every_alignment_and_length(void **state)
{
    (void)state;
    for (size_t from = 0; from < CRC32_LINE; from++)
        for (size_t length = 0; length <= PAST_THE_LOOPS; length++)
            check(CRC32_READ, 0, source + from, length);
}

/* Each length meets each alignment of either side, and each pair of alignments eight lengths. */
static void copy_agrees_at_every_alignment_and_length(void **state)
{
    (void)state;
    for (size_t to = 0; to < CRC32_LINE; to++)
        for (size_t length = 0; length <= PAST_THE_LOOPS; length++) {
            const unsigned char *from = source + (to + length + length / CRC32_LINE) % CRC32_LINE;
            check(CRC32_COPY, to, from, length);
            check(CRC32_STREAM, to, from, length);
        }
}

/* Each head meets each tail, after an odd and an even number of lines, and each source. */
static void streamed_copy_agrees_at_every_alignment_and_length(void **state)
{
    (void)state;
    for (size_t to = 0; to < CRC32_LINE; to++)
        for (size_t length = CRC32_SHORTEST_STREAM - 1;
             length < CRC32_SHORTEST_STREAM + 2 * CRC32_LINE; length++)
            check(CRC32_STREAM, to, source + length % CRC32_LINE, length);
}

static void long_inputs_agree(void **state)
{
    (void)state;
    static const size_t lengths[] = {16383, 16384, 16385, 65536 + 48, 262144, LONGEST - 1, LONGEST};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        for (enum crc32_mode mode = CRC32_READ; mode <= CRC32_STREAM; mode++) {
            check(mode, 0, source, lengths[i]);
            check(mode, 9 * i + 1, source + 7 * i + 3, lengths[i]);
        }
}

static void nothing_is_read_outside_the_source(void **state)
{
    (void)state;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), size = 4 * page;
    unsigned char *map = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(map != MAP_FAILED);
    assert_int_equal(mprotect(map + page, size, PROT_READ | PROT_WRITE), 0);
    fill_random(map + page, size, 3);
    for (enum crc32_mode mode = CRC32_READ; mode <= CRC32_STREAM; mode++)
        for (size_t i = 0; i <= PAST_THE_LOOPS; i++) {
            size_t length = mode == CRC32_STREAM ? CRC32_SHORTEST_STREAM + i : i;
            check(mode, i % 7, map + page, length);
            check(mode, i % 7, map + page + size - length, length);
        }
    munmap(map, size + 2 * page);
}

static void public_functions_agree_and_take_null_for_nothing(void **state)
{
    (void)state;
    const size_t length = 3 * CRC32_SHORTEST_STREAM + 5;
    const uint32_t wanted = (uint32_t)crc32_z(7, source, length);
    assert_int_equal(crc32_update(7, source, length), wanted);
    assert_int_equal(crc32_copy(7, target + 1, source, length), wanted);
    assert_memory_equal(target + 1, source, length);
    assert_int_equal(crc32_copy_uncached(7, target + 2, source, length), wanted);
    assert_memory_equal(target + 2, source, length);
    assert_int_equal(crc32_update(7, NULL, 0), 7);
    assert_int_equal(crc32_copy(7, NULL, NULL, 0), 7);
    assert_int_equal(crc32_copy_uncached(7, NULL, NULL, 0), 7);
}

/* Each single bit pins one power in the table. */
static void contribution_agrees_at_every_distance(void **state)
{
    (void)state;
    uint64_t seed = 4;
    for (unsigned bit = 0; bit < 63; bit++)
        for (unsigned round = 0; round < 20; round++) {
            uint64_t after = round ? next_random(&seed) >> (63 - bit) : (uint64_t)1 << bit;
            uint32_t crc = (uint32_t)next_random(&seed);
            assert_int_equal(crc32_contribution(crc, after), crc32_combine(crc, 0, (z_off_t)after));
        }
}

static atomic_bool is_copying;

static void *scribble(void *bytes)
{
    for (size_t i = 0; is_copying; i++)
        ((volatile unsigned char *)bytes)[i * 13 % (CRC32_SHORTEST_STREAM + 7)]++;
    return NULL;
}

static void checksum_is_of_the_copy_while_the_source_changes(void **state)
{
    (void)state;
    static unsigned char changing[CRC32_SHORTEST_STREAM + 7];
    pthread_t thread;
    size_t wrong = 0;
    is_copying = true;
    assert_int_equal(pthread_create(&thread, NULL, scribble, changing), 0);
    for (size_t round = 0; round < 2000; round++)
        for (size_t rank = ranks(); rank-- > 0;) {
            uint32_t crc =
                crc32_through(crc32_vector_kernel(rank), round % 2 ? CRC32_COPY : CRC32_STREAM, 0,
                              target + 1, changing, sizeof changing);
            wrong += crc != crc32_z(0, target + 1, sizeof changing);
        }
    is_copying = false;
    pthread_join(thread, NULL);
    assert_int_equal(wrong, 0);
}

/* Asks the processor otherwise than the library does, where there is another way. */
static const char *expected_kernels(void)
{
#if defined(__x86_64__)
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_PCLMUL))
        return "zlib";
    bool has_wide = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (c & bit_VPCLMULQDQ);
    return has_wide && __builtin_cpu_supports("avx2") ? "vpclmul pclmul zlib" : "pclmul zlib";
#elif defined(__AARCH64EL__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_PMULL ? "pmull zlib" : "zlib";
#elif defined(__AARCH64EL__) && defined(__APPLE__)
    return "pmull zlib";
#else
    return "zlib";
#endif
}

static void fastest_kernel_of_the_processor_is_chosen(void **state)
{
    (void)state;
    char names[64] = "";
    for (size_t rank = 0, at = 0; rank < ranks(); rank++)
        at += (size_t)snprintf(names + at, sizeof names - at, rank ? " %s" : "%s", name_of(rank));
    assert_string_equal(names, expected_kernels());
    assert_string_equal(ckpt_crc32_provider(), name_of(0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checksum_agrees_at_every_alignment_and_length),
        cmocka_unit_test(copy_agrees_at_every_alignment_and_length),
        cmocka_unit_test(streamed_copy_agrees_at_every_alignment_and_length),
        cmocka_unit_test(long_inputs_agree),
        cmocka_unit_test(nothing_is_read_outside_the_source),
        cmocka_unit_test(public_functions_agree_and_take_null_for_nothing),
        cmocka_unit_test(contribution_agrees_at_every_distance),
        cmocka_unit_test(checksum_is_of_the_copy_while_the_source_changes),
        cmocka_unit_test(fastest_kernel_of_the_processor_is_chosen),
    };
    return cmocka_run_group_tests(tests, fill_source, NULL);
}
