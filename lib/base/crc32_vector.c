/*
 * CRC-32 by carry-less multiplication, on x86-64 and aarch64, with a copy on the way.
 *
 * Bytes are a polynomial over GF(2) whose first bit is the highest power, and their checksum is, in
 * essence, its remainder by P. So a block may be dropped if, times x^D mod P, it is added to the
 * block D bits later. That is called folding, and it leaves one block to divide. A constant here is
 * written as a checksum is, with x^0 in bit 31.
 */
#include "base/crc32_kernels.h"

#if defined(__x86_64__) || (defined(__AARCH64EL__) && (defined(__linux__) || defined(__APPLE__)))

#include <stdbool.h>
#include <string.h>

typedef uint64_t crc_block __attribute__((vector_size(CRC32_BLOCK)));

#define CLMUL_INLINE CLMUL __attribute__((always_inline)) static inline

#if defined(__x86_64__)

#include <immintrin.h>

#define CLMUL __attribute__((target("pclmul")))
#define CLMUL_NAME "pclmul"
#define CLMUL_REGISTER "+x"

static bool has_clmul(void)
{
    __builtin_cpu_init(); /* the caller may itself be a constructor */
    return __builtin_cpu_supports("pclmul");
}

CLMUL_INLINE crc_block clmul_low(crc_block a, crc_block b)
{
    return (crc_block)_mm_clmulepi64_si128((__m128i)a, (__m128i)b, 0x00);
}

CLMUL_INLINE crc_block clmul_high(crc_block a, crc_block b)
{
    return (crc_block)_mm_clmulepi64_si128((__m128i)a, (__m128i)b, 0x11);
}

CLMUL_INLINE void stream_pair(void *to, crc_block first, crc_block second)
{
    _mm_stream_si128(to, (__m128i)first);
    _mm_stream_si128((__m128i *)to + 1, (__m128i)second);
}

CLMUL_INLINE void stream_fence(void)
{
    _mm_sfence();
}

#else

/* These are assembly because, before version 16, clang hides the intrinsics without a flag. */
#if defined(__clang__)
#define CLMUL __attribute__((target("aes")))
#else
#define CLMUL __attribute__((target("+crypto")))
#endif
#define CLMUL_NAME "pmull"
#define CLMUL_REGISTER "+w"

#if defined(__APPLE__)
static bool has_clmul(void)
{
    return true;
}
#else
#include <sys/auxv.h>

static bool has_clmul(void)
{
    return getauxval(AT_HWCAP) & HWCAP_PMULL;
}
#endif

CLMUL_INLINE crc_block clmul_low(crc_block a, crc_block b)
{
    crc_block product;
    __asm__("pmull %0.1q, %1.1d, %2.1d" : "=w"(product) : "w"(a), "w"(b));
    return product;
}

CLMUL_INLINE crc_block clmul_high(crc_block a, crc_block b)
{
    crc_block product;
    __asm__("pmull2 %0.1q, %1.2d, %2.2d" : "=w"(product) : "w"(a), "w"(b));
    return product;
}

CLMUL_INLINE void stream_pair(void *to, crc_block first, crc_block second)
{
    __asm__("stnp %q1, %q2, %0" : "=Q"(*(char(*)[2 * CRC32_BLOCK]) to) : "w"(first), "w"(second));
}

CLMUL_INLINE void stream_fence(void)
{
    __asm__ volatile("dmb ishst" ::: "memory");
}

#endif

/*
 * What moves a block D bits ahead: x^(D + 31) for its first half, and x^(D - 33) for its second.
 * The halves are 64 bits apart, and where a product lands in its register accounts for x^33.
 */
#define AHEAD_16_BYTES 0xae689191, 0xccaa009e
#define AHEAD_32_BYTES 0xf1da05aa, 0x81256527
#define AHEAD_64_BYTES 0x8f352d95, 0x1d9513d7
#define AHEAD_128_BYTES 0x33fff533, 0x910eeec1

/* The processor's own prefetcher stops at each page. */
#define PREFETCH_BYTES 2048

/* One pass over some bytes. Each function that takes it is inlined, with a constant mode. */
struct crc_pass {
    enum crc32_mode mode;
    unsigned char *to;
    const unsigned char *from;
    size_t length;
};

/* Barrett's reduction of the first 96 bits: a product with x^95 / P gives the quotient by P. */
CLMUL_INLINE uint32_t crc_remainder(crc_block bits)
{
    crc_block quotient = clmul_low(bits, (crc_block){0xb4e5b025f7011641});
    return (uint32_t)(bits ^ clmul_low(quotient, (crc_block){0x1db710641}))[1];
}

CLMUL_INLINE crc_block fold(crc_block block, crc_block ahead)
{
    return clmul_low(block, ahead) ^ clmul_high(block, ahead);
}

CLMUL_INLINE void prefetch_source(struct crc_pass pass, size_t at)
{
    __builtin_prefetch((const void *)((uintptr_t)pass.from + at + PREFETCH_BYTES));
}

CLMUL_INLINE crc_block load_block(struct crc_pass pass, size_t at)
{
    crc_block block;
    memcpy(&block, pass.from + at, sizeof block);
    /* Else the compiler may load it twice, and store other bytes than it checksums. */
    __asm__("" : CLMUL_REGISTER(block));
    return block;
}

CLMUL_INLINE void store_block(struct crc_pass pass, size_t at, crc_block block)
{
    memcpy(pass.to + at, &block, sizeof block);
}

CLMUL_INLINE crc_block move_block(struct crc_pass pass, size_t at)
{
    crc_block block = load_block(pass, at);
    if (pass.mode != CRC32_READ)
        store_block(pass, at, block);
    return block;
}

struct crc_blocks {
    crc_block a, b, c, d;
};

/*
 * The loads come first. One that follows a store to the same place in another page waits for it,
 * which would cost a quarter of the speed when the target is a few bytes ahead of the source.
 */
CLMUL_INLINE struct crc_blocks move_blocks(struct crc_pass pass, size_t at)
{
    const struct crc_blocks blocks = {load_block(pass, at), load_block(pass, at + 16),
                                      load_block(pass, at + 32), load_block(pass, at + 48)};
    if (pass.mode == CRC32_STREAM) {
        stream_pair(pass.to + at, blocks.a, blocks.b);
        stream_pair(pass.to + at + 32, blocks.c, blocks.d);
    } else if (pass.mode == CRC32_COPY) {
        store_block(pass, at, blocks.a);
        store_block(pass, at + 16, blocks.b);
        store_block(pass, at + 32, blocks.c);
        store_block(pass, at + 48, blocks.d);
    }
    return blocks;
}

/* Goes on from `sum`, into which all before `at` is folded, to the checksum. */
CLMUL_INLINE uint32_t finish_pass(struct crc_pass pass, size_t at, crc_block sum)
{
    const crc_block ahead = {AHEAD_16_BYTES};
    for (; at < pass.length; at += CRC32_BLOCK)
        sum = fold(sum, ahead) ^ move_block(pass, at);
    if (pass.mode == CRC32_STREAM)
        stream_fence(); /* not even a mutex is promised to order these stores */
    /* The first half moves on by x^95, which leaves 96 bits of the sum times x^32. */
    return ~crc_remainder(clmul_low(sum, (crc_block){ahead[1]}) ^ (crc_block){sum[1]});
}

/* Four sums at once hide the time that a multiplication takes. */
CLMUL_INLINE uint32_t narrow_pass(struct crc_pass pass, uint32_t crc)
{
    const crc_block start = {~crc}, ahead = {AHEAD_64_BYTES};
    if (pass.length < 64)
        return finish_pass(pass, CRC32_BLOCK, start ^ move_block(pass, 0));
    struct crc_blocks sums = move_blocks(pass, 0);
    sums.a ^= start;
    size_t at = 64;
    for (; at + 64 <= pass.length; at += 64) {
        prefetch_source(pass, at);
        const struct crc_blocks next = move_blocks(pass, at);
        sums.a = fold(sums.a, ahead) ^ next.a;
        sums.b = fold(sums.b, ahead) ^ next.b;
        sums.c = fold(sums.c, ahead) ^ next.c;
        sums.d = fold(sums.d, ahead) ^ next.d;
    }
    sums.c ^= fold(sums.a, (crc_block){AHEAD_32_BYTES});
    sums.d ^= fold(sums.b, (crc_block){AHEAD_32_BYTES});
    return finish_pass(pass, at, fold(sums.c, (crc_block){AHEAD_16_BYTES}) ^ sums.d);
}

CLMUL static uint32_t run_narrow(enum crc32_mode mode, uint32_t crc, void *to, const void *from,
                                 size_t length)
{
    if (mode == CRC32_READ)
        return narrow_pass((struct crc_pass){CRC32_READ, NULL, from, length}, crc);
    if (mode == CRC32_COPY)
        return narrow_pass((struct crc_pass){CRC32_COPY, to, from, length}, crc);
    return narrow_pass((struct crc_pass){CRC32_STREAM, to, from, length}, crc);
}

/* Multiplies by x^(8 * bytes_after), one power of two at a time. */
CLMUL static uint32_t clmul_contribution(uint32_t crc, uint64_t bytes_after)
{
    /* x^8, and then each the square of the one before. The 33rd would be the first again. */
    static const uint32_t powers[32] = {
        0x00800000, 0x00008000, 0xedb88320, 0xb1e6b092, 0xa06a2517, 0xed627dae, 0x88d14467,
        0xd7bbfe6a, 0xec447f11, 0x8e7ea170, 0x6427800e, 0x4d47bae0, 0x09fe548f, 0x83852d0f,
        0x30362f1a, 0x7b5a9cc3, 0x31fec169, 0x9fec022a, 0x6c8dedc4, 0x15d6874d, 0x5fde7a4e,
        0xbad90e37, 0x2e4e5eef, 0x4eaba214, 0xa8a472c0, 0x429a969e, 0x148d302a, 0xc40ba6d0,
        0xc4e22c3c, 0x40000000, 0x20000000, 0x08000000};
    for (; bytes_after; bytes_after &= bytes_after - 1) {
        uint64_t power = powers[__builtin_ctzll(bytes_after) % 32];
        /* The shifts make the 63 bits of the product the last of 96. */
        crc = crc_remainder(clmul_low((crc_block){(uint64_t)crc << 32}, (crc_block){power << 1}));
    }
    return crc;
}

#if defined(__x86_64__)

#define WIDE_CLMUL __attribute__((target("pclmul,avx2,vpclmulqdq")))
#define WIDE_INLINE WIDE_CLMUL __attribute__((always_inline)) static inline

/* Two blocks, which are folded side by side. */
typedef uint64_t crc_pair __attribute__((vector_size(2 * CRC32_BLOCK)));

WIDE_INLINE crc_pair fold_wide(crc_pair pair, uint64_t first_half, uint64_t second_half)
{
    const crc_pair ahead = {first_half, second_half, first_half, second_half};
    return (crc_pair)_mm256_clmulepi64_epi128((__m256i)pair, (__m256i)ahead, 0x00) ^
           (crc_pair)_mm256_clmulepi64_epi128((__m256i)pair, (__m256i)ahead, 0x11);
}

WIDE_INLINE crc_pair load_pair(struct crc_pass pass, size_t at)
{
    __m256i pair = _mm256_loadu_si256((const void *)(pass.from + at));
    __asm__("" : CLMUL_REGISTER(pair)); /* as in load_block */
    return (crc_pair)pair;
}

WIDE_INLINE void store_pair(struct crc_pass pass, size_t at, crc_pair pair)
{
    if (pass.mode == CRC32_STREAM)
        _mm256_stream_si256((void *)(pass.to + at), (__m256i)pair);
    else if (pass.mode == CRC32_COPY)
        _mm256_storeu_si256((void *)(pass.to + at), (__m256i)pair);
}

struct crc_pairs {
    crc_pair a, b, c, d;
};

WIDE_INLINE struct crc_pairs move_pairs(struct crc_pass pass, size_t at)
{
    const struct crc_pairs pairs = {load_pair(pass, at), load_pair(pass, at + 32),
                                    load_pair(pass, at + 64), load_pair(pass, at + 96)};
    store_pair(pass, at, pairs.a);
    store_pair(pass, at + 32, pairs.b);
    store_pair(pass, at + 64, pairs.c);
    store_pair(pass, at + 96, pairs.d);
    return pairs;
}

WIDE_INLINE uint32_t wide_pass(struct crc_pass pass, uint32_t crc)
{
    if (pass.length < 128)
        return narrow_pass(pass, crc);
    struct crc_pairs sums = move_pairs(pass, 0);
    sums.a ^= (crc_pair){~crc};
    size_t at = 128;
    for (; at + 128 <= pass.length; at += 128) {
        prefetch_source(pass, at);
        prefetch_source(pass, at + 64);
        const struct crc_pairs next = move_pairs(pass, at);
        sums.a = fold_wide(sums.a, AHEAD_128_BYTES) ^ next.a;
        sums.b = fold_wide(sums.b, AHEAD_128_BYTES) ^ next.b;
        sums.c = fold_wide(sums.c, AHEAD_128_BYTES) ^ next.c;
        sums.d = fold_wide(sums.d, AHEAD_128_BYTES) ^ next.d;
    }
    sums.c ^= fold_wide(sums.a, AHEAD_64_BYTES);
    sums.d ^= fold_wide(sums.b, AHEAD_64_BYTES);
    crc_pair sum = fold_wide(sums.c, AHEAD_32_BYTES) ^ sums.d;
    for (; at + 32 <= pass.length; at += 32) {
        const crc_pair next = load_pair(pass, at);
        store_pair(pass, at, next);
        sum = fold_wide(sum, AHEAD_32_BYTES) ^ next;
    }
    crc_block first = {sum[0], sum[1]}, second = {sum[2], sum[3]};
    return finish_pass(pass, at, fold(first, (crc_block){AHEAD_16_BYTES}) ^ second);
}

WIDE_CLMUL static uint32_t run_wide(enum crc32_mode mode, uint32_t crc, void *to, const void *from,
                                    size_t length)
{
    if (mode == CRC32_READ)
        return wide_pass((struct crc_pass){CRC32_READ, NULL, from, length}, crc);
    if (mode == CRC32_COPY)
        return wide_pass((struct crc_pass){CRC32_COPY, to, from, length}, crc);
    return wide_pass((struct crc_pass){CRC32_STREAM, to, from, length}, crc);
}

#endif

const struct crc32_kernel *crc32_vector_kernel(size_t rank)
{
    static const struct crc32_kernel narrow = {CLMUL_NAME, run_narrow, clmul_contribution};
    if (!has_clmul())
        return NULL;
#if defined(__x86_64__)
    static const struct crc32_kernel wide = {"vpclmul", run_wide, clmul_contribution};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq"))
        return rank == 0 ? &wide : rank == 1 ? &narrow : NULL;
#endif
    return rank == 0 ? &narrow : NULL;
}

#else

const struct crc32_kernel *crc32_vector_kernel(size_t rank)
{
    (void)rank;
    return NULL;
}

#endif
