/* ckpt inspect: what a file, model or checkpoint holds, from its headers alone. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "figures.h"
#include "outline.h"
#include "report.h"
#include "runs.h"
#include "table.h"
#include "text.h"
#include "urls.h"

static void report_totals(struct json *json, const struct totals *totals)
{
    json_put_count(json, "tensor_count", totals->tensors);
    json_put_count(json, "parameters", totals->parameters);
    json_put_count(json, "bytes", totals->bytes);
}

static void report_tensor(struct json *json, const ckpt_tensor *tensor)
{
    json_open_object(json, NULL);
    json_put_text(json, "name", tensor->name);
    report_dtype_and_shape(json, tensor, "dtype", "shape");
    json_put_count(json, "parameters", parameter_count(tensor));
    json_put_count(json, "bytes", tensor->bytes);
    json_close(json);
}

static void report_model(struct json *json, const ckpt_reader *reader,
                         const struct outline *outline)
{
    report_totals(json, &outline->totals);
    json_put_bool(json, "checksummed", ckpt_reader_has_checksums(reader));

    const ckpt_dict *contents = ckpt_reader_contents(reader);
    const char *key = NULL;
    json_open_object(json, "metadata");
    for (uint64_t i = 0; (key = ckpt_dict_metadata_key(contents, i)); i++)
        json_put_text(json, key, ckpt_dict_metadata(contents, key));
    json_close(json);

    json_open_array(json, "tensors");
    for (size_t i = 0; i < outline->totals.tensors; i++)
        report_tensor(json, outline->tensors[i]);
    json_close(json);

    json_open_array(json, "prefixes");
    for (size_t i = 0; i < outline->prefix_count; i++) {
        json_open_object(json, NULL);
        json_put_text(json, "name", outline->prefixes[i].name);
        report_totals(json, &outline->prefixes[i].totals);
        json_close(json);
    }
    json_close(json);
}

static void print_tensors(const struct outline *outline)
{
    struct table table = {.layout = "<<<>", .headings = {"TENSOR", "DTYPE", "SHAPE", "SIZE"}};
    for (size_t i = 0; i < outline->totals.tensors; i++) {
        const ckpt_tensor *tensor = outline->tensors[i];
        char *shape = format_shape(tensor);
        table_add(&table, "%s", *tensor->name ? tensor->name : "\"\"");
        table_add(&table, "%s", ckpt_dtype_name(tensor->dtype));
        table_add(&table, "%s", shape);
        table_add(&table, "%s", figure_bytes(tensor->bytes).text);
        free(shape);
    }
    table_finish(&table);
}

static void print_prefixes(const struct outline *outline)
{
    struct table table = {.layout = "<>>>",
                          .headings = {"PREFIX", "TENSORS", "PARAMETERS", "SHARE"}};
    double all = outline->totals.parameters ? (double)outline->totals.parameters : 1;
    for (size_t i = 0; i < outline->prefix_count; i++) {
        const struct prefix *prefix = &outline->prefixes[i];
        table_add(&table, "%*s%s", 2 * prefix->depth, "", prefix->name);
        table_add(&table, "%s", figure_count(prefix->totals.tensors).text);
        table_add(&table, "%s", figure_count(prefix->totals.parameters).text);
        table_add(&table, "%.1f%%", 100 * (double)prefix->totals.parameters / all);
    }
    table_finish(&table);
}

static void print_metadata(const ckpt_dict *contents)
{
    struct table table = {.layout = "<<", .headings = {"METADATA", "VALUE"}};
    const char *key = NULL;
    for (uint64_t i = 0; (key = ckpt_dict_metadata_key(contents, i)); i++) {
        table_add(&table, "%s", key);
        table_add_abridged(&table, ckpt_dict_metadata(contents, key));
    }
    table_finish(&table);
}

/* The totals come last, where they stay on the screen after a long list. */
static void print_model(const ckpt_reader *reader, const struct outline *outline)
{
    print_tensors(outline);
    print_prefixes(outline);
    print_metadata(ckpt_reader_contents(reader));
    say("%s, %s, %s, %s", figure_count_of(outline->totals.tensors, "tensor").text,
        figure_count_of(outline->totals.parameters, "parameter").text,
        figure_bytes(outline->totals.bytes).text,
        ckpt_reader_has_checksums(reader) ? "with checksums" : "no checksums");
}

/* Frees `reader`. */
static ckpt_status show_model(struct json *json, ckpt_reader *reader, ckpt_error *err)
{
    struct outline outline;
    ckpt_status status = outline_make(ckpt_reader_contents(reader), &outline, err);
    if (status == CKPT_OK && json)
        report_model(json, reader, &outline);
    else if (status == CKPT_OK)
        print_model(reader, &outline);
    outline_clear(&outline);
    ckpt_reader_free(reader);
    return status;
}

static void print_checkpoint(const ckpt_checkpoint_info *info)
{
    say("Path     %s", info->path);
    if (info->step >= 0)
        say("Step     %" PRId64 "%s", info->step, info->pinned ? " (pinned)" : "");
    if (info->layout != CKPT_LAYOUT_LIBCKPT)
        say("Layout   %s", layout_name(info->layout));
    if (info->ranks > 1)
        say("Ranks    %s", figure_count(info->ranks).text);
    if (info->time > 0)
        say("Saved    %s (%s ago)", figure_date(info->time).text, figure_age(info->time).text);
    say("Size     %s", figure_bytes(info->bytes).text);
    print_metrics("Metrics  ", info);
    for (uint32_t i = 0; i < info->file_count; i++)
        say("%-8s %s (%s)", i ? "" : "Files", info->file_names[i], role_name(info->file_roles[i]));
    for (uint64_t i = 0; i < info->metadata_count; i++)
        say("%-8s %s=%s", i ? "" : "Metadata", info->metadata_keys[i], info->metadata_values[i]);
}

static ckpt_status show_item(struct json *json, const ckpt_checkpoint *checkpoint, uint32_t index,
                             ckpt_error *err)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    const char *name = info->item_names[index];
    const char *role = role_name(info->item_roles[index]);
    ckpt_reader *reader = NULL;
    TRY(ckpt_checkpoint_open_item(checkpoint, name, &reader, err));
    if (!json) {
        putchar('\n');
        say("== %s (%s) ==", name, role);
        return show_model(NULL, reader, err);
    }
    json_open_object(json, NULL);
    json_put_text(json, "name", name);
    json_put_text(json, "role", role);
    TRY(show_model(json, reader, err));
    json_close(json);
    return CKPT_OK;
}

/* N if `item` is NAME.rank-N, as each rank's own items are; else -1. */
static long owner_of(const char *item)
{
    static const char mark[] = ".rank-";
    const char *suffix = strrchr(item, '.');
    if (!suffix || strncmp(suffix, mark, strlen(mark)) != 0)
        return -1;
    const char *number = suffix + strlen(mark);
    return *number && !number[strspn(number, "0123456789")] ? strtol(number, NULL, 10) : -1;
}

static ckpt_status show_checkpoint(struct json *json, const ckpt_checkpoint *checkpoint,
                                   ckpt_error *err)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    if (json) {
        json_put_text(json, "kind", "checkpoint");
        report_checkpoint(json, info);
        json_open_array(json, "items");
    } else {
        print_checkpoint(info);
    }
    if (info->condition != CKPT_OK)
        return fail(err, info->condition, "%s", info->problem);
    uint64_t left_out = 0;
    for (uint32_t i = 0; i < info->item_count; i++) {
        if (!json && info->ranks > 1 && owner_of(info->item_names[i]) > 0)
            left_out++;
        else
            TRY(show_item(json, checkpoint, i, err));
    }
    if (left_out) {
        putchar('\n');
        say("Not shown: %s of the other ranks; see --json.",
            figure_count_of(left_out, "per-rank item").text);
    }
    return CKPT_OK;
}

/* Gives a better reason than `status` if `path` is a run. */
static ckpt_status point_to_ls(const char *path, ckpt_status status, ckpt_error *err)
{
    uint64_t count = count_checkpoints(path);
    if (!count)
        return status;
    return fail(err, CKPT_WRONG_FORMAT,
                "%s is a run of %s; list them with `ckpt ls %s`, or inspect one of them", path,
                figure_count_of(count, "checkpoint").text, path);
}

/* The size on disk of a compressed file, or 0 for anything else. */
static uint64_t compressed_size(const char *path)
{
    struct stat info;
    const char *suffix = strrchr(path, '.');
    if (!suffix || strcmp(suffix, ".ckptz") != 0)
        return 0;
    uint64_t bytes = 0;
    ckpt_error ignored = {.size = sizeof ignored};
    if (is_url(path))
        return url_measure(path, &bytes, &ignored) == CKPT_OK ? bytes : 0;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? (uint64_t)info.st_size : 0;
}

/* All of a pickle, or only its weights if the rest has what cannot be read, such as sparse tensors.
 */
static ckpt_status open_all(const char *path, const ckpt_options *io, ckpt_reader **reader,
                            ckpt_error *err)
{
    int32_t format = CKPT_FORMAT_UNKNOWN;
    if (ckpt_format_detect(path, &format, NULL) == CKPT_OK &&
        (format == CKPT_FORMAT_ZIP || format == CKPT_FORMAT_PICKLE ||
         format == CKPT_FORMAT_TORCH_PICKLE)) {
        ckpt_status status = ckpt_reader_open_item(path, ".", io, reader, err);
        if (status != CKPT_WRONG_FORMAT)
            return status;
        ckpt_error whole = *err;
        TRY(ckpt_reader_open(path, io, reader, err));
        complain("warning: only its weights are shown, since %s", whole.message);
        return CKPT_OK;
    }
    return ckpt_reader_open(path, io, reader, err);
}

static ckpt_status inspect_model(struct call *call, ckpt_error *err)
{
    const char *path = call->operands[0];
    ckpt_reader *reader = NULL;
    ckpt_status status = open_all(path, &call->settings.io, &reader, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? point_to_ls(path, status, err) : status;
    if (call->json) {
        json_put_text(call->json, "kind", "model");
        json_put_text(call->json, "path", path);
    }
    TRY(show_model(call->json, reader, err));
    uint64_t size = compressed_size(path);
    if (size && call->json)
        json_put_count(call->json, "compressed_bytes", size);
    else if (size)
        say("compressed to %s on disk", figure_bytes(size).text);
    return CKPT_OK;
}

static ckpt_status inspect(struct call *call, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_status status =
        ckpt_checkpoint_open(call->operands[0], &call->settings.io, &checkpoint, err);
    if (status == CKPT_NOT_FOUND)
        return inspect_model(call, err);
    if (status == CKPT_OK)
        status = show_checkpoint(call->json, checkpoint, err);
    ckpt_checkpoint_free(checkpoint);
    return status;
}

const struct command inspect_command = {
    .name = "inspect",
    .operands = {"PATH"},
    .summary = "show the tensors of a file, model or checkpoint",
    .description =
        "Shows the tensors, the parameter counts by prefix and the metadata of a\n"
        "safetensors or .ckptz file, a file of torch, NumPy or Paddle, a shard index, a\n"
        "model folder or a checkpoint. It reads only headers: `ckpt verify` checks the\n"
        "data. Every stored name counts, including buffers and tied copies. Except with\n"
        "--json, long metadata is cut short, and only rank 0's per-rank items are shown.\n",
    .examples = "  ckpt inspect model.safetensors\n"
                "  ckpt inspect out/checkpoint-1200 --json\n",
    .run = inspect,
};
