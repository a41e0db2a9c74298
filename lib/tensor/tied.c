/* Finding tied tensors: those that are the same view of the same memory. */
#include "tensor/tied.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "tensor/block.h"
#include "tensor/dict.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int tensor_compare_views(const ckpt_tensor *a, const ckpt_tensor *b)
{
    int order = ORDER(tensor_memory(a), tensor_memory(b));
    order = order ? order : ORDER(a->data != NULL, b->data != NULL);
    order = order ? order : ORDER(a->dtype, b->dtype);
    order = order ? order : ORDER(a->rank, b->rank);
    order = order ? order : ORDER(a->strides != NULL, b->strides != NULL);
    for (uint32_t i = 0; !order && i < a->rank; i++) {
        order = ORDER(a->shape[i], b->shape[i]);
        /* A dimension of one is never stepped along. */
        if (!order && a->strides && b->strides && a->shape[i] > 1)
            order = ORDER(a->strides[i], b->strides[i]);
    }
    return order ? order : block_compare_places(a, b);
}

static int by_view_then_name(const void *left, const void *right)
{
    const ckpt_tensor *a = *(const ckpt_tensor *const *)left;
    const ckpt_tensor *b = *(const ckpt_tensor *const *)right;
    int order = tensor_compare_views(a, b);
    return order ? order : strcmp(a->name, b->name);
}

ckpt_status dict_find_tied(const ckpt_dict *dict, size_t *tied_to, ckpt_error *err)
{
    const ckpt_tensor *all = ckpt_dict_at(dict, 0);
    const ckpt_tensor **sorted = mem_zeroed(ckpt_dict_count(dict), sizeof(const ckpt_tensor *));
    if (!sorted)
        return error_no_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < ckpt_dict_count(dict); i++) {
        tied_to[i] = i;
        if (tensor_memory(&all[i]))
            sorted[count++] = &all[i];
    }
    qsort(sorted, count, sizeof(const ckpt_tensor *), by_view_then_name);
    for (size_t i = 1; i < count; i++)
        if (tensor_compare_views(sorted[i - 1], sorted[i]) == 0)
            tied_to[sorted[i] - all] = tied_to[sorted[i - 1] - all];
    mem_free(sorted);
    return CKPT_OK;
}
