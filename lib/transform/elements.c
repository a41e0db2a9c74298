/* The elements of any dtype as numbers, for comparing them. */
#include "transform/elements.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "tensor/cast.h"

enum specials { ALL_FINITE, LIKE_IEEE, NAN_AT_TOP, NAN_AT_MINUS_ZERO, POWERS_OF_TWO };

/* The floats of 8 bits and fewer. */
static const struct small_float {
    ckpt_dtype dtype;
    int fraction_bits;
    int bias;
    enum specials specials;
} small_floats[] = {
    {CKPT_F4, 1, 1, ALL_FINITE},
    {CKPT_F6_E2M3, 3, 1, ALL_FINITE},
    {CKPT_F6_E3M2, 2, 3, ALL_FINITE},
    {CKPT_F8_E5M2, 2, 15, LIKE_IEEE},
    {CKPT_F8_E4M3, 3, 7, NAN_AT_TOP},
    {CKPT_F8_E8M0, 0, 127, POWERS_OF_TWO},
    {CKPT_F8_E4M3FNUZ, 3, 8, NAN_AT_MINUS_ZERO},
    {CKPT_F8_E5M2FNUZ, 2, 16, NAN_AT_MINUS_ZERO},
};

static const struct small_float *find_small_float(ckpt_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(small_floats); i++)
        if (small_floats[i].dtype == dtype)
            return &small_floats[i];
    return NULL;
}

bool elements_are_floats(ckpt_dtype dtype)
{
    return cast_supports(dtype) || find_small_float(dtype);
}

static double decode(const struct small_float *format, int code)
{
    if (format->specials == POWERS_OF_TWO)
        return code == 0xff ? NAN : ldexp(1, code - format->bias);
    int sign_bit = 1 << (ckpt_dtype_bits(format->dtype) - 1), one = 1 << format->fraction_bits;
    int magnitude = code % sign_bit, exponent = magnitude / one, fraction = magnitude % one;
    double sign = code & sign_bit ? -1 : 1;
    if (format->specials == LIKE_IEEE && magnitude >= sign_bit - one)
        return fraction ? NAN : sign * INFINITY;
    if ((format->specials == NAN_AT_TOP && magnitude == sign_bit - 1) ||
        (format->specials == NAN_AT_MINUS_ZERO && code == sign_bit))
        return NAN;
    double significand = exponent ? one + fraction : 2 * fraction;
    return sign * ldexp(significand, exponent - format->bias - format->fraction_bits);
}

void elements_to_doubles(double *to, const void *from, ckpt_dtype dtype, size_t count)
{
    const struct small_float *format = find_small_float(dtype);
    if (!format) {
        cast_elements(to, CKPT_F64, from, dtype, count);
        return;
    }
    const unsigned bits = ckpt_dtype_bits(dtype), codes = 1U << bits;
    double values[256];
    for (unsigned code = 0; code < codes; code++)
        values[code] = decode(format, (int)code);
    for (size_t i = 0; i < count; i++) {
        const unsigned char *byte = (const unsigned char *)from + i * bits / 8;
        unsigned shift = i * bits % 8;
        unsigned window = byte[0] | (shift + bits > 8 ? byte[1] << 8 : 0);
        to[i] = values[window >> shift & (codes - 1)];
    }
}

uint64_t elements_ordinal(const void *from, ckpt_dtype dtype, size_t index)
{
    const unsigned bits = ckpt_dtype_bits(dtype);
    bool is_signed =
        dtype == CKPT_I8 || dtype == CKPT_I16 || dtype == CKPT_I32 || dtype == CKPT_I64;
    uint64_t value = 0;
    memcpy(&value, (const char *)from + index * (bits / 8), bits / 8);
    return is_signed ? value ^ UINT64_C(1) << (bits - 1) : value;
}
