/* ckpt_verify: reading all of a file, model folder, checkpoint, run or folder of .ckpt files. */
#include <string.h>

#include "checkpoint/identify.h"
#include "export/destination.h"
#include "format/foreign/entries.h"
#include "format/foreign/model_files.h"
#include "os/folder.h"
#include "read/locate.h"
#include "read/reader.h"
#include "remote/open.h"
#include "remote/view.h"
#include "run/job.h"
#include "run/run.h"
#include "run/scan.h"
#include "store/location.h"
#include "transform/weights.h"

struct verification {
    struct io io;
    ckpt_finding_fn each;
    void *context;
    ckpt_error first_failure;
};

/*
 * Reports one finding. Fails only if `problem` ends the whole call, rather than being about the
 * path.
 */
static ckpt_status report(struct verification *job, ckpt_finding finding, const ckpt_error *problem,
                          ckpt_error *err)
{
    if (finding.status == CKPT_CANCELLED || finding.status == CKPT_NO_MEMORY ||
        finding.status == CKPT_NOT_FOUND)
        return error_copy(err, problem);
    finding.size = sizeof(finding);
    if (finding.status != CKPT_OK) {
        finding.message = problem->message;
        if (job->first_failure.status == CKPT_OK)
            job->first_failure = *problem;
    }
    if (job->each)
        job->each(job->context, &finding);
    return CKPT_OK;
}

static ckpt_status check_reader(struct verification *job, const ckpt_reader *reader,
                                ckpt_finding *finding, ckpt_error *err)
{
    struct file_records files = {0};
    ckpt_status status = reader_records(reader, &files, err);
    finding->bytes = file_records_bytes(&files, true);
    file_records_clear(&files);
    finding->checksummed = ckpt_reader_has_checksums(reader);
    io_expect(&job->io, reader_bytes(reader));
    return status == CKPT_OK ? reader_verify(reader, &job->io, err) : status;
}

static ckpt_status verify_model(struct verification *job, const char *path, ckpt_error *err)
{
    ckpt_error problem = ERROR_INIT;
    ckpt_finding finding = {.path = path};
    ckpt_reader *reader = NULL;
    finding.status = ckpt_reader_open(path, &job->io.options, &reader, &problem);
    /* What a pickle has under the usual name of weights may be something else. */
    if (finding.status == CKPT_WRONG_FORMAT &&
        reader_open_any(path, ENTRY_ALL, &job->io.options, &reader, NULL) == CKPT_OK)
        finding.status = CKPT_OK;
    if (finding.status == CKPT_OK)
        finding.status = check_reader(job, reader, &finding, &problem);
    ckpt_reader_free(reader);
    return report(job, finding, &problem, err);
}

static ckpt_status check_checkpoint(struct verification *job, const ckpt_checkpoint *checkpoint,
                                    ckpt_error *err)
{
    ckpt_error problem = ERROR_INIT;
    ckpt_finding finding = {.status = checkpoint_verify(checkpoint, &job->io, &problem),
                            .path = checkpoint->info.path,
                            .bytes = checkpoint->info.bytes,
                            .checksummed =
                                checkpoint->recognised && !checkpoint_is_foreign(checkpoint)};
    return report(job, finding, &problem, err);
}

/* Checks what is there now: a writer may have stripped or replaced it since it was found. */
static ckpt_status verify_folder(struct verification *job, const char *path, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = NULL;
    struct path root;
    TRY(path_parent(&root, path, err));
    if (path_is_url(path))
        TRY(remote_open_checkpoint(path, &job->io.options, &checkpoint, err));
    if (!checkpoint)
        TRY(checkpoint_read(root.text, path, checkpoint_step_of(path_name(path)), &job->io.options,
                            &checkpoint, err));
    io_expect(&job->io, checkpoint->info.bytes);
    ckpt_status status = check_checkpoint(job, checkpoint, err);
    ckpt_checkpoint_free(checkpoint);
    return status;
}

static ckpt_status verify_scan(struct verification *job, const struct scan *scan, ckpt_error *err)
{
    for (size_t i = 0; i < scan->count; i++)
        io_expect(&job->io, scan->at[i]->info.bytes);
    for (size_t i = 0; i < scan->count; i++) {
        ckpt_status status = check_checkpoint(job, scan->at[i], err);
        if (status == CKPT_NOT_FOUND)
            status = verify_folder(job, scan->at[i]->info.path, err);
        if (status != CKPT_NOT_FOUND) /* nothing is wrong with having been pruned */
            TRY(status);
    }
    return CKPT_OK;
}

/* Those in both tiers, each of which may be all that is left one day. A cache is none of them. */
static ckpt_status list_copies(ckpt_run *run, struct scan *copies, ckpt_error *err)
{
    if (!run->settings.remote)
        return run_scan_tiers(run, SCAN_ALL, copies, err);
    struct scan in_store = {0};
    ckpt_status status = view_scan_store(run, &in_store, err);
    if (status == CKPT_OK && !run->is_cache)
        status = run_scan(run, copies, err);
    for (size_t i = 0; status == CKPT_OK && i < in_store.count; i++)
        status = scan_add(copies, in_store.at[i], err);
    scan_clear(&in_store);
    return status;
}

static ckpt_status verify_run(struct verification *job, ckpt_run *run, const char *path,
                              ckpt_error *err)
{
    struct scan scan = {0};
    ckpt_status status = list_copies(run, &scan, err);
    if (status == CKPT_OK && scan.count)
        status = verify_scan(job, &scan, err);
    else if (status == CKPT_OK && run->prefix)
        status = error_set(err, CKPT_NOT_FOUND, "%s has no folder named %s%sa number", path,
                           run->prefix, *run->prefix ? " and " : "with ");
    else if (status == CKPT_OK)
        status = error_set(err, CKPT_NOT_FOUND, "%s has no checkpoints", path);
    scan_clear(&scan);
    return status;
}

static ckpt_status verify_run_at(struct verification *job, const char *path, ckpt_error *err)
{
    ckpt_run_options options = {.size = sizeof(options), .io = &job->io.options};
    ckpt_run *run = NULL;
    TRY(ckpt_run_open(path, &options, &run, err));
    ckpt_status status = verify_run(job, run, path, err);
    ckpt_run_free(run);
    return status;
}

/* The plug-in also keeps the checkpoint before the last, for a fit to fall back on. */
static bool is_lightning_name(const char *name)
{
    return name[0] != '.' && (text_ends_with(name, LIGHTNING_SUFFIX) ||
                              text_ends_with(name, LIGHTNING_SUFFIX ".previous"));
}

static ckpt_status report_dangling(struct verification *job, const char *path, ckpt_error *err)
{
    ckpt_error problem = ERROR_INIT;
    struct path target;
    TRY(os_read_symlink(&target, path, err));
    error_fill(&problem, CKPT_DAMAGED, 0, "%s: is a symlink to %s, which is gone", path,
               target.text);
    return report(job, (ckpt_finding){.status = CKPT_DAMAGED, .path = path}, &problem, err);
}

/* CKPT_NOT_FOUND for what is passed over: no file, or a pickle that lies beside a model. */
static ckpt_status verify_lightning_file(struct verification *job, const char *path,
                                         bool beside_model, ckpt_error *err)
{
    struct os_info link, file;
    int32_t format = CKPT_FORMAT_UNKNOWN;
    TRY(os_lstat(path, &link, err));
    TRY(os_stat(path, &file, err));
    if (link.kind == OS_SYMLINK && file.kind == OS_ABSENT && !beside_model)
        return report_dangling(job, path, err);
    if (file.kind == OS_FILE && beside_model)
        TRY(ckpt_format_detect(path, &format, err));
    bool pickled = format == CKPT_FORMAT_ZIP || format == CKPT_FORMAT_TORCH_PICKLE;
    return file.kind != OS_FILE || pickled ? CKPT_NOT_FOUND : verify_model(job, path, err);
}

static ckpt_status verify_part(struct verification *job, const char *folder, const char *name,
                               ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, name, err));
    ckpt_status status = verify_model(job, path.text, err);
    if (status != CKPT_NOT_FOUND)
        return status;
    ckpt_error problem = ERROR_INIT;
    error_fill(&problem, CKPT_DAMAGED, 0, "%s: was exported, and is missing", path.text);
    return report(job, (ckpt_finding){.status = CKPT_DAMAGED, .path = path.text}, &problem, err);
}

/* The tensor files that an export has besides its `model`, which is NULL if it has no main one. */
static ckpt_status verify_parts(struct verification *job, const char *folder, const char *model,
                                bool *checked, ckpt_error *err)
{
    struct tensor_name own, other;
    bool has_own = model && model_file_parse(path_name(model), &own);
    struct marker marker = {0};
    ckpt_status status = destination_read_marker(folder, &marker, err);
    if (status == CKPT_EXISTS || status == CKPT_TOO_NEW) /* its model can still be checked */
        status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < marker.files.count; i++) {
        const struct file_record *file = &marker.files.at[i];
        if (!model_file_parse(file->name, &other) ||
            other.form != (file->tensors ? TENSOR_NAME_WHOLE : TENSOR_NAME_INDEX) ||
            (has_own && strcmp(other.stem.text, own.stem.text) == 0))
            continue;
        status = verify_part(job, folder, file->name, err);
        *checked = true;
    }
    marker_clear(&marker);
    return status;
}

/* A failure to look must not pass for a folder without one, whose other files alone would count. */
static ckpt_status find_main_model(const char *folder, struct path *path, bool *found,
                                   ckpt_error *err)
{
    ckpt_status status = locate_model(folder, path, err);
    *found = status == CKPT_OK;
    bool has_none = status == CKPT_NOT_FOUND || status == CKPT_WRONG_FORMAT ||
                    status == CKPT_INVALID || status == CKPT_DAMAGED;
    return has_none ? CKPT_OK : status;
}

static ckpt_status verify_listed(struct verification *job, const char *folder,
                                 const struct strings *names, ckpt_error *err)
{
    struct path path;
    bool has_model = false, checked = false;
    TRY(find_main_model(folder, &path, &has_model, err));
    TRY(verify_parts(job, folder, has_model ? path.text : NULL, &checked, err));
    for (size_t i = 0; i < names->count; i++) {
        if (!is_lightning_name(names->at[i]))
            continue;
        TRY(path_join(&path, folder, names->at[i], err));
        ckpt_status status = verify_lightning_file(job, path.text, has_model, err);
        if (status != CKPT_NOT_FOUND) /* a fit may also have deleted it meanwhile */
            TRY(status);
        checked |= status == CKPT_OK;
    }
    return has_model || !checked ? verify_model(job, folder, err) : CKPT_OK;
}

/* Checks each Lightning checkpoint in the folder, and its models. */
static ckpt_status verify_files(struct verification *job, const char *folder, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = os_list(folder, &names, err);
    if (status == CKPT_OK)
        status = verify_listed(job, folder, &names, err);
    strings_clear(&names);
    return status;
}

static ckpt_status verify_path(struct verification *job, const char *path, ckpt_error *err)
{
    enum path_kind kind = PATH_ABSENT;
    TRY(identify_path(path, &kind, err));
    if (kind == PATH_RUN)
        return verify_run_at(job, path, err);
    /* A checkpoint that has lost its manifest must not pass for a sound model folder. */
    bool named_as_one = checkpoint_step_of(path_name(path)) >= 0;
    if (kind == PATH_CHECKPOINT || (named_as_one && kind != PATH_ABSENT && kind != PATH_FILE))
        return verify_folder(job, path, err);
    if (kind == PATH_FOLDER || kind == PATH_MODEL)
        return verify_files(job, path, err);
    return verify_model(job, path, err);
}

static struct verification start(ckpt_options options, ckpt_finding_fn each, void *context)
{
    options.flags &= ~(uint32_t)(CKPT_NO_CHECKSUM | CKPT_NO_VERIFY);
    return (struct verification){io_start(&options), each, context, ERROR_INIT};
}

static ckpt_status conclude(const struct verification *job, ckpt_error *err)
{
    return job->first_failure.status == CKPT_OK ? CKPT_OK : error_copy(err, &job->first_failure);
}

ckpt_status ckpt_verify(const char *path, const ckpt_options *options, ckpt_finding_fn each,
                        void *context, ckpt_error *err)
{
    REQUIRE_LOCATION(path);
    ckpt_options resolved;
    struct path trimmed;
    TRY(io_resolve(&resolved, options, err));
    TRY(path_set(&trimmed, path, err));
    struct verification job = start(resolved, each, context);
    struct reading reading;
    TRY(reading_begin(&reading, trimmed.text, &resolved, err));
    ckpt_status status = verify_path(&job, reading.path.text, err);
    reading_end(&reading);
    return status == CKPT_OK ? conclude(&job, err) : status;
}

ckpt_status ckpt_run_verify(ckpt_run *run, ckpt_finding_fn each, void *context, ckpt_error *err)
{
    REQUIRE(run);
    job_await_latest(run);
    struct verification job = start(run->options, each, context);
    TRY(verify_run(&job, run, run_name(run), err));
    return conclude(&job, err);
}
