/* ckpt convert: a model's tensors, chosen, renamed and cast, as a new file or model folder. */
#include <string.h>

#include "command.h"
#include "progress.h"
#include "text.h"

/* Adds the words of a rules file to those of the flags. */
static const char *const *joined(struct words *typed, const char *const *from_file)
{
    for (; from_file && *from_file; from_file++)
        words_add(typed, *from_file, strlen(*from_file));
    return (const char *const *)typed->at;
}

static void put_names(struct json *json, const char *key, const ckpt_report *report,
                      int32_t outcome)
{
    const ckpt_dict *tensors = ckpt_report_tensors(report, outcome);
    json_open_array(json, key);
    for (uint64_t i = 0; i < ckpt_dict_count(tensors); i++)
        json_put_text(json, NULL, ckpt_dict_at(tensors, i)->name);
    json_close(json);
}

static void put_report(struct json *json, const ckpt_report *report)
{
    put_names(json, "loaded", report, CKPT_OUTCOME_LOADED);
    put_names(json, "skipped", report, CKPT_OUTCOME_SKIPPED);
    put_names(json, "cast", report, CKPT_OUTCOME_CAST);
    json_open_array(json, "unmatched");
    for (uint64_t i = 0; ckpt_report_unmatched(report, i); i++)
        json_put_text(json, NULL, ckpt_report_unmatched(report, i));
    json_close(json);
}

static void show_conversion(const struct call *call, const ckpt_report *report)
{
    if (call->json) {
        json_put_text(call->json, "source", call->operands[0]);
        json_put_text(call->json, "destination", call->operands[1]);
        put_report(call->json, report);
        return;
    }
    for (const char *line = ckpt_report_table(report); *line;) {
        size_t length = strcspn(line, "\n");
        say("%.*s", (int)length, line);
        line += length + (line[length] != '\0');
    }
    say("Converted %s to %s", call->operands[0], call->operands[1]);
}

static ckpt_status convert_by(struct call *call, ckpt_restore_rules rules, ckpt_error *err)
{
    struct settings *settings = &call->settings;
    rules.skip = joined(&settings->skip, rules.skip);
    rules.only = joined(&settings->only, rules.only);
    rules.rename = joined(&settings->rename, rules.rename);
    ckpt_export_options how = settings->export;
    how.item = NULL;

    const char *item = settings->export.item ? settings->export.item : "/";
    ckpt_reader *reader = NULL;
    ckpt_report *report = NULL;
    TRY(ckpt_reader_open_item(call->operands[0], item, &settings->io, &reader, err));
    ckpt_status status = ckpt_reader_convert(reader, call->operands[1], &rules, &how, &report, err);
    progress_erase();
    if (status == CKPT_OK)
        show_conversion(call, report);
    ckpt_report_free(report);
    ckpt_reader_free(reader);
    return status;
}

static ckpt_status convert(struct call *call, ckpt_error *err)
{
    if (!call->settings.rules_file)
        return convert_by(call, (ckpt_restore_rules){.size = sizeof(ckpt_restore_rules)}, err);
    ckpt_restore_rules *from_file = NULL;
    TRY(ckpt_restore_rules_load(call->settings.rules_file, &from_file, err));
    ckpt_status status = convert_by(call, *from_file, err);
    ckpt_restore_rules_free(from_file);
    return status;
}

const struct command convert_command = {
    .name = "convert",
    .operands = {"SRC", "DEST"},
    .summary = "drop, rename, cast, reshard or compress a model's tensors",
    .description =
        "Writes the tensors of a file, model folder or checkpoint to DEST, and verifies\n"
        "them on the way. A DEST that ends in .safetensors becomes a file, and one that\n"
        "ends in .ckptz a compressed file. Any other becomes a model folder, with the\n"
        "configuration and tokenizer files of SRC. SRC may also be a file of torch, NumPy\n"
        "or Paddle, of which no code is run.\n"
        "A pattern is a name, a prefix up to a \".\" or \"/\", or a glob of either. Renaming\n"
        "comes first. --skip, --only, --rename and --exclude can be repeated.\n",
    .examples =
        "  ckpt convert model.safetensors small --dtype bf16 --max-shard-size 2GB\n"
        "  ckpt convert model.safetensors model.ckptz\n"
        "  ckpt convert out/checkpoint-1200 rest.safetensors --skip h.0 --rename h=layers\n",
    .options = {OPTION_SKIP, OPTION_ONLY, OPTION_RENAME, OPTION_RULES, OPTION_ITEM, OPTION_DTYPE,
                OPTION_MAX_SHARD_SIZE, OPTION_EXCLUDE, OPTION_THREADS, OPTION_IO},
    .activity = "converting",
    .run = convert,
};
