/* An export plan names only files inside its folder, and gives only elements of its sources. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "format/run/export_plan.h"
#include "fuzz.h"
#include "tensor/dict.h"
#include "tensor/transfer.h"
#include "transform/evaluation.h"

/* Small enough that no view needs a file. */
enum { MOST_BYTES = 4096 };

static ckpt_dict *sources;

void fuzz_start(void)
{
    CHECK(sources = ckpt_dict_new());
    add_sample(sources, "a", CKPT_F32, 4, 6);
    add_sample(sources, "b", CKPT_F32, 4, 2);
    add_sample(sources, "c", CKPT_U8, 3, 5);
    add_sample(sources, "d", CKPT_F4, 2, 2);
    seed("{\"version\": 1, \"refusal\": \"no\"}");
    seed("{\"version\": 1, \"omit\": [\"x\"], \"warnings\": [\"y\"], \"weights\": {"
         "\"m.safetensors\": {\"aliases\": {\"z\": \"x\"}, \"tensors\": {\"x\": \"d\", \"y\": "
         "{\"view\": \"c\", \"offset\": 1, \"shape\": [2, 3], \"strides\": [2, 5]}}},"
         "\"p/m.safetensors\": {\"tensors\": {\"x\": {\"view\": {\"dim\": 1, \"join\": [\"b\", "
         "\"a\", {\"view\": \"a\", \"offset\": 0, \"shape\": [4, 3], \"strides\": [1, 4]}]}, "
         "\"offset\": 2, \"shape\": [2, 1, 4], \"strides\": [0, 7, 11]}}}}}");
}

/* Where the element at `index` comes from. */
static const char *trace(const struct expression *expression, uint64_t index, size_t unit)
{
    if (expression->kind == EXPRESSION_SOURCE) {
        const ckpt_tensor *source = ckpt_dict_find(sources, expression->source);
        CHECK(index < source->bytes / unit);
        return (const char *)source->data + index * unit;
    }
    const struct expression *part = expression->parts;
    if (expression->kind == EXPRESSION_VIEW) {
        uint64_t at = expression->offset;
        for (uint32_t d = expression->rank; d-- > 0; index /= expression->shape[d])
            at += index % expression->shape[d] * expression->strides[d];
        return trace(part, at, unit);
    }
    uint64_t inner = 1, dim = expression->dim;
    for (uint64_t d = dim + 1; d < expression->rank; d++)
        inner *= expression->shape[d];
    uint64_t row = index / inner / expression->shape[dim];
    for (index %= inner * expression->shape[dim]; index >= inner * part->shape[dim]; part++)
        index -= inner * part->shape[dim];
    return trace(part, row * inner * part->shape[dim] + index, unit);
}

static bool is_small(const struct expression *expression)
{
    for (size_t i = 0; i < expression->part_count; i++)
        if (!is_small(&expression->parts[i]))
            return false;
    return expression->bytes <= MOST_BYTES;
}

static void check_values(const struct planned_tensor *planned)
{
    const struct expression *expression = &planned->expression;
    const size_t unit = ckpt_dtype_bits(expression->dtype) / 8;
    if (!unit || !is_small(expression))
        return;
    struct evaluation evaluation = {.sources = sources, .scratch = "absent"};
    ckpt_dict *dict = ckpt_dict_new();
    CHECK_OK(evaluation_add(&evaluation, expression, planned->name, dict, &err));
    char *values = malloc(expression->bytes + 1);
    CHECK(values);
    size_t cut = expression->bytes / unit / 3 * unit;
    CHECK_OK(tensor_get(ckpt_dict_at(dict, 0), 0, values, cut, &err));
    CHECK_OK(tensor_get(ckpt_dict_at(dict, 0), cut, values + cut, expression->bytes - cut, &err));
    for (uint64_t i = 0; i < expression->bytes / unit; i++)
        CHECK(memcmp(values + i * unit, trace(expression, i, unit), unit) == 0);
    free(values);
    ckpt_dict_free(dict);
    evaluation_clear(&evaluation);
}

void fuzz_one(const char *bytes, size_t size)
{
    struct export_plan plan = {0};
    bool fits = accepted(export_plan_parse(bytes, size, "fuzz", &plan, &err)) &&
                accepted(export_plan_fit(&plan, sources, "fuzz", &err));
    CHECK(!fits || plan.refusal || plan.file_count);
    for (size_t i = 0; fits && i < plan.file_count; i++) {
        char *wrapped = mem_format("/%s/", plan.files[i].name);
        CHECK(wrapped && !strstr(wrapped, "/.") && !strstr(wrapped, "//"));
        mem_free(wrapped);
        for (size_t j = 0; j < plan.files[i].count; j++)
            check_values(&plan.files[i].tensors[j]);
    }
    export_plan_clear(&plan);
}
