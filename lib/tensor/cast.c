/* Casts among F64, F32, F16 and BF16. Like torch's, each goes through F32, so F64 rounds twice. */
#include "tensor/cast.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/checked.h"
#include "os/file.h"
#include "tensor/cast_kernels.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

/* The bytes on the stack between two kernels, and between a view and its tensor. */
#define CAST_BLOCK 4096
#define VIEW_BLOCK 32768

/* A view moves more than this through huge pages: disks and devices want few large requests. */
#define SMALL_VIEW_TRANSFER (512U << 10)

/* What the exponent field of an F32 exceeds that of an equal F16 by, in place. */
#define F16_REBIAS ((127 - 15) << 23)

/* Divides by 2^bits, to nearest even. */
static uint32_t shift_rounding(uint32_t value, uint32_t bits)
{
    return (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

static uint32_t widen_f16(uint16_t half)
{
    uint32_t sign = (half & 0x8000U) << 16;
    uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00) /* a NaN becomes a quiet one, as it does in hardware */
        return sign | F32_INFINITY | magnitude << 13 | (magnitude > 0x7c00 ? 0x400000 : 0);
    if (magnitude >= 0x400)
        return sign | ((magnitude << 13) + F16_REBIAS);
    float subnormal = (float)magnitude * 0x1p-24F;
    memcpy(&magnitude, &subnormal, sizeof magnitude);
    return sign | magnitude;
}

static uint32_t narrow_f16(uint32_t magnitude)
{
    uint32_t exponent = magnitude >> 23;
    if (magnitude > F32_INFINITY)
        return 0x7e00 | (magnitude >> 13 & 0x3ff);
    if (magnitude >= F16_OVERFLOW)
        return 0x7c00;
    if (exponent >= 127 - 14)
        return shift_rounding(magnitude - F16_REBIAS, 13);
    if (exponent >= 127 - 25) /* subnormal */
        return shift_rounding(0x800000 | (magnitude & 0x7fffff), 126 - exponent);
    return 0;
}

static void widen(char *to, const char *from, size_t count, ckpt_dtype dtype)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half = 0;
        memcpy(&half, from + 2 * i, 2);
        uint32_t bits = dtype == CKPT_F16 ? widen_f16(half) : (uint32_t)half << 16;
        memcpy(to + 4 * i, &bits, 4);
    }
}

static uint64_t narrow(char *to, const char *from, size_t count, ckpt_dtype dtype)
{
    const uint32_t limit = dtype == CKPT_F16 ? F16_OVERFLOW : BF16_OVERFLOW;
    uint64_t overflows = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, from + 4 * i, 4);
        uint32_t magnitude = bits & 0x7fffffff;
        uint16_t half = BF16_NAN;
        if (dtype == CKPT_F16)
            half = (uint16_t)((bits >> 16 & 0x8000) | narrow_f16(magnitude));
        else if (magnitude <= F32_INFINITY)
            half = (uint16_t)shift_rounding(bits, 16);
        memcpy(to + 2 * i, &half, 2);
        overflows += magnitude >= limit && magnitude < F32_INFINITY;
    }
    return overflows;
}

static uint64_t f64_to_f32(char *to, const char *from, size_t count)
{
    uint64_t overflows = 0;
    for (size_t i = 0; i < count; i++) {
        double wide = 0;
        memcpy(&wide, from + 8 * i, 8);
        float value = (float)wide;
        memcpy(to + 4 * i, &value, 4);
        overflows += isinf(value) && !isinf(wide);
    }
    return overflows;
}

static uint64_t f64_from_f32(char *to, const char *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value = 0;
        memcpy(&value, from + 4 * i, 4);
        double wide = value;
        memcpy(to + 8 * i, &wide, 8);
    }
    return 0;
}

static uint64_t to_f32(char *to, const char *from, ckpt_dtype dtype, size_t count, bool vectors)
{
    if (dtype == CKPT_F64)
        return f64_to_f32(to, from, count);
    const struct cast_kernel *kernel = vectors ? cast_vector_kernel(dtype) : NULL;
    size_t done = kernel ? count - count % CAST_LANES : 0;
    if (kernel)
        kernel->to_f32(to, from, done);
    widen(to + 4 * done, from + 2 * done, count - done, dtype);
    return 0;
}

static uint64_t from_f32(char *to, ckpt_dtype dtype, const char *from, size_t count, bool vectors)
{
    if (dtype == CKPT_F64)
        return f64_from_f32(to, from, count);
    const struct cast_kernel *kernel = vectors ? cast_vector_kernel(dtype) : NULL;
    size_t done = kernel ? count - count % CAST_LANES : 0;
    uint64_t overflows = kernel ? kernel->from_f32(to, from, done) : 0;
    return overflows + narrow(to + 2 * done, from + 4 * done, count - done, dtype);
}

static uint64_t convert(char *to, ckpt_dtype to_dtype, const char *from, ckpt_dtype from_dtype,
                        size_t count, bool vectors)
{
    if (count == 0)
        return 0;
    if (to_dtype == from_dtype) {
        memmove(to, from, count * dtype_unit(to_dtype));
        return 0;
    }
    if (to_dtype == CKPT_F32)
        return to_f32(to, from, from_dtype, count, vectors);
    if (from_dtype == CKPT_F32)
        return from_f32(to, to_dtype, from, count, vectors);
    char floats[CAST_BLOCK];
    uint64_t overflows = 0;
    for (size_t at = 0, part = 0; at < count; at += part) {
        part = min_u64(count - at, sizeof floats / sizeof(float));
        overflows += to_f32(floats, from + at * dtype_unit(from_dtype), from_dtype, part, vectors);
        overflows += from_f32(to + at * dtype_unit(to_dtype), to_dtype, floats, part, vectors);
    }
    return overflows;
}

bool cast_supports(ckpt_dtype dtype)
{
    return dtype == CKPT_F64 || dtype == CKPT_F32 || dtype == CKPT_F16 || dtype == CKPT_BF16;
}

uint64_t cast_elements(void *to, ckpt_dtype to_dtype, const void *from, ckpt_dtype from_dtype,
                       size_t count)
{
    return convert(to, to_dtype, from, from_dtype, count, true);
}

uint64_t cast_elements_portable(void *to, ckpt_dtype to_dtype, const void *from,
                                ckpt_dtype from_dtype, size_t count)
{
    return convert(to, to_dtype, from, from_dtype, count, false);
}

/* Adding all ones below a lane's sign carries into the sign unless the rest of the lane is zero. */
static uint64_t count_nonzero(const char *elements, size_t unit, size_t count)
{
    enum { WORDS = 32 }; /* a constant length, which compilers vectorise */
    const unsigned bits = 8 * (unsigned)unit;
    const uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - bits)), signs = ones << (bits - 1);
    uint64_t nonzero = 0;
    for (size_t at = 0, bytes = count * unit; at < bytes; at += WORDS * sizeof(uint64_t)) {
        uint64_t last[WORDS], sums = 0;
        const char *words = elements + at;
        if (bytes - at < sizeof last)
            words = memcpy(memset(last, 0, sizeof last), words, bytes - at);
        for (size_t i = 0; i < WORDS; i++) {
            uint64_t word = 0;
            memcpy(&word, words + i * sizeof word, sizeof word);
            sums += (((word & ~signs) + ~signs) & signs) >> (bits - 1);
        }
        nonzero += sums * ones >> (64 - bits);
    }
    return nonzero;
}

uint64_t cast_count_underflows(const void *to, ckpt_dtype to_dtype, const void *from,
                               ckpt_dtype from_dtype, size_t count)
{
    bool widens = from_dtype == CKPT_F16 || dtype_unit(to_dtype) > dtype_unit(from_dtype);
    uint64_t left = widens ? count : count_nonzero(to, dtype_unit(to_dtype), count);
    return left == count ? 0 : count_nonzero(from, dtype_unit(from_dtype), count) - left;
}

ckpt_status ckpt_dtype_cast(void *to, ckpt_dtype to_dtype, const void *from, ckpt_dtype from_dtype,
                            uint64_t count, ckpt_error *err)
{
    REQUIRE(to);
    REQUIRE(from);
    if (!cast_supports(to_dtype) || !cast_supports(from_dtype))
        return error_set(err, CKPT_INVALID, "only F64, F32, F16 and BF16 can be cast");
    if (cast_elements(to, to_dtype, from, from_dtype, count))
        return error_set(err, CKPT_LIMIT, "a value is too large for %s", ckpt_dtype_name(to_dtype));
    return CKPT_OK;
}

static ckpt_status view_move(struct cast_view *view, uint64_t offset, char *buffer, uint64_t length,
                             char *block, size_t room, bool reading, ckpt_error *err)
{
    const ckpt_tensor *inner = &view->inner;
    const size_t outer_unit = dtype_unit(view->dtype);
    const size_t inner_unit = dtype_unit(inner->dtype);
    for (size_t done = 0, count = 0; done < length; done += count * outer_unit) {
        uint64_t at = (offset + done) / outer_unit * inner_unit;
        count = min_u64((length - done) / outer_unit, room / inner_unit);
        if (reading) {
            TRY(tensor_get(inner, at, block, count * inner_unit, err));
            uint64_t overflows =
                cast_elements(buffer + done, view->dtype, block, inner->dtype, count);
            if (atomic_fetch_add(&view->read, count * inner_unit) >= inner->bytes)
                continue;
            view->overflows += overflows;
            if (view->counts_underflows)
                view->underflows +=
                    cast_count_underflows(buffer + done, view->dtype, block, inner->dtype, count);
        } else {
            view->overflows +=
                cast_elements(block, inner->dtype, buffer + done, view->dtype, count);
            TRY(tensor_put(inner, at, block, count * inner_unit, err));
        }
    }
    return CKPT_OK;
}

static ckpt_status view_transfer(struct cast_view *view, uint64_t offset, void *buffer,
                                 uint64_t length, bool reading, ckpt_error *err)
{
    /* A call of a source, or of a device's sink, may cost far more than a miss of the cache. */
    bool calls_cost = reading || tensor_is_serial(&view->inner);
    if (!calls_cost ||
        length / dtype_unit(view->dtype) * dtype_unit(view->inner.dtype) <= SMALL_VIEW_TRANSFER) {
        char block[VIEW_BLOCK];
        return view_move(view, offset, buffer, length, block, sizeof block, reading, err);
    }
    void *pages;
    TRY(os_map_memory(TRANSFER_MAX, &pages, err));
    ckpt_status status = view_move(view, offset, buffer, length, pages, TRANSFER_MAX, reading, err);
    os_unmap(pages, TRANSFER_MAX);
    return status;
}

static ckpt_status view_source(void *view, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *err)
{
    return view_transfer(view, offset, buffer, length, true, err);
}

static ckpt_status view_sink(void *view, uint64_t offset, void *buffer, uint64_t length,
                             ckpt_error *err)
{
    return view_transfer(view, offset, buffer, length, false, err);
}

ckpt_tensor cast_view_init(struct cast_view *view, const ckpt_tensor *inner, ckpt_dtype dtype)
{
    view->inner = *inner;
    view->dtype = dtype;
    view->counts_underflows = false;
    atomic_init(&view->overflows, 0);
    atomic_init(&view->underflows, 0);
    atomic_init(&view->read, 0);
    return (ckpt_tensor){
        .size = sizeof(ckpt_tensor),
        .flags = tensor_is_serial(inner) ? 0 : CKPT_TENSOR_CONCURRENT,
        .name = inner->name,
        .dtype = dtype,
        .rank = inner->rank,
        .shape = inner->shape,
        .source = tensor_check_source(inner, NULL) == CKPT_OK ? view_source : NULL,
        .sink = tensor_check_target(inner, NULL) == CKPT_OK ? view_sink : NULL,
        .context = view,
        .bytes = inner->bytes / dtype_unit(inner->dtype) * dtype_unit(dtype),
        .whole_shape = inner->whole_shape,
        .start = inner->start,
    };
}
