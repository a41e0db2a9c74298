/* Every flag of every command, and the settings that they fill. */
#include "options.h"

#define SWITCH(member) .field = offsetof(struct settings, member)
#define VALUE(label, reader, member) SWITCH(member), .value = (label), .read = (reader)

const struct option options[OPTION_COUNT] = {
    [OPTION_BEST] = {"--best", "use the K best checkpoints of a run", VALUE("K", read_count, best)},
    [OPTION_DRY_RUN] = {"--dry-run", "show what would go, and delete nothing", SWITCH(dry_run)},
    [OPTION_DTYPE] = {"--dtype", "cast floats to f64, f32, f16 or bf16",
                      VALUE("T", read_dtype, export.dtype)},
    [OPTION_EXCLUDE] = {"--exclude", "leave out the files that match this pattern",
                        VALUE("P", read_pattern, exclude), .repeats = true},
    [OPTION_EXPORT] = {"--export", "keep the winner there as a model folder",
                       VALUE("DEST", read_text, output)},
    [OPTION_EXPORT_BEST] = {"--export-best", "keep the best checkpoint there as a model folder",
                            VALUE("DIR", read_text, export_best)},
    [OPTION_FINAL] = {"--final", "no run is still training: sweep them all", SWITCH(final)},
    [OPTION_HELP] = {"--help", "show this help", SWITCH(help), .alias = "-h"},
    [OPTION_IO] = {"--io", "auto, direct or buffered (default: $CKPT_IO or auto)",
                   VALUE("MODE", read_io_mode, io.io_mode)},
    [OPTION_ITEM] = {"--item", "the item of a checkpoint (default: model)",
                     VALUE("NAME", read_text, export.item)},
    [OPTION_JSON] = {"--json", "print one JSON object, also on failure", SWITCH(json)},
    [OPTION_KEEP_BEST] = {"--keep-best", "keep the K best by the metric",
                          VALUE("K", read_rule, policy.keep_best)},
    [OPTION_KEEP_EVERY] = {"--keep-every", "keep the steps that are multiples of S",
                           VALUE("S", read_rule, policy.keep_every)},
    [OPTION_KEEP_HOURS] = {"--keep-hours", "keep one checkpoint per H hours",
                           VALUE("H", read_hours, policy.keep_hours)},
    [OPTION_KEEP_LAST] = {"--keep-last", "keep the N newest",
                          VALUE("N", read_rule, policy.keep_last)},
    [OPTION_KEEP_LOCAL] = {"--keep-local", "of those in the store, keep only the N newest locally",
                           VALUE("N", read_count, keep_local)},
    [OPTION_KEEP_TRAINING] = {"--keep-training", "strip training state from all but the N newest",
                              VALUE("N", read_rule, policy.keep_training)},
    [OPTION_LAST] = {"--last", "use the N newest checkpoints of a run",
                     VALUE("N", read_count, last)},
    [OPTION_MAX_BYTES] = {"--max-bytes", "thin the run to this size, such as 200GB",
                          VALUE("S", read_budget, policy.max_bytes)},
    [OPTION_MAX_SHARD_SIZE] = {"--max-shard-size", "split into shards of this size, such as 5GB",
                               VALUE("S", read_size, export.max_shard_size)},
    [OPTION_METRIC] = {"--metric", "rank by this metric (default: the stored policy's)",
                       VALUE("NAME", read_text, policy.metric)},
    [OPTION_MIN_AGE] = {"--min-age", "spare runs written to within this time (default: 10m)",
                        VALUE("T", read_duration, min_age)},
    [OPTION_MODE] = {"--mode", "which end of the metric is best",
                     VALUE("min|max", read_mode, policy.mode)},
    [OPTION_ONLY] = {"--only", "leave out the names that match no such pattern",
                     VALUE("P", read_pattern, only), .repeats = true},
    [OPTION_OUTPUT] = {"--output", "the file or folder to write", VALUE("DEST", read_text, output),
                       .alias = "-o"},
    [OPTION_PER_RUN] = {"--per-run", "let the N best of each run compete (default: 1)",
                        VALUE("N", read_count, per_run)},
    [OPTION_POLICY] = {"--policy", "use this JSON policy in place of the stored one",
                       VALUE("FILE", read_text, policy_file)},
    [OPTION_PREFIX] = {"--prefix", "the checkpoints are folders named TEXT and a step",
                       VALUE("TEXT", read_any_text, prefix)},
    [OPTION_REMOTE] = {"--remote", "the store of the folder RUN: work on both",
                       VALUE("URL", read_text, remote)},
    [OPTION_RENAME] = {"--rename", "replace the part of a name that OLD matches",
                       VALUE("OLD=NEW", read_rename, rename), .repeats = true},
    [OPTION_REWOUND] = {"--rewound", "also delete what rewinds have moved aside", SWITCH(rewound)},
    [OPTION_RULES] = {"--rules", "take rules from this JSON file as well",
                      VALUE("FILE", read_text, rules_file)},
    [OPTION_SINGLE_WRITER] = {"--single-writer", "nothing else writes there: do without locks",
                              SWITCH(single_writer)},
    [OPTION_SKIP] = {"--skip", "leave out the names that match this pattern",
                     VALUE("P", read_pattern, skip), .repeats = true},
    [OPTION_SKIP_LAST] = {"--skip-last", "spare the last N runs in natural order (default: 2)",
                          VALUE("N", read_rule, skip_last)},
    [OPTION_STEP] = {"--step", "the checkpoint to use (default: best)",
                     VALUE("N|best|latest", read_step, step)},
    [OPTION_THREADS] = {"--threads", "I/O threads (default: $CKPT_THREADS or by the CPUs)",
                        VALUE("N", read_count, io.threads)},
    [OPTION_UNSCORED] = {"--unscored", "wait, keep or drop those that lack the metric",
                         VALUE("WHAT", read_unscored, policy.unscored)},
    [OPTION_VERSION] = {"--version", "show the version and the CRC-32 provider", SWITCH(version)},
    [OPTION_WEIGHTS] = {"--weights", "one for each source, in proportion (default: equal)",
                        VALUE("W,W...", read_text, weights)},
};

const struct settings default_settings = {
    .step = CKPT_BEST,
    .policy.size = sizeof(ckpt_policy),
    .export.size = sizeof(ckpt_export_options),
    .io.size = sizeof(ckpt_options),
};

void settings_clear(struct settings *settings)
{
    words_clear(&settings->skip);
    words_clear(&settings->only);
    words_clear(&settings->rename);
    words_clear(&settings->exclude);
}
