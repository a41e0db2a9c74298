/* Finding the tensors that give quantised weights their meaning. */
#include "tensor/scales.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/text.h"
#include "tensor/cast.h"

/* A counter, an index or a mask is no quantised weight. */
static bool is_quantised(const ckpt_tensor *tensor)
{
    ckpt_dtype dtype = tensor->dtype;
    bool is_packed = text_ends_with(tensor->name, ".quantized_data"); /* torchao's NF4 is flat */
    return (tensor->rank >= 2 || is_packed) && !cast_supports(dtype) && dtype != CKPT_I64 &&
           dtype != CKPT_BOOL && dtype != CKPT_C64;
}

static bool is_named_as_scale(const char *last)
{
    static const char *const words[] = {
        "scale",     "absmax",   "amax",   "zero_point",          "zeros", "SCB",
        "quant_map", "codebook", "biases", "quantization_factor", "nf4"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strstr(last, words[i]))
            return true;
    return false;
}

/* The start of a tensor's name, up to a dot. */
struct module {
    const char *name;
    size_t length;
};

/* The module, without any last part that only holds the settings of its parent. */
static struct module module_of(const char *name, const char *dot)
{
    static const char *const holders[] = {".weight", "_quantizer"};
    struct module module = {name, dot ? (size_t)(dot - name) + 1 : 0};
    for (size_t i = 0; dot && i < COUNT_OF(holders); i++) {
        size_t length = strlen(holders[i]);
        if (module.length > length && memcmp(dot - length, holders[i], length) == 0) {
            const char *before = memrchr(name, '.', module.length - 1);
            return (struct module){name, before ? (size_t)(before - name) + 1 : 0};
        }
    }
    return module;
}

static int compare_module(const void *key, const void *element)
{
    const struct module *module = key;
    return strncmp(module->name, *(const char *const *)element, module->length);
}

static ckpt_status mark_scales(const ckpt_dict *dict, struct strings *quantised, bool *is_scale,
                               ckpt_error *err)
{
    bool any_at_top = false;
    for (size_t i = 0; i < ckpt_dict_count(dict); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(dict, i);
        if (!is_quantised(tensor))
            continue;
        any_at_top |= !strchr(tensor->name, '.');
        TRY(strings_add(quantised, tensor->name, err));
    }
    strings_sort(quantised);
    for (size_t i = 0; quantised->count && i < ckpt_dict_count(dict); i++) {
        const char *name = ckpt_dict_at(dict, i)->name, *dot = strrchr(name, '.');
        if (!is_named_as_scale(dot ? dot : name))
            continue;
        struct module module = module_of(name, dot);
        is_scale[i] = module.length ? bsearch(&module, (void *)quantised->at, quantised->count,
                                              sizeof *quantised->at, compare_module) != NULL
                                    : any_at_top;
    }
    return CKPT_OK;
}

ckpt_status scales_find(const ckpt_dict *dict, bool **is_scale, ckpt_error *err)
{
    *is_scale = mem_zeroed(ckpt_dict_count(dict), sizeof **is_scale);
    if (!*is_scale)
        return error_no_memory(err);
    struct strings quantised = {0};
    ckpt_status status = mark_scales(dict, &quantised, *is_scale, err);
    strings_clear(&quantised);
    return status;
}
