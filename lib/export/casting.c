/* Casting a model's tensors to the dtype of its export, and saying what that has cost. */
#include "export/casting.h"

#include "base/alloc.h"
#include "tensor/dict.h"
#include "tensor/losses.h"
#include "tensor/scales.h"

struct cast_request {
    struct casting *casting;
    ckpt_dict *tensors;
    ckpt_dtype dtype;
    bool *is_scale;
};

static ckpt_status cast_tensor(const struct cast_request *request, size_t index, ckpt_error *err)
{
    struct casting *casting = request->casting;
    ckpt_tensor *tensor = &dict_tensors(request->tensors)[index];
    if (tensor->dtype == request->dtype || !cast_supports(tensor->dtype) ||
        request->is_scale[index])
        return CKPT_OK;
    if (!casting->views &&
        !(casting->views = mem_zeroed(ckpt_dict_count(request->tensors), sizeof *casting->views)))
        return error_no_memory(err);
    *tensor = cast_view_init(&casting->views[index], tensor, request->dtype);
    casting->views[index].counts_underflows = true;
    return CKPT_OK;
}

/* A nested state also stores lists and scalars as tensors, and those must keep their dtype. */
static ckpt_status cast_nested(const struct cast_request *request, const ckpt_dict *stored,
                               ckpt_error *err)
{
    ckpt_tree *tree;
    const ckpt_node *node;
    ckpt_status status = ckpt_dict_unflatten(stored, &tree, err);
    for (uint64_t i = 0; status == CKPT_OK && (node = ckpt_tree_at(tree, i)); i++)
        if (node->kind == CKPT_NODE_TENSOR)
            status = cast_tensor(request, dict_index(request->tensors, node->tensor->name), err);
    ckpt_tree_free(tree);
    return status;
}

static ckpt_status cast_flat(const struct cast_request *request, ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(request->tensors); i++)
        TRY(cast_tensor(request, i, err));
    return CKPT_OK;
}

ckpt_status casting_start(struct casting *casting, ckpt_dict *tensors, const ckpt_dict *stored,
                          ckpt_dtype dtype, ckpt_error *err)
{
    if (!dtype)
        return CKPT_OK;
    struct cast_request request = {casting, tensors, dtype, NULL};
    ckpt_status status = scales_find(tensors, &request.is_scale, err);
    if (status == CKPT_OK)
        status = dict_tree(tensors) ? cast_nested(&request, stored, err) : cast_flat(&request, err);
    mem_free(request.is_scale);
    return status;
}

ckpt_status casting_report(const struct casting *casting, const ckpt_dict *tensors,
                           const char *where, struct strings *warnings, ckpt_error *err)
{
    struct losses losses = {.where = where, .noun = "values", .warnings = warnings};
    for (size_t i = 0; casting->views && i < ckpt_dict_count(tensors); i++)
        TRY(losses_add(&losses, ckpt_dict_at(tensors, i), casting->views[i].overflows,
                       casting->views[i].underflows, err));
    return losses_finish(&losses, err);
}

void casting_clear(struct casting *casting)
{
    mem_free(casting->views);
    casting->views = NULL;
}
