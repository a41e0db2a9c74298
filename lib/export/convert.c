/* Converting: a reader's tensors, chosen and renamed by rules, as a new file or model folder. */
#include <string.h>

#include "base/alloc.h"
#include "export/model_folder.h"
#include "format/safetensors/index.h"
#include "read/reader.h"
#include "store/location.h"
#include "tensor/dict.h"
#include "transform/match.h"
#include "transform/report.h"
#include "transform/weights.h"

static bool renames_any(const struct match *match, const ckpt_dict *stored)
{
    for (size_t i = 0; i < ckpt_dict_count(match->kept); i++) {
        const char *name = ckpt_dict_at(stored, match->origin[i])->name;
        if (strcmp(ckpt_dict_at(match->kept, i)->name, name) != 0)
            return true;
    }
    return false;
}

static ckpt_status add_kept(ckpt_dict *tensors, const struct match *match, const ckpt_dict *stream,
                            ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(match->kept); i++) {
        ckpt_tensor tensor = *ckpt_dict_at(stream, match->origin[i]);
        tensor.name = ckpt_dict_at(match->kept, i)->name;
        TRY(dict_append(tensors, &tensor, err));
    }
    return dict_copy_metadata(tensors, stream, err);
}

/* A tree refers to its tensors by name, so it cannot outlast a change to any. */
static ckpt_status drop_tree(const struct export_request *request, ckpt_error *err)
{
    int32_t nested = 0;
    TRY(ckpt_dict_structure(request->tensors, &nested, NULL, err));
    struct io io = io_start(reader_options(request->source));
    if (nested)
        io_log(&io, CKPT_LOG_WARNING,
               "%s holds nested state and the rules change its names, so only the tensors are kept",
               reader_path(request->source));
    return dict_set_tree(request->tensors, NULL, err);
}

static ckpt_status write_kept(struct export_request *request, const struct match *match,
                              const ckpt_dict *stream, ckpt_error *err)
{
    request->tensors = ckpt_dict_new();
    request->dropped = mem_zeroed(ckpt_dict_count(match->kept), sizeof *request->dropped);
    if (!request->tensors || !request->dropped)
        return error_no_memory(err);
    TRY(add_kept(request->tensors, match, stream, err));
    request->renamed = renames_any(match, stream);
    request->verbatim =
        !request->renamed && ckpt_dict_count(match->kept) == ckpt_dict_count(stream);
    if (!request->verbatim)
        TRY(drop_tree(request, err));
    return model_folder_export(request, err);
}

/* The match has listed them all as loaded, but a plan may have dropped some, and some are cast. */
static ckpt_status amend_report(const struct match *match, const struct export_request *request,
                                ckpt_error *err)
{
    TRY(report_forget(match->report, CKPT_OUTCOME_LOADED, err));
    for (size_t i = 0; i < ckpt_dict_count(match->kept); i++) {
        const ckpt_tensor *kept = ckpt_dict_at(match->kept, i);
        const ckpt_tensor *written = ckpt_dict_at(request->tensors, i);
        bool dropped = request->dropped[i];
        TRY(report_add(match->report, dropped ? CKPT_OUTCOME_SKIPPED : CKPT_OUTCOME_LOADED, kept,
                       err));
        if (!dropped && written->dtype != kept->dtype)
            TRY(report_add(match->report, CKPT_OUTCOME_CAST, written, err));
    }
    return CKPT_OK;
}

static bool has_patterns(const struct match *match)
{
    size_t count = 0;
    for (enum rule rule = 0; rule < RULE_KINDS; rule++)
        count += match->patterns[rule].count;
    return count > 0;
}

static ckpt_status convert(const ckpt_reader *reader, const char *destination,
                           const ckpt_restore_rules *rules, const ckpt_export_options *options,
                           ckpt_report **report, ckpt_error *err)
{
    struct export_request request = {.source = reader, .destination = destination};
    TRY(model_folder_read_options(&request.options, options, false, err));

    struct match match = {0};
    ckpt_dict *stream = NULL;
    ckpt_status status = match_stored(&match, reader, rules, err);
    if (reader_origin(reader)->in_parts && status != CKPT_NO_MEMORY && has_patterns(&match))
        status = error_set(err, CKPT_INVALID,
                           "%s has no one model for the rules to apply to; name one of its files "
                           "or subfolders",
                           reader_path(reader));
    if (status == CKPT_OK)
        status = reader_stream(reader, &stream, err);
    if (status == CKPT_OK)
        status = write_kept(&request, &match, stream, err);
    if (status == CKPT_OK)
        status = amend_report(&match, &request, err);
    mem_free(request.dropped);
    ckpt_dict_free(request.tensors);
    ckpt_dict_free(stream);
    return match_finish(&match, status, report);
}

/* Compressing a Lightning checkpoint, or undoing that, must not cost it its optimizer. */
static bool is_repacking(const ckpt_reader *reader, const char *destination)
{
    return !text_ends_with(reader_path(reader), LIGHTNING_SUFFIX) ||
           text_ends_with(destination, LIGHTNING_SUFFIX) ||
           text_ends_with(destination, COMPRESSED_SUFFIX);
}

ckpt_status ckpt_reader_convert(const ckpt_reader *reader, const char *destination,
                                const ckpt_restore_rules *rules, const ckpt_export_options *options,
                                ckpt_report **report, ckpt_error *err)
{
    if (report)
        *report = NULL;
    REQUIRE(reader);
    REQUIRE_LOCATION(destination);
    ckpt_reader *weights = NULL;
    TRY(weights_open_by_rules(reader, rules, is_repacking(reader, destination), &weights, err));
    ckpt_status status = weights ? weights_warn_of_rest(reader, destination, err) : CKPT_OK;
    if (status == CKPT_OK)
        status = convert(weights ? weights : reader, destination, rules, options, report, err);
    ckpt_reader_free(weights);
    return status;
}
