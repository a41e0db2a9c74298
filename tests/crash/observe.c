/* Reading a checkpoint, export or model in full, and putting it in words. */
#include "observe.h"

#include <string.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/folder.h"
#include "scenarios.h"

const char *observe_remote;

ckpt_status observe_open_run(const char *path, ckpt_run **run, ckpt_error *err)
{
    ckpt_options io = filesystem_options();
    ckpt_run_options options = {.size = sizeof options, .io = &io, .remote = observe_remote};
    return ckpt_run_open(path, &options, run, err);
}

bool observe_text(const char *folder, const char *name, const char *text)
{
    char *bytes;
    size_t length;
    bool same = os_read_whole(path_in(folder, name).text, 4096, &bytes, &length, NULL) == CKPT_OK &&
                length == strlen(text) && strcmp(bytes, text) == 0;
    mem_free(bytes);
    return same;
}

static ckpt_status read_item(const ckpt_checkpoint *checkpoint, const char *item,
                             const ckpt_dict *targets, ckpt_error *err)
{
    ckpt_reader *reader;
    TRY(ckpt_checkpoint_open_item(checkpoint, item, &reader, err));
    ckpt_status status = ckpt_reader_read(reader, targets, err);
    ckpt_reader_free(reader);
    return status;
}

static double metric_of(const ckpt_checkpoint_info *info, const char *name)
{
    for (uint32_t i = 0; i < info->metric_count; i++)
        if (strcmp(info->metric_names[i], name) == 0)
            return info->metric_values[i];
    return -1;
}

/* Of its six files in the role of training state, trainer_state.json and a foreign one stay. */
static ckpt_status read_trainers(const ckpt_checkpoint *checkpoint, struct specimen *specimen,
                                 struct words *words, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    int left = -2;
    for (uint32_t i = 0; i < info->file_count; i++)
        left += info->file_roles[i] == CKPT_ITEM_TRAINING;
    TRY(read_item(checkpoint, "model", specimen->model, err));
    struct words version = specimen_version(specimen, 2);
    if (!observe_text(info->path, "config.json", specimen_config(version.text).text) ||
        !observe_text(info->path, "global_step1/" FOREIGN_NAME, FOREIGN_TEXT))
        return error_set(err, CKPT_MISMATCH, "%s without its other files", version.text);
    const char *state = info->training_problem || !left ? " stripped"
                        : left == 4                     ? ""
                                                        : " with half of its training state";
    *words = words_of("%s%s", version.text, state);
    return CKPT_OK;
}

static ckpt_status read_checkpoint(const ckpt_checkpoint *checkpoint, struct specimen *specimen,
                                   struct words *words, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    if (info->condition != CKPT_OK) {
        *words = words_of("%s", info->condition == CKPT_DAMAGED ? "damaged" : info->problem);
        return CKPT_OK;
    }
    if (info->layout == CKPT_LAYOUT_TRAINER)
        return read_trainers(checkpoint, specimen, words, err);
    bool stripped = true;
    for (uint32_t i = 0; i < info->item_count; i++)
        stripped &= strcmp(info->item_names[i], "optimizer") != 0;
    TRY(read_item(checkpoint, "model", specimen->model, err));
    if (!stripped)
        TRY(read_item(checkpoint, "optimizer", specimen->optimizer, err));
    struct words version = specimen_version(specimen, stripped ? 2 : 3);
    if (!observe_text(info->path, "config.json", specimen_config(version.text).text) ||
        metric_of(info, "loss") != specimen_loss(version.text) || info->metadata_count != 1 ||
        strcmp(info->metadata_values[0], version.text) != 0)
        return error_set(err, CKPT_MISMATCH, "%s with another's files or scores", version.text);
    if (specimen_is_frozen(version.text) &&
        !observe_text(info->path, "vocab.txt", specimen_vocabulary(version.text).text))
        return error_set(err, CKPT_MISMATCH, "%s with another's vocabulary", version.text);
    if (metric_of(info, "late") != metric_of(info, "later"))
        return error_set(err, CKPT_MISMATCH, "%s with half of its late scores", version.text);
    *words =
        words_of("%s%s%s%s", version.text, stripped ? " stripped" : "",
                 info->pinned ? " pinned" : "", metric_of(info, "late") == 0.5 ? " scored" : "");
    return CKPT_OK;
}

static struct words unreadable(const ckpt_error *err)
{
    return words_of("unreadable (%s)", err->message);
}

struct words observe_checkpoint(const char *run_path, int64_t step)
{
    ckpt_error err = ERROR_INIT;
    struct specimen specimen;
    ckpt_run *run;
    ckpt_checkpoint *checkpoint;
    must(specimen_open(&specimen, "0a", &err), &err);
    must(observe_open_run(run_path, &run, &err), &err);
    struct words words = words_of("absent");
    ckpt_status status = ckpt_run_find(run, step, &checkpoint, &err);
    if (status == CKPT_OK ? read_checkpoint(checkpoint, &specimen, &words, &err) != CKPT_OK
                          : status != CKPT_NOT_FOUND)
        words = unreadable(&err);
    ckpt_checkpoint_free(checkpoint);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return words;
}

struct words observe_resume(const char *run_path)
{
    ckpt_error err = ERROR_INIT;
    struct specimen specimen;
    ckpt_run *run;
    ckpt_checkpoint *found;
    must(specimen_open(&specimen, "0a", &err), &err);
    must(observe_open_run(run_path, &run, &err), &err);
    ckpt_status status = ckpt_run_resume(run, CKPT_LATEST, specimen.state, &found, &err);
    struct words words = found ? specimen_version(&specimen, 3) : words_of("absent");
    ckpt_checkpoint_free(found);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return status == CKPT_OK ? words : unreadable(&err);
}

struct words observe_model(const char *path)
{
    ckpt_error err = ERROR_INIT;
    ckpt_options io = filesystem_options();
    struct os_info info;
    must(os_lstat(path, &info, &err), &err);
    if (info.kind == OS_ABSENT)
        return words_of("absent");
    struct specimen specimen;
    ckpt_reader *reader;
    must(specimen_open(&specimen, "0a", &err), &err);
    ckpt_status status = ckpt_reader_open(path, &io, &reader, &err);
    if (status == CKPT_OK)
        status = ckpt_reader_read(reader, specimen.model, &err);
    if (status == CKPT_OK && !ckpt_reader_has_checksums(reader))
        status = error_set(&err, CKPT_DAMAGED, "it has no checksums");
    ckpt_reader_free(reader);
    specimen_close(&specimen);
    return status == CKPT_OK ? specimen_version(&specimen, 2) : unreadable(&err);
}

struct words observe_export(const char *path)
{
    struct words version = observe_model(path);
    if (specimen_step(version.text) &&
        !observe_text(path, "config.json", specimen_config(version.text).text))
        return words_of("%s with another's files", version.text);
    return version;
}
