/* Writing an average: what is read of each source, which is the newest, and where it all goes. */
#include "transform/average.h"

#include "base/alloc.h"
#include "base/text.h"
#include "export/model_folder.h"
#include "export/planned.h"
#include "read/entry.h"
#include "read/reader.h"
#include "store/location.h"
#include "tensor/dict.h"
#include "transform/weights.h"

struct sources {
    const ckpt_reader *const *given;
    size_t count, newest;
    ckpt_reader **entries;        /* the weights of each Lightning checkpoint; else NULL */
    const ckpt_reader **averaged; /* those, or else the given ones */
};

static ckpt_status read_step(const ckpt_reader *reader, int64_t *step, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = reader_origin(reader)->checkpoint;
    struct lightning_state state;
    TRY(entry_describe(reader, &state, err));
    *step = checkpoint ? ckpt_checkpoint_describe(checkpoint)->step : state.step;
    return CKPT_OK;
}

static ckpt_status find_newest(struct sources *sources, ckpt_error *err)
{
    int64_t highest = 0;
    for (size_t i = 0; i < sources->count; i++) {
        int64_t step = -1;
        TRY(read_step(sources->given[i], &step, err));
        if (step < 0) {
            sources->newest = sources->count - 1;
            break;
        }
        if (step >= highest) {
            highest = step;
            sources->newest = i;
        }
    }
    return CKPT_OK;
}

static ckpt_status open_sources(struct sources *sources, ckpt_error *err)
{
    sources->entries = (ckpt_reader **)mem_zeroed(sources->count, sizeof(ckpt_reader *));
    sources->averaged = (const ckpt_reader **)mem_zeroed(sources->count, sizeof(ckpt_reader *));
    if (!sources->entries || !sources->averaged)
        return error_no_memory(err);
    for (size_t i = 0; i < sources->count; i++) {
        TRY(weights_open_by_rules(sources->given[i], NULL, false, &sources->entries[i], err));
        sources->averaged[i] = sources->entries[i] ? sources->entries[i] : sources->given[i];
    }
    return find_newest(sources, err);
}

static void close_sources(struct sources *sources)
{
    for (size_t i = 0; sources->entries && i < sources->count; i++)
        ckpt_reader_free(sources->entries[i]);
    mem_free((void *)sources->entries);
    mem_free((void *)sources->averaged);
}

/* Writes the Lightning checkpoint `whole`, with the means in place of the tensors of `entry`. */
static ckpt_status write_within(const ckpt_reader *whole, const ckpt_reader *entry,
                                const ckpt_dict *means, struct export_request *request,
                                ckpt_error *err)
{
    request->source = whole;
    TRY(reader_stream(whole, &request->tensors, err));
    for (size_t i = 0; i < ckpt_dict_count(means); i++) {
        ckpt_tensor *place = &dict_tensors(request->tensors)[entry_position(entry, i)];
        const char *name = place->name;
        *place = *ckpt_dict_at(means, i);
        place->name = name;
    }
    ckpt_status status = model_folder_export(request, err);
    ckpt_dict_free(request->tensors);
    return status;
}

static ckpt_status write_means(const struct sources *sources, ckpt_dict *means,
                               struct export_request *request, ckpt_error *err)
{
    const ckpt_reader *whole = sources->given[sources->newest];
    const ckpt_reader *entry = sources->entries[sources->newest];
    if (entry && text_ends_with(request->destination, LIGHTNING_SUFFIX))
        return write_within(whole, entry, means, request, err);
    if (entry)
        TRY(weights_warn_of_rest(whole, request->destination, err));
    request->tensors = means;
    request->source = sources->averaged[sources->newest];
    return model_folder_export(request, err);
}

/* Whether only some sources are checkpoints that an export would give other names. */
static bool mixes_namings(const struct sources *sources)
{
    size_t planned = 0;
    for (size_t i = 0; i < sources->count; i++)
        planned += planned_find(sources->given[i]) != NULL;
    return planned && planned < sources->count;
}

static ckpt_status write_average(const struct sources *sources, const double *weights,
                                 struct export_request *request, ckpt_error *err)
{
    struct average average = {
        .readers = sources->averaged,
        .weights = weights,
        .count = sources->count,
        .newest = sources->newest,
        .dtype = request->options.dtype,
    };
    request->average = &average;
    ckpt_status status = average_open(&average, err);
    if (status == CKPT_MISMATCH && mixes_namings(sources))
        status = error_append(err, status,
                              "; a checkpoint has the names that the model had in memory, so "
                              "export it, and average the export");
    if (status == CKPT_OK)
        status = write_means(sources, average.tensors, request, err);
    request->average = NULL;
    average_clear(&average);
    return status;
}

ckpt_status ckpt_average(const ckpt_reader *const *readers, const double *weights, uint64_t count,
                         const char *destination, const ckpt_export_options *options,
                         ckpt_error *err)
{
    if (count == 0)
        return error_set(err, CKPT_INVALID, "an average needs at least one source");
    REQUIRE(readers);
    REQUIRE_LOCATION(destination);
    for (size_t i = 0; i < count; i++)
        REQUIRE(readers[i]);
    struct export_request request = {.io = reader_options(readers[0]), .destination = destination};
    TRY(model_folder_read_options(&request.options, options, false, err));

    struct sources sources = {.given = readers, .count = count};
    ckpt_status status = open_sources(&sources, err);
    if (status == CKPT_OK)
        status = write_average(&sources, weights, &request, err);
    close_sources(&sources);
    return status;
}
