/* ckpt export: one checkpoint's weights as a model folder. */
#include <inttypes.h>

#include "progress.h"
#include "report.h"
#include "runs.h"
#include "text.h"

static void show_export(const struct call *call, const ckpt_checkpoint_info *info)
{
    const char *destination = call->operands[1];
    if (call->json) {
        report_identity(call->json, info);
        json_put_text(call->json, "destination", destination);
    } else {
        say("Exported step %" PRId64 "%s to %s", info->step,
            call->settings.step == CKPT_BEST ? ", the best," : "", destination);
        print_metrics("Metrics: ", info);
    }
}

static ckpt_status export(struct call *call, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = NULL;
    TRY(find_checkpoint(call, call->settings.step, "--step ", &checkpoint, err));
    ckpt_status status =
        ckpt_checkpoint_export(checkpoint, call->operands[1], &call->settings.export, err);
    progress_erase();
    if (status == CKPT_OK)
        show_export(call, ckpt_checkpoint_describe(checkpoint));
    ckpt_checkpoint_free(checkpoint);
    return status;
}

const struct command export_command = {
    .name = "export",
    .operands = {"RUN", "DEST"},
    .summary = "write a checkpoint's weights as a model folder",
    .description =
        "Writes one item of a checkpoint as DEST/model.safetensors, with the attached\n"
        "files that are weights, and verifies them on the way. An earlier export at DEST\n"
        "is replaced, and keeps what you added; any other folder must be empty.\n",
    .examples = "  ckpt export out release\n"
                "  ckpt export out release --step latest --dtype bf16 --max-shard-size 5GB\n",
    .options = {OPTION_STEP, OPTION_ITEM, OPTION_DTYPE, OPTION_MAX_SHARD_SIZE, OPTION_EXCLUDE,
                OPTION_METRIC, OPTION_MODE, OPTION_PREFIX, OPTION_THREADS, OPTION_IO},
    .activity = "exporting",
    .run = export,
};
