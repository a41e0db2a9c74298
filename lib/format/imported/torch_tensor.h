/* The values in a pickle that stand for torch's tensors and storages. */
#pragma once

#include "format/imported/pickled_array.h"

/* What a persistent id says of a storage. */
struct torch_storage {
    const char *key;
    const char *dtype; /* torch's name for it */
    uint64_t elements, bytes;
    uint64_t start; /* of the part that is meant: not 0 only before torch 0.4 */
};

/* False for anything else, such as the id under which an old file has the source of a class. */
bool torch_read_storage(const struct pickle_value *value, struct torch_storage *storage);

bool torch_is_tensor(const struct pickle_value *value);

/* Refuses by name a tensor that is not a view of numbers, such as a sparse one. */
MUST_CHECK ckpt_status torch_read_tensor(const struct pickled *file,
                                         const struct pickle_value *value, struct array *array,
                                         struct array_axes *axes, ckpt_error *err);
