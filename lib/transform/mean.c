/*
 * The arithmetic of an average. Its loops have a constant length, so that compilers vectorise them,
 * and are compiled a second time for AVX2. Both give the same bits.
 */
#include "transform/mean.h"

#include <string.h>

#include "base/checked.h"
#include "tensor/cast.h"
#include "tensor/dtype.h"

/* The bits of an F64 below its 13 most significant: F16's 11, and two more. */
#define DROPPED_BITS ((UINT64_C(1) << 40) - 1)

static void add_doubles(double *restrict sums, const double *restrict row, double weight)
{
    for (size_t i = 0; i < MEAN_BLOCK; i++) {
        double term = weight * row[i]; /* apart, so that no processor fuses it with the sum */
        sums[i] += term;
    }
}

static void add_floats(double *restrict sums, const float *restrict row, double weight)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < MEAN_BLOCK; i++) {
        double term = weight * row[i];
        sums[i] += term;
    }
}

static void add_row(double *sums, const void *row, ckpt_dtype dtype, double weight)
{
    float floats[MEAN_BLOCK];
    if (dtype == CKPT_F64) {
        add_doubles(sums, row, weight);
    } else if (dtype == CKPT_F32) {
        add_floats(sums, row, weight);
    } else {
        cast_elements(floats, CKPT_F32, row, dtype, MEAN_BLOCK);
        add_floats(sums, floats, weight);
    }
}

/*
 * Where all rows have the same value, that is the mean, whatever the weights made of its last bits.
 */
static void keep_identical(const struct mean *mean, double *means, const char *rows, size_t stride)
{
    double first[MEAN_BLOCK], other[MEAN_BLOCK];
    uint64_t differs[MEAN_BLOCK] = {0}, identical = MEAN_BLOCK;
    cast_elements(first, CKPT_F64, rows, mean->from, MEAN_BLOCK);
    for (size_t row = 1; row < mean->rows && identical; row++) {
        cast_elements(other, CKPT_F64, rows + row * stride, mean->from, MEAN_BLOCK);
        identical = 0;
        for (size_t i = 0; i < MEAN_BLOCK; i++) {
            differs[i] |= first[i] != other[i];
            identical += !differs[i];
        }
    }
    for (size_t i = 0; i < MEAN_BLOCK && identical; i++)
        if (!differs[i] && first[i] != 0) /* the sum has the right sign for zeros */
            means[i] = first[i];
}

/*
 * Shortens each value, and sets its last bit if anything was lost. F32 then holds it exactly, or
 * it is too small or large to matter, so a cast to 16 bits by way of F32 rounds as if only once.
 */
static void round_to_odd(double *values)
{
    for (size_t i = 0; i < MEAN_BLOCK; i++) {
        uint64_t bits = 0;
        memcpy(&bits, &values[i], sizeof bits);
        bits = (bits | ((bits & DROPPED_BITS) + DROPPED_BITS)) & ~DROPPED_BITS;
        memcpy(&values[i], &bits, sizeof bits);
    }
}

static uint64_t store(const struct mean *mean, char *to, double *means, size_t count)
{
    if (mean->to == CKPT_F16 || mean->to == CKPT_BF16)
        round_to_odd(means);
    if (mean->from == CKPT_F64 || mean->to == CKPT_F64)
        return cast_elements(to, mean->to, means, CKPT_F64, count);
    /* These cannot overflow F32, which saves looking. */
    float floats[MEAN_BLOCK];
    for (size_t i = 0; i < MEAN_BLOCK; i++)
        floats[i] = (float)means[i];
    return cast_elements(to, mean->to, floats, CKPT_F32, count);
}

static void average_block(const struct mean *mean, double *means, const char *rows, size_t stride)
{
    double total = 0;
    for (size_t i = 0; i < MEAN_BLOCK; i++)
        means[i] = -0.0; /* adding any value to it gives that value */
    for (size_t row = 0; row < mean->rows; row++) {
        add_row(means, rows + row * stride, mean->from, mean->weights[row]);
        total += mean->weights[row];
    }
    /* A reciprocal would be faster, and would miss exact ties. */
    for (size_t i = 0; i < MEAN_BLOCK; i++)
        means[i] /= total;
    /* Otherwise the rounding to come gives that value anyway. */
    if (mean->from == CKPT_F64 || mean->from != mean->to)
        keep_identical(mean, means, rows, stride);
}

static struct mean_losses compute(const struct mean *mean, char *to, const char *rows, size_t count)
{
    const size_t from_unit = dtype_unit(mean->from), to_unit = dtype_unit(mean->to);
    _Alignas(64) double means[MEAN_BLOCK];
    struct mean_losses losses = {0};
    for (size_t at = 0; at < count; at += MEAN_BLOCK) {
        size_t part = min_u64(count - at, MEAN_BLOCK);
        average_block(mean, means, rows + at * from_unit, count * from_unit);
        losses.overflows += store(mean, to + at * to_unit, means, part);
        /* In the dtype of its sources, a mean that rounds to zero is ordinary rounding. */
        if (mean->from != mean->to && mean->to != CKPT_F64)
            losses.underflows +=
                cast_count_underflows(to + at * to_unit, mean->to, means, CKPT_F64, part);
    }
    return losses;
}

#if defined(__x86_64__)
__attribute__((target("avx2"), flatten)) static struct mean_losses
compute_avx2(const struct mean *mean, char *to, const char *rows, size_t count)
{
    return compute(mean, to, rows, count);
}
#endif

struct mean_losses mean_compute(const struct mean *mean, void *to, const void *rows, size_t count)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2"))
        return compute_avx2(mean, to, rows, count);
#endif
    return compute(mean, to, rows, count);
}
