/* Filling a caller's tensors: matching them with what is stored, and then reading. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "read/by_tensor.h"
#include "read/catalog.h"
#include "read/overlaps.h"
#include "read/route.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

#define NAMES_SHOWN 4

/* How many names one dict has that another lacks, and the first few. */
struct absent_names {
    size_t count;
    char names[400];
};

/* What is to be read for a dict of targets. */
struct fill_plan {
    struct read_request *requests;
    size_t count;
    uint64_t tied_bytes; /* stored, but not read, since a tied target fills the same memory */
};

static struct absent_names find_absent(const ckpt_dict *dict, const ckpt_dict *other)
{
    struct absent_names absent = {0};
    for (size_t i = 0; i < ckpt_dict_count(dict); i++) {
        const char *name = ckpt_dict_at(dict, i)->name;
        if (dict_index(other, name) != DICT_ABSENT || ++absent.count > NAMES_SHOWN + 1)
            continue;
        size_t used = strlen(absent.names);
        (void)snprintf(absent.names + used, sizeof absent.names - used,
                       absent.count > NAMES_SHOWN ? "%s..." : "%s\"%s\"", used ? ", " : "", name);
    }
    return absent;
}

ckpt_status reader_check_names(const ckpt_reader *reader, const ckpt_dict *stored,
                               const ckpt_dict *targets, bool exact, ckpt_error *err)
{
    struct absent_names missing = find_absent(targets, stored);
    struct absent_names unexpected =
        exact ? find_absent(stored, targets) : (struct absent_names){0};
    if (!missing.count && !unexpected.count)
        return CKPT_OK;

    ckpt_status status = exact ? CKPT_MISMATCH : CKPT_NOT_FOUND;
    error_fill(err, status, 0, "%s", reader->path);
    if (missing.count)
        error_append(err, status, " lacks %zu tensor%s (%s)%s", missing.count,
                     missing.count == 1 ? "" : "s", missing.names, unexpected.count ? " and" : "");
    if (unexpected.count)
        error_append(err, status, " holds %zu unexpected tensor%s (%s)", unexpected.count,
                     unexpected.count == 1 ? "" : "s", unexpected.names);
    return status;
}

static ckpt_status check_target(const struct location *location, const ckpt_tensor *target,
                                ckpt_error *err)
{
    TRY(catalog_check_dtype(location, target, err));
    ckpt_tensor whole = tensor_whole(target);
    if (!shape_equal(location->tensor, &whole))
        return error_set(err, CKPT_MISMATCH, "%s: \"%s\" is %s in the file and %s in the target",
                         location->file->path, target->name, shape_text(location->tensor).text,
                         shape_text(&whole).text);
    struct box box = box_of(target);
    TRY(catalog_check_opened(location, &box, err));
    return tensor_check_target(target, err);
}

static ckpt_status compare_bytes(const struct location *a, const struct location *b, bool *equal,
                                 ckpt_error *err)
{
    uint64_t bytes = a->tensor->bytes;
    size_t stride = min_u64(bytes, dtype_round_down(a->tensor->dtype, PIPELINE_STRIDE));
    char *buffer = mem_alloc(2 * stride);
    ckpt_status status = buffer ? CKPT_OK : error_no_memory(err);
    *equal = true;
    for (uint64_t done = 0; status == CKPT_OK && *equal && done < bytes; done += stride) {
        size_t length = min_u64(stride, bytes - done);
        status = by_tensor_peek(a, done, buffer, length, err);
        if (status == CKPT_OK)
            status = by_tensor_peek(b, done, buffer + stride, length, err);
        *equal = status == CKPT_OK && memcmp(buffer, buffer + stride, length) == 0;
    }
    mem_free(buffer);
    return status;
}

ckpt_status reader_check_tied(const ckpt_reader *reader, const struct location *a,
                              const struct location *b, ckpt_error *err)
{
    bool equal = a->tensor->dtype == b->tensor->dtype && shape_equal(a->tensor, b->tensor);
    if (equal && a->stored != b->stored && !catalog_compare_checksums(a, b, &equal))
        TRY(compare_bytes(a, b, &equal, err));
    if (!equal)
        return error_set(err, CKPT_MISMATCH,
                         "%s: \"%s\" and \"%s\" are stored with different values, but their "
                         "targets are the same memory; untie them or load only one",
                         reader->path, a->tensor->name, b->tensor->name);
    return CKPT_OK;
}

static ckpt_status list_requests(const ckpt_reader *reader, const ckpt_dict *targets,
                                 const size_t *tied_to, struct fill_plan *plan, ckpt_error *err)
{
    size_t count = ckpt_dict_count(targets);
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *target = ckpt_dict_at(targets, i);
        const struct location *location = catalog_find(reader, target->name);
        TRY(check_target(location, target, err));
        if (tied_to[i] == i)
            plan->requests[plan->count++] =
                (struct read_request){.location = location->stored, .target = target};
    }
    /* Only now is every tied tensor known to be stored with the same size. */
    for (size_t i = 0; i < count; i++) {
        if (tied_to[i] == i)
            continue;
        const struct location *filled =
            catalog_find(reader, ckpt_dict_at(targets, tied_to[i])->name);
        const struct location *skipped = catalog_find(reader, ckpt_dict_at(targets, i)->name);
        TRY(reader_check_tied(reader, filled, skipped, err));
        if (skipped == skipped->stored && skipped != filled->stored)
            plan->tied_bytes += ckpt_dict_at(targets, i)->bytes;
    }
    return CKPT_OK;
}

/* The caller frees plan->requests, also on failure. */
static ckpt_status plan_fill(const ckpt_reader *reader, const ckpt_dict *targets, bool exact,
                             struct fill_plan *plan, ckpt_error *err)
{
    TRY(reader_check_names(reader, reader->contents, targets, exact, err));
    size_t count = ckpt_dict_count(targets);
    size_t *tied_to = mem_zeroed(count, sizeof *tied_to);
    plan->requests = mem_zeroed(count, sizeof *plan->requests);
    ckpt_status status =
        tied_to && plan->requests ? dict_find_tied(targets, tied_to, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = list_requests(reader, targets, tied_to, plan, err);
    mem_free(tied_to);
    return status;
}

ckpt_status reader_check(const ckpt_reader *reader, const ckpt_dict *targets, bool exact,
                         ckpt_error *err)
{
    struct fill_plan plan = {0};
    ckpt_status status = plan_fill(reader, targets, exact, &plan, err);
    mem_free(plan.requests);
    return status;
}

ckpt_status reader_measure(const ckpt_reader *reader, const ckpt_dict *targets, uint64_t *bytes,
                           ckpt_error *err)
{
    struct fill_plan plan = {0};
    ckpt_status status = plan_fill(reader, targets, false, &plan, err);
    *bytes = status == CKPT_OK ? route_sort(plan.requests, plan.count) + plan.tied_bytes : 0;
    mem_free(plan.requests);
    return status;
}

static ckpt_status fill_targets(const ckpt_reader *reader, const ckpt_dict *targets, bool whole_job,
                                struct io *io, ckpt_error *err)
{
    struct fill_plan plan = {0};
    ckpt_status status = plan_fill(reader, targets, false, &plan, err);
    if (status == CKPT_OK) {
        uint64_t bytes = route_sort(plan.requests, plan.count);
        if (whole_job)
            io_expect(io, bytes + plan.tied_bytes);
        status = route_read(plan.requests, plan.count, catalog_verifies(&io->options), io, err);
    }
    if (status == CKPT_OK && plan.tied_bytes)
        status = io_advance(io, plan.tied_bytes, err);
    mem_free(plan.requests);
    return status;
}

ckpt_status reader_read(const ckpt_reader *reader, const ckpt_dict *targets, struct io *io,
                        ckpt_error *err)
{
    return fill_targets(reader, targets, false, io, err);
}

ckpt_status ckpt_reader_read(const ckpt_reader *reader, const ckpt_dict *targets, ckpt_error *err)
{
    REQUIRE(reader);
    REQUIRE(targets);
    struct io io = io_start(&reader->options);
    struct overlap_item item = {.reader = reader, .targets = targets};
    ckpt_status status = overlaps_watch(&item, 1, err);
    if (status == CKPT_OK)
        status = fill_targets(reader, item.targets, true, &io, err);
    if (status == CKPT_OK)
        status = overlaps_check_filled(&item, 1, err);
    overlaps_clear(&item, 1);
    return status;
}
