/* What the dtypes are, and the sizes and spelling of shapes. */
#include "tensor/dtype.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

static const struct {
    const char *name;
    uint32_t bits;
    const char *also[3]; /* what people call it */
} dtypes[] = {
    [CKPT_BOOL] = {"BOOL", 8, {NULL}},
    [CKPT_F4] = {"F4", 4, {"float4_e2m1fn", "fp4"}},
    [CKPT_F6_E2M3] = {"F6_E2M3", 6, {"float6_e2m3fn"}},
    [CKPT_F6_E3M2] = {"F6_E3M2", 6, {"float6_e3m2fn"}},
    [CKPT_U8] = {"U8", 8, {"uint8"}},
    [CKPT_I8] = {"I8", 8, {"int8"}},
    [CKPT_F8_E5M2] = {"F8_E5M2", 8, {"float8_e5m2"}},
    [CKPT_F8_E4M3] = {"F8_E4M3", 8, {"float8_e4m3fn"}},
    [CKPT_F8_E8M0] = {"F8_E8M0", 8, {"float8_e8m0fnu"}},
    [CKPT_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", 8, {"float8_e4m3fnuz"}},
    [CKPT_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", 8, {"float8_e5m2fnuz"}},
    [CKPT_I16] = {"I16", 16, {"int16"}},
    [CKPT_U16] = {"U16", 16, {"uint16"}},
    [CKPT_F16] = {"F16", 16, {"float16", "fp16", "half"}},
    [CKPT_BF16] = {"BF16", 16, {"bfloat16"}},
    [CKPT_I32] = {"I32", 32, {"int32"}},
    [CKPT_U32] = {"U32", 32, {"uint32"}},
    [CKPT_F32] = {"F32", 32, {"float32", "fp32", "float"}},
    [CKPT_C64] = {"C64", 64, {"complex64"}},
    [CKPT_F64] = {"F64", 64, {"float64", "fp64", "double"}},
    [CKPT_I64] = {"I64", 64, {"int64"}},
    [CKPT_U64] = {"U64", 64, {"uint64"}},
};

static bool is_dtype(ckpt_dtype dtype)
{
    return dtype > 0 && (size_t)dtype < COUNT_OF(dtypes);
}

const char *ckpt_dtype_name(ckpt_dtype dtype)
{
    return is_dtype(dtype) ? dtypes[dtype].name : NULL;
}

uint32_t ckpt_dtype_bits(ckpt_dtype dtype)
{
    return is_dtype(dtype) ? dtypes[dtype].bits : 0;
}

static bool spells(const char *text, const char *name)
{
    return name && text_equals_in_any_case(text, name);
}

static bool is_called(ckpt_dtype dtype, const char *text)
{
    for (size_t i = 0; i < COUNT_OF(dtypes[dtype].also); i++)
        if (spells(text, dtypes[dtype].also[i]))
            return true;
    return spells(text, dtypes[dtype].name);
}

ckpt_status ckpt_dtype_parse(const char *text, ckpt_dtype *dtype, ckpt_error *err)
{
    REQUIRE(text);
    REQUIRE(dtype);
    for (*dtype = 1; is_dtype(*dtype); ++*dtype)
        if (is_called(*dtype, text))
            return CKPT_OK;
    *dtype = 0;
    return error_set(err, CKPT_INVALID, "\"%s\" is not a dtype; try f32, f16 or bf16", text);
}

ckpt_dtype dtype_from_name(const char *name, size_t length)
{
    /* From the end, where the common ones are. */
    for (ckpt_dtype dtype = COUNT_OF(dtypes) - 1; dtype > 0; dtype--)
        if (length && dtypes[dtype].name[0] == name[0] && strlen(dtypes[dtype].name) == length &&
            memcmp(dtypes[dtype].name, name, length) == 0)
            return dtype;
    return 0;
}

unsigned dtype_unit(ckpt_dtype dtype)
{
    unsigned bits = ckpt_dtype_bits(dtype);
    return bits == 6 ? 3 : (bits + 7) / 8;
}

const char *shape_bytes(ckpt_dtype dtype, uint32_t rank, const uint64_t *shape, uint64_t *bytes)
{
    uint64_t elements = 1;
    uint64_t bits = 0;
    for (uint32_t i = 0; i < rank; i++)
        if (!checked_multiply(elements, shape[i], &elements))
            return "its size overflows 64 bits";
    if (!checked_multiply(elements, ckpt_dtype_bits(dtype), &bits))
        return "its size overflows 64 bits";
    if (bits % 8 != 0)
        return "its elements do not fill a whole number of bytes";
    *bytes = bits / 8;
    return NULL;
}

bool shape_equal(const ckpt_tensor *a, const ckpt_tensor *b)
{
    return a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

struct shape_text shape_text(const ckpt_tensor *tensor)
{
    struct shape_text out = {"["};
    const size_t last_start = sizeof out.text - sizeof ", 18446744073709551615, ...]";
    size_t used = 1;
    uint32_t shown = 0;
    for (; shown < tensor->rank && used <= last_start; shown++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRIu64,
                                 shown ? ", " : "", tensor->shape[shown]);
    (void)snprintf(out.text + used, sizeof out.text - used, "%s]",
                   shown < tensor->rank ? ", ..." : "");
    return out;
}
