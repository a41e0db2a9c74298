/* Comparing two readers, name by name. A chunk is a range of the elements of one name. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "os/thread.h"
#include "read/entry.h"
#include "read/reader.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"
#include "transform/elements.h"

/* In elements: what a chunk covers, and how much of that is looked at while it is in cache. */
#define CHUNK (1U << 20)
#define PIECE (1U << 14)

enum { BEFORE, AFTER, SIDES };

struct diff_stats {
    double largest;
    uint64_t differing;
    uint64_t nans[SIDES];
    bool bytes_differ;
};

struct tensor_pair {
    const ckpt_tensor *sides[SIDES]; /* streams, or NULL where the name is absent */
    size_t first_chunk;
    struct diff_stats stats;
};

struct diff {
    ckpt_dict *streams[SIDES];
    struct tensor_pair *pairs;
    size_t count;
    size_t chunks;
    os_mutex mutex; /* guards the findings */
};

/* One side's part of a pipeline's buffer. A complex element takes two of the values. */
struct diff_piece {
    char bytes[PIECE * sizeof(double)];
    double values[PIECE * 2];
};

_Static_assert(SIDES * sizeof(struct diff_piece) <= PIPELINE_BUFFER, "both pieces fit in a buffer");

static uint64_t element_count(const ckpt_tensor *tensor)
{
    return tensor ? tensor->bytes * 8 / ckpt_dtype_bits(tensor->dtype) : 0;
}

/* How many of the `most` elements from `start` on there are. */
static size_t elements_within(const ckpt_tensor *tensor, uint64_t start, size_t most)
{
    uint64_t count = element_count(tensor);
    return start < count ? min_u64(count - start, most) : 0;
}

static uint64_t bytes_of(const ckpt_tensor *tensor, uint64_t elements)
{
    return elements ? elements * ckpt_dtype_bits(tensor->dtype) / 8 : 0;
}

static bool is_comparable(const struct tensor_pair *pair)
{
    const ckpt_tensor *a = pair->sides[BEFORE], *b = pair->sides[AFTER];
    return a && b && shape_equal(a, b) &&
           (a->dtype == b->dtype ||
            (elements_are_floats(a->dtype) && elements_are_floats(b->dtype)));
}

static bool is_nan_pair(const double *parts)
{
    return isnan(parts[0]) || isnan(parts[1]);
}

/* Gives the values of floats and complex numbers, and returns how many elements are NaN. */
static uint64_t decode_piece(struct diff_piece *piece, ckpt_dtype dtype, size_t count)
{
    uint64_t nans = 0;
    if (dtype == CKPT_C64) {
        elements_to_doubles(piece->values, piece->bytes, CKPT_F32, 2 * count);
        for (size_t i = 0; i < count; i++)
            nans += is_nan_pair(&piece->values[2 * i]);
    } else if (elements_are_floats(dtype)) {
        elements_to_doubles(piece->values, piece->bytes, dtype, count);
        for (size_t i = 0; i < count; i++)
            nans += isnan(piece->values[i]) != 0;
    }
    return nans;
}

/* Not just a subtraction, which makes NaN of equal infinities. */
static double gap(double a, double b)
{
    return a == b ? 0 : fabs(a - b);
}

/* A `distance` of NaN is never the largest. */
static void count_difference(struct diff_stats *stats, double distance, bool both_nan)
{
    stats->differing += distance != 0 && !both_nan;
    stats->largest = distance > stats->largest ? distance : stats->largest;
}

static void compare_floats(const double *a, const double *b, size_t count, struct diff_stats *stats)
{
    for (size_t i = 0; i < count; i++)
        count_difference(stats, gap(a[i], b[i]), isnan(a[i]) && isnan(b[i]));
}

static void compare_complex(const double *a, const double *b, size_t count,
                            struct diff_stats *stats)
{
    for (size_t i = 0; i < count; i++, a += 2, b += 2)
        if (is_nan_pair(a) || is_nan_pair(b))
            count_difference(stats, NAN, is_nan_pair(a) && is_nan_pair(b));
        else
            count_difference(stats, hypot(gap(a[0], b[0]), gap(a[1], b[1])), false);
}

static void compare_integers(const struct diff_piece *pieces, ckpt_dtype dtype, size_t count,
                             struct diff_stats *stats)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t a = elements_ordinal(pieces[BEFORE].bytes, dtype, i);
        uint64_t b = elements_ordinal(pieces[AFTER].bytes, dtype, i);
        count_difference(stats, (double)(max_u64(a, b) - min_u64(a, b)), false);
    }
}

static void compare_pieces(const struct tensor_pair *pair, const struct diff_piece *pieces,
                           size_t count, struct diff_stats *stats)
{
    const ckpt_tensor *before = pair->sides[BEFORE];
    if (before->dtype == pair->sides[AFTER]->dtype &&
        memcmp(pieces[BEFORE].bytes, pieces[AFTER].bytes, bytes_of(before, count)) == 0)
        return;
    stats->bytes_differ = true;
    if (before->dtype == CKPT_C64)
        compare_complex(pieces[BEFORE].values, pieces[AFTER].values, count, stats);
    else if (elements_are_floats(before->dtype))
        compare_floats(pieces[BEFORE].values, pieces[AFTER].values, count, stats);
    else
        compare_integers(pieces, before->dtype, count, stats);
}

/* What cannot be compared is read all the same, for its NaNs and its checksum. */
static ckpt_status examine_piece(const struct tensor_pair *pair, uint64_t start,
                                 struct diff_piece *pieces, struct diff_stats *stats,
                                 ckpt_error *err)
{
    size_t count = 0;
    for (int side = 0; side < SIDES; side++) {
        const ckpt_tensor *tensor = pair->sides[side];
        if (!(count = elements_within(tensor, start, PIECE)))
            continue;
        TRY(tensor_get(tensor, bytes_of(tensor, start), pieces[side].bytes, bytes_of(tensor, count),
                       err));
        stats->nans[side] += decode_piece(&pieces[side], tensor->dtype, count);
    }
    if (count && is_comparable(pair))
        compare_pieces(pair, pieces, count, stats);
    return CKPT_OK;
}

/* The pair that `chunk` belongs to, and the element that it starts at. */
static struct tensor_pair *locate(const struct diff *diff, size_t chunk, uint64_t *start)
{
    struct tensor_pair *pair = diff->pairs;
    for (size_t left = diff->count; left > 1; left -= left / 2)
        if (pair[left / 2].first_chunk <= chunk)
            pair += left / 2;
    *start = (uint64_t)(chunk - pair->first_chunk) * CHUNK;
    return pair;
}

static ckpt_status examine_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct diff *diff = context;
    struct diff_stats stats = {0};
    uint64_t start = 0;
    struct tensor_pair *pair = locate(diff, chunk, &start);
    for (uint64_t at = start; at < start + CHUNK; at += PIECE)
        TRY(examine_piece(pair, at, buffer, &stats, err));

    struct diff_stats *all = &pair->stats;
    os_mutex_lock(&diff->mutex);
    all->largest = stats.largest > all->largest ? stats.largest : all->largest;
    all->differing += stats.differing;
    all->nans[BEFORE] += stats.nans[BEFORE];
    all->nans[AFTER] += stats.nans[AFTER];
    all->bytes_differ |= stats.bytes_differ;
    os_mutex_unlock(&diff->mutex);
    return CKPT_OK;
}

static uint64_t chunk_bytes(void *context, size_t chunk)
{
    uint64_t start = 0, bytes = 0;
    const struct tensor_pair *pair = locate(context, chunk, &start);
    for (int side = 0; side < SIDES; side++)
        bytes += bytes_of(pair->sides[side], elements_within(pair->sides[side], start, CHUNK));
    return bytes;
}

static void add_pair(struct diff *diff, const ckpt_tensor *before, const ckpt_tensor *after,
                     struct io *io)
{
    diff->pairs[diff->count++] = (struct tensor_pair){{before, after}, .first_chunk = diff->chunks};
    diff->chunks += round_up(max_u64(element_count(before), element_count(after)), CHUNK) / CHUNK;
    io_expect(io, (before ? before->bytes : 0) + (after ? after->bytes : 0));
}

static ckpt_status pair_names(struct diff *diff, struct io *io, ckpt_error *err)
{
    const ckpt_dict *before = diff->streams[BEFORE], *after = diff->streams[AFTER];
    const ckpt_tensor *tensor;
    diff->pairs = mem_zeroed(ckpt_dict_count(before) + ckpt_dict_count(after), sizeof *diff->pairs);
    if (!diff->pairs)
        return error_no_memory(err);
    for (size_t i = 0; (tensor = ckpt_dict_at(before, i)); i++)
        add_pair(diff, tensor, ckpt_dict_find(after, tensor->name), io);
    for (size_t i = 0; (tensor = ckpt_dict_at(after, i)); i++)
        if (!ckpt_dict_find(before, tensor->name))
            add_pair(diff, NULL, tensor, io);
    return CKPT_OK;
}

static ckpt_status examine(struct diff *diff, const ckpt_reader *before, const ckpt_reader *after,
                           ckpt_error *err)
{
    struct io io = io_start(reader_options(before));
    TRY(reader_stream(before, &diff->streams[BEFORE], err));
    TRY(reader_stream(after, &diff->streams[AFTER], err));
    TRY(pair_names(diff, &io, err));
    entry_warn_of_passed_over(before, "compared");
    entry_warn_of_passed_over(after, "compared");
    struct pipeline pipeline = {
        .chunks = diff->chunks, .context = diff, .fill = examine_chunk, .bytes = chunk_bytes};
    for (size_t i = 0; i < diff->count; i++)
        for (int side = 0; side < SIDES; side++)
            pipeline.one_thread |=
                diff->pairs[i].sides[side] && tensor_is_serial(diff->pairs[i].sides[side]);
    return pipeline_run(&pipeline, &io, err);
}

static int32_t change_of(const struct tensor_pair *pair)
{
    const ckpt_tensor *a = pair->sides[BEFORE], *b = pair->sides[AFTER];
    if (!a || !b)
        return a ? CKPT_DIFF_REMOVED : CKPT_DIFF_ADDED;
    bool same = a->dtype == b->dtype && shape_equal(a, b) && !pair->stats.bytes_differ;
    return same ? CKPT_DIFF_SAME : CKPT_DIFF_CHANGED;
}

/* The caller is given the reader's own tensor, which has no source. */
static const ckpt_tensor *without_data(const ckpt_reader *reader, const ckpt_tensor *stream)
{
    return stream ? ckpt_dict_find(ckpt_reader_contents(reader), stream->name) : NULL;
}

static ckpt_status compare(const ckpt_reader *before, const ckpt_reader *after,
                           ckpt_difference_fn each, void *context, ckpt_error *err)
{
    struct diff diff = {.mutex = OS_MUTEX_INIT};
    ckpt_status status = examine(&diff, before, after, err);
    for (size_t i = 0; status == CKPT_OK && i < diff.count; i++) {
        const struct tensor_pair *pair = &diff.pairs[i];
        ckpt_difference difference = {
            .size = sizeof difference,
            .change = change_of(pair),
            .before = without_data(before, pair->sides[BEFORE]),
            .after = without_data(after, pair->sides[AFTER]),
            .largest = is_comparable(pair) ? pair->stats.largest : NAN,
            .differing = pair->stats.differing,
            .nans_before = pair->stats.nans[BEFORE],
            .nans_after = pair->stats.nans[AFTER],
        };
        each(context, &difference);
    }
    os_mutex_destroy(&diff.mutex);
    mem_free(diff.pairs);
    ckpt_dict_free(diff.streams[BEFORE]);
    ckpt_dict_free(diff.streams[AFTER]);
    return status;
}

ckpt_status ckpt_diff(const ckpt_reader *before, const ckpt_reader *after, ckpt_difference_fn each,
                      void *context, ckpt_error *err)
{
    REQUIRE(before);
    REQUIRE(after);
    REQUIRE(each);
    ckpt_reader *weights[2] = {NULL};
    TRY(ckpt_reader_open_weights(before, ckpt_reader_contents(after), NULL, &weights[BEFORE], err));
    ckpt_status status =
        ckpt_reader_open_weights(after, ckpt_reader_contents(before), NULL, &weights[AFTER], err);
    if (status == CKPT_OK)
        status = compare(weights[BEFORE] ? weights[BEFORE] : before,
                         weights[AFTER] ? weights[AFTER] : after, each, context, err);
    ckpt_reader_free(weights[BEFORE]);
    ckpt_reader_free(weights[AFTER]);
    return status;
}
