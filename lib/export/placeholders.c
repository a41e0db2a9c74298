/* Refusing a model whose weights were saved as empty placeholders. */
#include "export/placeholders.h"

#include <string.h>

#include "base/alloc.h"
#include "read/reader.h"
#include "tensor/cast.h"
#include "tensor/dict.h"

#define GATHER "as under ZeRO-3 or FSDP when the weights are not gathered"

static bool is_named_as_weight(const char *name)
{
    return strcmp(name, "weight") == 0 || text_ends_with(name, ".weight");
}

/* ZeRO-3 leaves buffers and small parameters whole, so only the matrices that remain count. */
ckpt_status placeholders_check(const ckpt_reader *source, struct filling *to, ckpt_error *err)
{
    const ckpt_dict *tensors = ckpt_reader_contents(source);
    const char *first = NULL;
    size_t filled = 0, matrices = 0, placeholders = 0;
    for (size_t i = 0; i < ckpt_dict_count(tensors); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(tensors, i);
        filled += tensor->bytes != 0;
        if (!is_named_as_weight(tensor->name))
            continue;
        matrices += tensor->bytes && tensor->rank >= 2;
        if (!tensor->bytes && tensor->rank == 1 && cast_supports(tensor->dtype) && !placeholders++)
            first = tensor->name;
    }
    /* Nested state may be all scalars. */
    if (!filled && (ckpt_dict_count(tensors) || !dict_tree(tensors)))
        return error_set(err, CKPT_INVALID,
                         "%s is no model: %s, " GATHER "; gather them before saving",
                         reader_path(source),
                         ckpt_dict_count(tensors) ? "every tensor is empty" : "it has no tensors");
    if (!placeholders)
        return CKPT_OK;
    if (placeholders >= matrices)
        return error_set(err, CKPT_INVALID,
                         "%s is no model: %zu of its weights are empty, such as \"%s\", " GATHER
                         "; gather them before saving",
                         reader_path(source), placeholders, first);
    return filling_warn(to,
                        mem_format("%s: %zu of the weights are empty, such as \"%s\", " GATHER,
                                   to->shown, placeholders, first),
                        err);
}
