/* Ways of reading what a scenario has left, each with the only answer that it may give. */
#include "probes.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "observe.h"
#include "scenarios.h"

static ckpt_status resume(const char *folder, struct words *answer, ckpt_error *err)
{
    struct specimen specimen;
    ckpt_run *run = NULL;
    ckpt_status status = specimen_open(&specimen, "0a", err);
    if (status == CKPT_OK)
        status = observe_open_run(path_in(folder, "run").text, &run, err);
    if (status == CKPT_OK)
        status = ckpt_run_resume(run, CKPT_LATEST, specimen.state, NULL, err);
    *answer = specimen_version(&specimen, 3);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return status;
}

/* No failure may pass for the absence of a fallback, which would start from other weights. */
static ckpt_status fall_back(const char *folder, struct words *answer, ckpt_error *err)
{
    struct path absent = path_in(folder, "absent/model"),
                first = path_in(folder, "run/checkpoint-2"),
                second = path_in(folder, "run/checkpoint-1");
    ckpt_fallback list[] = {{sizeof *list, .path = absent.text, .next = &list[1]},
                            {sizeof *list, .path = first.text, .next = &list[2]},
                            {sizeof *list, .path = second.text}};
    struct specimen specimen;
    ckpt_run *run = NULL;
    ckpt_status status = specimen_open(&specimen, "0a", err);
    if (status == CKPT_OK)
        status = observe_open_run(path_in(folder, "new").text, &run, err);
    if (status == CKPT_OK)
        status = ckpt_run_resume_or_fall_back(run, specimen.state, list, NULL, NULL, NULL, err);
    *answer = specimen_version(&specimen, 2);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return status;
}

static ckpt_status find_best(const char *folder, struct words *answer, ckpt_error *err)
{
    ckpt_run *run;
    ckpt_checkpoint *best;
    ckpt_policy policy = {.size = sizeof policy, .metric = "loss", .mode = CKPT_MIN};
    ckpt_run_options options = {.size = sizeof options, .policy = &policy};
    TRY(ckpt_run_open(path_in(folder, "run").text, &options, &run, err));
    ckpt_status status = ckpt_run_find(run, CKPT_BEST, &best, err);
    if (status == CKPT_OK)
        *answer = words_of("%" PRId64, ckpt_checkpoint_describe(best)->step);
    ckpt_checkpoint_free(best);
    ckpt_run_free(run);
    return status;
}

/* A checkpoint that cannot be read is listed with its problem, which counts as the failure. */
static ckpt_status list(const char *folder, struct words *answer, ckpt_error *err)
{
    ckpt_run *run;
    ckpt_plan *plan;
    TRY(observe_open_run(path_in(folder, "run").text, &run, err));
    ckpt_status status = ckpt_run_list(run, &plan, err);
    for (uint64_t i = 0; status == CKPT_OK && i < ckpt_plan_count(plan); i++) {
        const ckpt_checkpoint_info *info =
            ckpt_checkpoint_describe(ckpt_plan_at(plan, i)->checkpoint);
        if (info->condition != CKPT_OK)
            status = error_set(err, info->condition, "%s", info->problem);
        else
            *answer = words_of("%s%" PRId64 ":%g@%.3f ", answer->text, info->step,
                               info->metric_count ? info->metric_values[0] : 0, info->time);
    }
    ckpt_plan_free(plan);
    ckpt_run_free(run);
    return status;
}

static void add_score(void *context, const ckpt_score *score)
{
    struct words *answer = context;
    *answer = words_of("%s%" PRId64 ":%s=%g@%.3f ", answer->text, score->step, score->metric,
                       score->value, score->time);
}

static ckpt_status history(const char *folder, struct words *answer, ckpt_error *err)
{
    ckpt_run *run;
    TRY(observe_open_run(path_in(folder, "run").text, &run, err));
    ckpt_status status = ckpt_run_history(run, add_score, answer, err);
    ckpt_run_free(run);
    return status;
}

static void add_finding(void *context, const ckpt_finding *finding)
{
    struct words *answer = context;
    *answer = words_of("%s%s:%s ", answer->text, path_name(finding->path),
                       finding->checksummed ? "good" : "unverified");
}

static ckpt_status verify(const char *folder, const char *name, struct words *answer,
                          ckpt_error *err)
{
    ckpt_options io = filesystem_options();
    return ckpt_verify(path_in(folder, name).text, &io, add_finding, answer, err);
}

static ckpt_status verify_run(const char *folder, struct words *answer, ckpt_error *err)
{
    return verify(folder, "run", answer, err);
}

static ckpt_status verify_export(const char *folder, struct words *answer, ckpt_error *err)
{
    return verify(folder, "release", answer, err);
}

static ckpt_status take_model(const char *folder, bool mapping, struct words *answer,
                              ckpt_error *err)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    ckpt_options io = filesystem_options();
    io.io_mode = CKPT_IO_DIRECT;
    TRY(ckpt_reader_open(path_in(folder, "model").text, &io, &reader, err));
    ckpt_status status =
        mapping ? ckpt_reader_map(reader, &dict, err) : ckpt_reader_load(reader, &dict, err);
    struct specimen specimen = {0};
    for (int t = 0; status == CKPT_OK && t < 2; t++) {
        const ckpt_tensor *tensor = ckpt_dict_find(dict, t ? "second" : "first");
        if (tensor && tensor->bytes == SPECIMEN_TENSOR_BYTES)
            memcpy(specimen.values[t], tensor->data, SPECIMEN_TENSOR_BYTES);
    }
    *answer = specimen_version(&specimen, 2);
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
    return status;
}

static ckpt_status load(const char *folder, struct words *answer, ckpt_error *err)
{
    return take_model(folder, false, answer, err);
}

static ckpt_status map(const char *folder, struct words *answer, ckpt_error *err)
{
    return take_model(folder, true, answer, err);
}

/* The injector's clock. */
#define AT "@1750000000.123 "

const struct probe probes[] = {
    {"resume", "export_new", resume, "2a"},
    {"resume_compressed_shards", "sharded_compressed_save", resume, "2a"},
    {"fall_back", "export_new", fall_back, "2a"},
    {"find_best", "export_new", find_best, "2"},
    {"list", "export_new", list, "1:998" AT "2:996" AT},
    {"history", "prune", history, "1:loss=998" AT "2:loss=996" AT "3:loss=994" AT},
    {"verify_run", "sharded_compressed_save", verify_run, "checkpoint-1:good checkpoint-2:good "},
    {"verify_export", "export_over_old", verify_export, "release:good "},
    {"load_file", "file_over_shards", load, "2a"},
    {"load_shards", "shards_over_shards", load, "2a"},
    {"load_compressed", "compressed_over_shards", load, "2a"},
    {"map_shards", "shards_over_shards", map, "2a"},
};
const size_t probe_count = COUNT_OF(probes);
