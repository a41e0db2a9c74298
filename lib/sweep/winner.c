/* The export that a sweep keeps of its winner: whether it is due, or the one in place stays. */
#include "sweep/winner.h"

#include <math.h>

#include "export/destination.h"
#include "export/export.h"
#include "io/replace.h"
#include "policy/retention.h"

static double score_of(const ckpt_checkpoint *checkpoint, const char *metric)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    struct candidate candidate = {.metric_count = info->metric_count,
                                  .metric_names = info->metric_names,
                                  .metric_values = info->metric_values};
    const double *score = retention_score(&candidate, metric);
    return score ? *score : NAN;
}

static ckpt_status compare(const struct marker *marker, const ckpt_checkpoint *winner,
                           const char *item, const ckpt_sweep_options *options, int32_t *outcome,
                           ckpt_error *err)
{
    double ours = score_of(winner, options->metric), theirs = NAN;
    bool scored = marker_score(marker, options->metric, &theirs);
    if (marker_is_of(marker, &winner->manifest)) {
        /* After a late score the marker must follow, since later winners are measured by it. */
        if (ours == theirs && marker_has_options(marker, item, options->export_options))
            *outcome = CKPT_EXPORT_UNCHANGED;
    } else if (!scored) {
        return error_set(err, CKPT_EXISTS,
                         "%s holds an export that has no score for \"%s\", and may be the better "
                         "model; remove it, or export to another folder",
                         options->export_to, options->metric);
    } else if (!retention_is_better(ours, theirs, options->mode)) {
        *outcome = CKPT_EXPORT_BETTER;
    }
    return CKPT_OK;
}

/* An export that is to stay must be whole. If the winner is its source, it can be made again. */
static ckpt_status check_whole(const struct marker *marker, const char *folder, struct io *io,
                               int32_t *outcome, ckpt_error *err)
{
    ckpt_status status = destination_verify(folder, marker, io, err);
    if (status != CKPT_DAMAGED)
        return status;
    if (*outcome == CKPT_EXPORT_BETTER)
        return error_append(err, status,
                            "; this export was no worse than the winner, so restore or remove it");
    *outcome = CKPT_EXPORT_WRITTEN;
    return CKPT_OK;
}

ckpt_status winner_check_export(const ckpt_checkpoint *winner, const ckpt_sweep_options *options,
                                struct io *io, int32_t *outcome, ckpt_error *err)
{
    const char *item;
    struct path folder;
    struct marker marker = {0};
    *outcome = CKPT_EXPORT_WRITTEN;
    TRY(export_choose_item(winner, options->export_options, &item, err));
    TRY(destination_locate(options->export_to, &folder, err));
    struct stand_in stand_in; /* which a dry run leaves where it is */
    TRY(replace_find_stand_in(folder.text, &stand_in, err));
    if (stand_in.found)
        folder = stand_in.pending;
    ckpt_status status = destination_read_marker(folder.text, &marker, err);
    if (status == CKPT_OK && marker.json)
        status = compare(&marker, winner, item, options, outcome, err);
    if (status == CKPT_OK && *outcome != CKPT_EXPORT_WRITTEN)
        status = check_whole(&marker, folder.text, io, outcome, err);
    if (status == CKPT_OK && *outcome == CKPT_EXPORT_WRITTEN)
        status = destination_check(folder.text, io, err);
    marker_clear(&marker);
    return status;
}
