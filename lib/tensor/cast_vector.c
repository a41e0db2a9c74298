/* Casts of F16 and BF16 with AVX2 and F16C, where the processor has them. */
#include "tensor/cast_kernels.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>
#include <stdatomic.h>
#include <stdbool.h>

#define VECTOR __attribute__((target("avx2,f16c")))

/* How many of the floats are finite, yet at least as large as the one with the bits `limit`. */
VECTOR static unsigned count_overflows(__m256i floats, int limit)
{
    __m256i magnitude = _mm256_and_si256(floats, _mm256_set1_epi32(0x7fffffff));
    __m256i large = _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(limit - 1));
    __m256i finite = _mm256_cmpgt_epi32(_mm256_set1_epi32(F32_INFINITY), magnitude);
    int lanes = _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_and_si256(large, finite)));
    return (unsigned)__builtin_popcount((unsigned)lanes);
}

VECTOR static void f16_to_f32(char *to, const char *from, size_t count)
{
    for (size_t i = 0; i < count; i += CAST_LANES) {
        __m256 floats = _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 2 * i)));
        _mm256_storeu_si256((void *)(to + 4 * i), _mm256_castps_si256(floats));
    }
}

VECTOR static uint64_t f16_from_f32(char *to, const char *from, size_t count)
{
    uint64_t overflows = 0;
    for (size_t i = 0; i < count; i += CAST_LANES) {
        __m256i floats = _mm256_loadu_si256((const void *)(from + 4 * i));
        __m128i halves = _mm256_cvtps_ph(_mm256_castsi256_ps(floats), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((void *)(to + 2 * i), halves);
        overflows += count_overflows(floats, F16_OVERFLOW);
    }
    return overflows;
}

VECTOR static void bf16_to_f32(char *to, const char *from, size_t count)
{
    for (size_t i = 0; i < count; i += CAST_LANES) {
        __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(from + 2 * i)));
        _mm256_storeu_si256((void *)(to + 4 * i), _mm256_slli_epi32(words, 16));
    }
}

VECTOR static uint64_t bf16_from_f32(char *to, const char *from, size_t count)
{
    uint64_t overflows = 0;
    for (size_t i = 0; i < count; i += CAST_LANES) {
        __m256i floats = _mm256_loadu_si256((const void *)(from + 4 * i));
        __m256i odd = _mm256_and_si256(_mm256_srli_epi32(floats, 16), _mm256_set1_epi32(1));
        __m256i bias = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
        __m256i words = _mm256_srli_epi32(_mm256_add_epi32(floats, bias), 16);
        __m256i magnitude = _mm256_and_si256(floats, _mm256_set1_epi32(0x7fffffff));
        __m256i is_nan = _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(F32_INFINITY));
        words = _mm256_blendv_epi8(words, _mm256_set1_epi32(BF16_NAN), is_nan);
        _mm_storeu_si128(
            (void *)(to + 2 * i),
            _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
        overflows += count_overflows(floats, BF16_OVERFLOW);
    }
    return overflows;
}

static bool processor_has_vectors(void)
{
    /* Remembered, because in a virtual machine each CPUID is a trap. */
    enum { UNKNOWN, NO, YES };
    static atomic_int answer;
    if (answer == UNKNOWN) {
        unsigned a = 0, b = 0, c = 0, d = 0;
        bool f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
        answer = f16c && __builtin_cpu_supports("avx2") ? YES : NO;
    }
    return answer == YES;
}

const struct cast_kernel *cast_vector_kernel(ckpt_dtype dtype)
{
    static const struct cast_kernel f16 = {f16_to_f32, f16_from_f32};
    static const struct cast_kernel bf16 = {bf16_to_f32, bf16_from_f32};
    if ((dtype != CKPT_F16 && dtype != CKPT_BF16) || !processor_has_vectors())
        return NULL;
    return dtype == CKPT_F16 ? &f16 : &bf16;
}

#else

const struct cast_kernel *cast_vector_kernel(ckpt_dtype dtype)
{
    (void)dtype;
    return NULL;
}

#endif
