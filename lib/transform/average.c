/* The mean of several readers, as a dict that is computed while it is streamed. */
#include "transform/average.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "read/reader.h"
#include "tensor/cast.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "tensor/losses.h"
#include "tensor/scales.h"
#include "tensor/transfer.h"
#include "transform/elements.h"
#include "transform/mean.h"

/* What one thread holds of all the inputs together, however many: it stays in the CPU's cache. */
#define SCRATCH_BYTES (512U << 10)

/* One tensor that is averaged. */
struct averaged_tensor {
    const struct average *average;
    const char *name;
    struct mean mean;
    _Atomic uint64_t overflows, underflows;
    uint64_t elements;
    _Atomic uint64_t computed; /* once that is all of them, reads count no more losses */
};

static double weight_of(const struct average *average, size_t reader)
{
    return average->weights ? average->weights[reader] : 1;
}

static ckpt_status check_weights(const struct average *average, double *largest, ckpt_error *err)
{
    *largest = 0;
    for (size_t i = 0; i < average->count; i++) {
        double weight = weight_of(average, i);
        if (!isfinite(weight) || weight < 0)
            return error_set(err, CKPT_INVALID, "the weight of %s must be finite and not negative",
                             reader_path(average->readers[i]));
        *largest = weight > *largest ? weight : *largest;
    }
    if (*largest == 0)
        return error_set(err, CKPT_INVALID, "the weights of an average cannot all be zero");
    return CKPT_OK;
}

/* Scaling by a power of two is exact. A reader without weight is left unread, NaNs and all. */
static ckpt_status open_inputs(struct average *average, double largest, ckpt_error *err)
{
    average->inputs = mem_zeroed(average->count, sizeof(ckpt_dict *));
    average->scaled_weights = mem_zeroed(average->count, sizeof *average->scaled_weights);
    if (!average->inputs || !average->scaled_weights)
        return error_no_memory(err);
    int scale = ilogb(largest) + ilogb((double)average->count) + 2;
    for (size_t i = 0; i < average->count; i++) {
        average->scaled_weights[average->rows] = ldexp(weight_of(average, i), -scale);
        if (average->scaled_weights[average->rows] > 0)
            TRY(reader_stream(average->readers[i], &average->inputs[average->rows++], err));
    }
    return CKPT_OK;
}

static ckpt_status check_counterpart(const ckpt_tensor *tensor, const ckpt_reader *reader,
                                     const ckpt_reader *other, ckpt_error *err)
{
    const ckpt_tensor *theirs = ckpt_dict_find(ckpt_reader_contents(other), tensor->name);
    if (!theirs)
        return error_set(err, CKPT_MISMATCH,
                         "\"%s\" is in %s and not in %s; an average needs the same names in all",
                         tensor->name, reader_path(reader), reader_path(other));
    if (theirs->dtype != tensor->dtype || !shape_equal(theirs, tensor))
        return error_set(err, CKPT_MISMATCH,
                         "\"%s\" is %s %s in %s and %s %s in %s; an average needs the same dtypes "
                         "and shapes in all",
                         tensor->name, ckpt_dtype_name(tensor->dtype), shape_text(tensor).text,
                         reader_path(reader), ckpt_dtype_name(theirs->dtype),
                         shape_text(theirs).text, reader_path(other));
    return CKPT_OK;
}

static ckpt_status check_counterparts(struct average *average, const ckpt_reader *reader,
                                      const ckpt_tensor *tensor, ckpt_error *err)
{
    const ckpt_reader *newest = average->readers[average->newest];
    if (reader != newest)
        return check_counterpart(tensor, reader, newest, err);
    for (size_t i = 0; i < average->count; i++)
        TRY(check_counterpart(tensor, newest, average->readers[i], err));
    return CKPT_OK;
}

/* Averages `count` elements from `start` on into `to`, by way of `rows`. */
static ckpt_status average_piece(struct averaged_tensor *averaged, uint64_t start, size_t count,
                                 char *rows, char *to, ckpt_error *err)
{
    const size_t unit = dtype_unit(averaged->mean.from), length = count * unit;
    for (size_t i = 0; i < averaged->mean.rows; i++)
        TRY(tensor_get(ckpt_dict_find(averaged->average->inputs[i], averaged->name), start * unit,
                       rows + i * length, length, err));
    memset(rows + averaged->mean.rows * length, 0, MEAN_BLOCK * unit);
    struct mean_losses losses = mean_compute(&averaged->mean, to, rows, count);
    if (atomic_fetch_add(&averaged->computed, count) >= averaged->elements)
        return CKPT_OK;
    averaged->overflows += losses.overflows;
    averaged->underflows += losses.underflows;
    return CKPT_OK;
}

static ckpt_status read_averaged(void *context, uint64_t offset, void *buffer, uint64_t length,
                                 ckpt_error *err)
{
    struct averaged_tensor *averaged = context;
    const struct mean *mean = &averaged->mean;
    const size_t from_unit = dtype_unit(mean->from), to_unit = dtype_unit(mean->to);
    const size_t count = length / to_unit;
    /* An even number, which keeps the two parts of a complex element together. */
    size_t most = min_u64(count, max_u64(SCRATCH_BYTES / from_unit / mean->rows / 2, 1) * 2);
    char *rows = mem_alloc((mean->rows * most + MEAN_BLOCK) * from_unit);
    ckpt_status status = rows ? CKPT_OK : error_no_memory(err);
    for (size_t done = 0; status == CKPT_OK && done < count; done += most)
        status = average_piece(averaged, offset / to_unit + done, min_u64(most, count - done), rows,
                               (char *)buffer + done * to_unit, err);
    mem_free(rows);
    return status;
}

/* Puts the mean in place of the newest reader's tensor, unless that holds integers or booleans. */
static ckpt_status replace_with_mean(struct average *average, const ckpt_reader *reader,
                                     const ckpt_tensor *stored, ckpt_error *err)
{
    bool is_complex = stored->dtype == CKPT_C64;
    if (!is_complex && !elements_are_floats(stored->dtype))
        return CKPT_OK;
    if (!is_complex && !cast_supports(stored->dtype))
        return error_set(err, CKPT_MISMATCH,
                         "%s: \"%s\" is %s, which cannot be averaged apart from its scales; "
                         "average the weights before they are quantised",
                         reader_path(reader), stored->name, ckpt_dtype_name(stored->dtype));

    size_t index = dict_index(average->tensors, stored->name);
    /* Quantised integers are the newest reader's, and fit no other scales. */
    if (average->is_scale[index])
        return CKPT_OK;
    ckpt_tensor *tensor = &dict_tensors(average->tensors)[index];
    struct averaged_tensor *averaged = &average->averaged[index];
    if (average->dtype && !is_complex)
        tensor->dtype = average->dtype;
    averaged->average = average;
    averaged->name = tensor->name;
    averaged->mean = (struct mean){
        .rows = average->rows,
        .weights = average->scaled_weights,
        .from = is_complex ? CKPT_F32 : stored->dtype,
        .to = is_complex ? CKPT_F32 : tensor->dtype,
    };
    averaged->elements = stored->bytes / dtype_unit(averaged->mean.from);
    tensor->bytes = stored->bytes / dtype_unit(stored->dtype) * dtype_unit(tensor->dtype);
    for (size_t i = 0; i < average->rows; i++)
        if (tensor_is_serial(ckpt_dict_find(average->inputs[i], tensor->name)))
            tensor->flags &= ~(uint32_t)CKPT_TENSOR_CONCURRENT;
    tensor->source = read_averaged;
    tensor->context = averaged;
    return CKPT_OK;
}

typedef ckpt_status visitor(struct average *average, const ckpt_reader *reader,
                            const ckpt_tensor *tensor, ckpt_error *err);

/* Passes over the lists, bytes and typed scalars that a nested state stores as tensors. */
static ckpt_status visit_tensors(struct average *average, size_t index, visitor *visit,
                                 ckpt_error *err)
{
    const ckpt_reader *reader = average->readers[index];
    ckpt_tree *tree = NULL;
    const ckpt_node *node;
    ckpt_status status = ckpt_dict_unflatten(ckpt_reader_contents(reader), &tree, err);
    if (status != CKPT_OK)
        return error_prepend(err, status, "%s: ", reader_path(reader));
    for (uint64_t i = 0; status == CKPT_OK && (node = ckpt_tree_at(tree, i)); i++)
        if (node->kind == CKPT_NODE_TENSOR)
            status = visit(average, reader, node->tensor, err);
    ckpt_tree_free(tree);
    return status;
}

ckpt_status average_open(struct average *average, ckpt_error *err)
{
    double largest = 0;
    TRY(check_weights(average, &largest, err));
    for (size_t i = 0; i < average->count; i++)
        TRY(visit_tensors(average, i, check_counterparts, err));
    TRY(open_inputs(average, largest, err));
    TRY(reader_stream(average->readers[average->newest], &average->tensors, err));
    average->averaged = mem_zeroed(ckpt_dict_count(average->tensors), sizeof *average->averaged);
    if (!average->averaged)
        return error_no_memory(err);
    TRY(scales_find(average->tensors, &average->is_scale, err));
    return visit_tensors(average, average->newest, replace_with_mean, err);
}

ckpt_status average_report(const struct average *average, const char *where,
                           struct strings *warnings, ckpt_error *err)
{
    struct losses losses = {.where = where, .noun = "means", .warnings = warnings};
    for (size_t i = 0; i < ckpt_dict_count(average->tensors); i++)
        TRY(losses_add(&losses, ckpt_dict_at(average->tensors, i), average->averaged[i].overflows,
                       average->averaged[i].underflows, err));
    return losses_finish(&losses, err);
}

void average_clear(struct average *average)
{
    for (size_t i = 0; i < average->rows; i++)
        ckpt_dict_free(average->inputs[i]);
    ckpt_dict_free(average->tensors);
    mem_free(average->inputs);
    mem_free(average->scaled_weights);
    mem_free(average->averaged);
    mem_free(average->is_scale);
}
