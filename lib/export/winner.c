/* The export that is kept of a winner: whether it is due, or the one in place stays. */
#include "export/winner.h"

#include <math.h>

#include "export/destination.h"
#include "export/export.h"
#include "io/replace.h"
#include "policy/retention.h"

double winner_score(const ckpt_checkpoint *checkpoint, const char *metric)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    struct candidate candidate = {.metric_count = info->metric_count,
                                  .metric_names = info->metric_names,
                                  .metric_values = info->metric_values};
    const double *score = retention_score(&candidate, metric);
    return score ? *score : NAN;
}

ckpt_status winner_beats_export(const ckpt_checkpoint *winner, const struct marker *marker,
                                const char *folder, const char *metric, int32_t mode, bool *beats,
                                ckpt_error *err)
{
    double theirs;
    if (!marker_score(marker, metric, &theirs))
        return error_set(err, CKPT_EXISTS,
                         "%s holds an export that has no score for \"%s\", and may be the better "
                         "model; remove it, or export to another folder",
                         folder, metric);
    *beats = retention_is_better(winner_score(winner, metric), theirs, mode);
    return CKPT_OK;
}

static ckpt_status compare(const struct marker *marker, const ckpt_checkpoint *winner,
                           const char *item, const ckpt_sweep_options *options, int32_t *outcome,
                           ckpt_error *err)
{
    if (!marker_is_of(marker, &winner->manifest)) {
        bool beats;
        TRY(winner_beats_export(winner, marker, options->export_to, options->metric, options->mode,
                                &beats, err));
        *outcome = beats ? CKPT_EXPORT_WRITTEN : CKPT_EXPORT_BETTER;
        return CKPT_OK;
    }
    /* After a late score the marker must follow, since later winners are measured by it. */
    double exported;
    if (marker_score(marker, options->metric, &exported) &&
        exported == winner_score(winner, options->metric) &&
        marker_has_options(marker, item, options->export_options))
        *outcome = CKPT_EXPORT_UNCHANGED;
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
        return error_append(err, status, WINNER_RESTORE_OR_REMOVE);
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
