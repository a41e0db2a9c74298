/* Averaging the weights that go along with the main model, or refusing what cannot be. */
#include "export/average_folder.h"

#include "base/alloc.h"
#include "export/destination.h"
#include "export/differing_configs.h"
#include "format/foreign/model_files.h"
#include "io/plain.h"
#include "os/folder.h"

#define OR_EXCLUDE "; exclude it, or average only sources that "

struct other_source {
    struct side_files side;
    struct companions companions;
};

static ckpt_status check_has_all(const struct companions *these, const char *folder,
                                 const struct companions *others, const ckpt_reader *other,
                                 ckpt_error *err)
{
    for (size_t i = 0; i < these->count; i++)
        if (!companions_find(others, these->at[i].stem))
            return error_set(err, CKPT_MISMATCH,
                             "cannot average %s/%s: no such file goes with %s" OR_EXCLUDE "have it",
                             folder, these->at[i].name, reader_path(other));
    return CKPT_OK;
}

static ckpt_status measure(const struct side_files *side, const char *name, struct io *io,
                           struct file_record *record, bool *found, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, side->folder, side_files_stored_name(side, name), err));
    TRY(os_stat(path.text, &info, err));
    *found = info.kind == OS_FILE;
    io_expect(io, *found ? info.size : 0);
    return *found ? plain_measure(path.text, io, record, err) : CKPT_OK;
}

/* Weights in another format can be copied only if that is their average. */
static ckpt_status check_identical(const struct average_folder *folder,
                                   const struct side_files *side, const char *name, struct io *io,
                                   ckpt_error *err)
{
    const struct average *average = folder->average;
    struct file_record ours = {0}, theirs = {0};
    bool found;
    TRY(measure(side, name, io, &ours, &found, err));
    for (size_t i = 0; i < average->count; i++) {
        const char *other = folder->sources[i].side.folder;
        if (i == average->newest)
            continue;
        if (other)
            TRY(measure(&folder->sources[i].side, name, io, &theirs, &found, err));
        if (!other || !found || ours.size != theirs.size || ours.crc != theirs.crc)
            return error_set(err, CKPT_MISMATCH,
                             "cannot average %s/%s: it is not safetensors, and %s does not come "
                             "with the same bytes" OR_EXCLUDE "share it",
                             side->folder, name, reader_path(average->readers[i]));
    }
    return CKPT_OK;
}

/* What the owner has added to an export that is averaged onto itself is no part of its model. */
static ckpt_status leave_out_added(struct side_files *side, ckpt_error *err)
{
    struct marker marker = {0};
    ckpt_status status = destination_read_marker(side->folder, &marker, err);
    for (size_t i = side->files.count; status == CKPT_OK && i-- > 0;)
        if (!file_records_contain(&marker.files, side->files.at[i].name))
            side_files_leave_out(side, i);
    marker_clear(&marker);
    return status;
}

static ckpt_status open_source(struct other_source *source, const ckpt_reader *reader,
                               const char *const *exclude, struct filling *to, ckpt_error *err)
{
    TRY(side_files_list(&source->side, reader_origin(reader), reader, to->shown, err));
    if (source->side.in_place)
        TRY(leave_out_added(&source->side, err));
    TRY(side_files_exclude(&source->side, exclude, NULL, err));
    return companions_open(&source->companions, &source->side, &to->io, err);
}

ckpt_status average_folder_open(struct average_folder *folder, const struct side_files *side,
                                const char *const *exclude, struct filling *to, ckpt_error *err)
{
    const struct average *average = folder->average;
    if (!(folder->sources = mem_zeroed(average->count, sizeof *folder->sources)))
        return error_no_memory(err);
    for (size_t i = 0; i < average->count; i++) {
        struct other_source *source = &folder->sources[i];
        if (i == average->newest)
            continue;
        source->side.plan = side->plan;
        TRY(open_source(source, average->readers[i], exclude, to, err));
        TRY(differing_configs_warn(side, &source->side, to, err));
        TRY(check_has_all(folder->newest, side->folder, &source->companions, average->readers[i],
                          err));
        TRY(check_has_all(&source->companions, source->side.folder, folder->newest,
                          average->readers[average->newest], err));
    }
    for (size_t i = 0; i < side->files.count; i++) {
        const char *name = side->files.at[i].name;
        bool may_be_weights =
            model_file_is_weights(name) || (!side->stem.text[0] && !folder->newest->count);
        if (may_be_weights && !model_file_is_text(name) && !model_file_is_training(name, false))
            TRY(check_identical(folder, side, name, &to->io, err));
    }
    return CKPT_OK;
}

static ckpt_status write_mean(struct average *average, const struct companion *companion,
                              const struct side_files *side, struct filling *to, ckpt_error *err)
{
    struct path where;
    TRY(average_open(average, err));
    TRY(companion_write(companion, average, side, to, err));
    TRY(path_join(&where, to->shown, companion->stem, err));
    return average_report(average, where.text, &to->warnings, err);
}

ckpt_status average_folder_write(const struct average_folder *folder, const struct side_files *side,
                                 struct filling *to, ckpt_error *err)
{
    const struct average *average = folder->average;
    const ckpt_reader **readers = mem_zeroed(average->count, sizeof(const ckpt_reader *));
    ckpt_status status = readers ? CKPT_OK : error_no_memory(err);
    for (size_t c = 0; status == CKPT_OK && c < folder->newest->count; c++) {
        const struct companion *companion = &folder->newest->at[c];
        for (size_t i = 0; i < average->count; i++)
            readers[i] =
                i == average->newest
                    ? companion->reader
                    : companions_find(&folder->sources[i].companions, companion->stem)->reader;
        struct average mean = {.readers = readers,
                               .weights = average->weights,
                               .count = average->count,
                               .newest = average->newest,
                               .dtype = average->dtype};
        status = write_mean(&mean, companion, side, to, err);
        average_clear(&mean);
    }
    mem_free((void *)readers);
    return status;
}

void average_folder_clear(struct average_folder *folder)
{
    for (size_t i = 0; folder->sources && i < folder->average->count; i++) {
        companions_clear(&folder->sources[i].companions);
        side_files_clear(&folder->sources[i].side);
    }
    mem_free(folder->sources);
}
