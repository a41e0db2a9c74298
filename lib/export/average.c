/* Writing an average: which of its readers is the newest, and where the result goes. */
#include "transform/average.h"

#include "export/model_folder.h"
#include "io/local.h"
#include "read/reader.h"

static size_t find_newest(const ckpt_reader *const *readers, size_t count)
{
    size_t newest = 0;
    int64_t highest = 0;
    for (size_t i = 0; i < count; i++) {
        const ckpt_checkpoint *checkpoint = reader_origin(readers[i])->checkpoint;
        int64_t step = checkpoint ? ckpt_checkpoint_describe(checkpoint)->step : -1;
        if (step < 0)
            return count - 1;
        if (step >= highest) {
            highest = step;
            newest = i;
        }
    }
    return newest;
}

ckpt_status ckpt_average(const ckpt_reader *const *readers, const double *weights, uint64_t count,
                         const char *destination, const ckpt_export_options *options,
                         ckpt_error *err)
{
    if (count == 0)
        return error_set(err, CKPT_INVALID, "an average needs at least one source");
    REQUIRE(readers);
    REQUIRE_PATH(destination);
    for (size_t i = 0; i < count; i++)
        REQUIRE(readers[i]);
    struct export_request request = {.io = reader_options(readers[0]), .destination = destination};
    TRY(model_folder_read_options(&request.options, options, false, err));

    struct average average = {
        .readers = readers,
        .weights = weights,
        .count = count,
        .newest = find_newest(readers, count),
        .dtype = request.options.dtype,
    };
    ckpt_status status = average_open(&average, err);
    if (status == CKPT_OK) {
        request.tensors = average.tensors;
        request.source = readers[average.newest];
        status = model_folder_export(&request, err);
    }
    if (status == CKPT_OK)
        average_warn_of_overflows(&average, destination);
    average_clear(&average);
    return status;
}
