/* The values in a pickle that stand for arrays. */
#pragma once

#include "format/imported/arrays.h"
#include "format/imported/pickle.h"

/* A pickle whose arrays are being read. */
struct pickled {
    const struct pickle *pickle;
    struct arrays *arrays;
    /* Gives the storage that torch.save has put under `key`. NULL if torch did not write it. */
    ckpt_status (*find_storage)(void *context, const char *key, struct storage **storage,
                                ckpt_error *err);
    void *context;
    bool big_endian; /* those storages are */
};

/* Sets the rank and the shape of `array` from a tuple of sizes. */
MUST_CHECK ckpt_status pickled_read_shape(const struct pickle_value *sizes, struct array *array,
                                          struct array_axes *axes, ckpt_error *err);

static inline ckpt_status pickled_refuse_array(ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "the pickle describes it wrongly");
}

bool pickled_is_ndarray(const struct pickle_value *value);

/* Leaves `array` without a dtype if its elements are not numbers. */
MUST_CHECK ckpt_status pickled_read_ndarray(const struct pickled *file,
                                            const struct pickle_value *value, struct array *array,
                                            struct array_axes *axes, ckpt_error *err);
