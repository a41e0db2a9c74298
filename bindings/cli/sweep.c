/* ckpt sweep: keeps the best checkpoints of a folder of runs, and exports the winner. */
#include <string.h>

#include "leaderboard.h"
#include "progress.h"
#include "urls.h"

static ckpt_status check_usage(const struct call *call, ckpt_error *err)
{
    const struct settings *settings = &call->settings;
    const ckpt_export_options *how = &settings->export;
    if (is_url(call->operands[0]))
        return fail(err, CKPT_INVALID,
                    "ROOT is a URL, and a sweep works only on local folders; thin each run in a "
                    "store with `ckpt prune URL`");
    if (settings->output && is_url(settings->output))
        return fail(err, CKPT_INVALID,
                    "--export is a URL, and a sweep works only on local folders; export to one, "
                    "and copy that with `ckpt convert DEST URL`");
    if (settings->policy.keep_best == CKPT_RULE_OFF)
        return fail(err, CKPT_INVALID, "--keep-best: a sweep keeps 1 or more, not 0");
    if (!settings->output && (how->item || how->dtype || how->max_shard_size || how->exclude))
        return fail(err, CKPT_INVALID,
                    "--item, --dtype, --max-shard-size and --exclude are for --export DEST");
    return CKPT_OK;
}

static ckpt_sweep_options options_of(const struct settings *settings)
{
    return (ckpt_sweep_options){
        .size = sizeof(ckpt_sweep_options),
        .flags =
            (settings->dry_run ? CKPT_SWEEP_DRY_RUN : 0) | (settings->final ? CKPT_SWEEP_FINAL : 0),
        .metric = settings->policy.metric,
        .mode = settings->policy.mode,
        .per_run = settings->per_run,
        .keep_best = settings->policy.keep_best,
        .skip_last = settings->skip_last,
        .min_age = settings->min_age,
        .export_to = settings->output,
        .export_options = settings->output ? &settings->export : NULL,
        .io = &settings->io,
    };
}

/* Such runs come last, and the library has warned of each. */
static bool any_failed(const ckpt_leaderboard *board)
{
    return board->count && board->trials[board->count - 1]->standing == CKPT_TRIAL_FAILED;
}

static ckpt_status sweep(struct call *call, ckpt_error *err)
{
    TRY(check_usage(call, err));
    ckpt_sweep_options how = options_of(&call->settings);
    ckpt_leaderboard *board = NULL;
    ckpt_status status = ckpt_sweep(call->operands[0], &how, &board, err);
    if (status == CKPT_INVALID && !how.mode && strstr(err->message, "the mode"))
        return fail(err, status, "%s (--metric NAME --mode min|max)", err->message);
    TRY(status);
    progress_erase();
    (call->json ? leaderboard_report : leaderboard_print)(call, board);
    call->exit_failure = any_failed(board);
    ckpt_leaderboard_free(board);
    return CKPT_OK;
}

const struct command sweep_command = {
    .name = "sweep",
    .operands = {"ROOT"},
    .summary = "keep the best checkpoints of a folder of runs",
    .description =
        "Ranks the finished runs under ROOT, which may be libckpt's or Trainer's. It\n"
        "keeps the K best checkpoints (default: 4) and the pinned, and deletes the rest,\n"
        "once the export is made and verified. Runs that may still be training are left\n"
        "alone. --mode without --metric ranks by Trainer's best_metric. T is a duration\n"
        "such as 90s, 10m or 2h; 0 turns --min-age or --skip-last off.\n"
        "The exit status is 1 if the export fails, or a run cannot be read or ranked.\n"
        "Live, diverged and unscored runs are not failures.\n",
    .examples = "  ckpt sweep search --metric eval_loss --mode min --dry-run\n"
                "  ckpt sweep search --mode min --keep-best 2 --export release --final\n",
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_KEEP_BEST, OPTION_PER_RUN, OPTION_SKIP_LAST,
                OPTION_MIN_AGE, OPTION_FINAL, OPTION_DRY_RUN, OPTION_SINGLE_WRITER, OPTION_EXPORT,
                OPTION_ITEM, OPTION_DTYPE, OPTION_MAX_SHARD_SIZE, OPTION_EXCLUDE, OPTION_THREADS,
                OPTION_IO},
    .activity = "sweeping",
    .run = sweep,
};
