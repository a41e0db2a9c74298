/* Every flag of every command, and the settings that they fill. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "values.h"

struct settings {
    bool json;
    bool help;
    bool version;
    bool dry_run;
    bool final;
    bool rewound;
    bool single_writer;
    int64_t step;
    uint32_t last;
    uint32_t best;
    uint32_t per_run;
    uint32_t keep_local;
    int64_t skip_last;
    double min_age;
    const char *prefix;
    const char *remote;
    const char *output;
    const char *export_best;
    const char *weights;
    const char *policy_file;
    const char *rules_file;
    struct words skip;
    struct words only;
    struct words rename;
    struct words exclude;
    ckpt_policy policy;
    ckpt_export_options export;
    ckpt_options io;
};

enum option_id {
    OPTION_NONE, /* ends a command's list */
    OPTION_BEST,
    OPTION_DRY_RUN,
    OPTION_DTYPE,
    OPTION_EXCLUDE,
    OPTION_EXPORT,
    OPTION_EXPORT_BEST,
    OPTION_FINAL,
    OPTION_HELP,
    OPTION_IO,
    OPTION_ITEM,
    OPTION_JSON,
    OPTION_KEEP_BEST,
    OPTION_KEEP_EVERY,
    OPTION_KEEP_HOURS,
    OPTION_KEEP_LAST,
    OPTION_KEEP_LOCAL,
    OPTION_KEEP_TRAINING,
    OPTION_LAST,
    OPTION_MAX_BYTES,
    OPTION_MAX_SHARD_SIZE,
    OPTION_METRIC,
    OPTION_MIN_AGE,
    OPTION_MODE,
    OPTION_ONLY,
    OPTION_OUTPUT,
    OPTION_PER_RUN,
    OPTION_POLICY,
    OPTION_PREFIX,
    OPTION_REMOTE,
    OPTION_RENAME,
    OPTION_REWOUND,
    OPTION_RULES,
    OPTION_SINGLE_WRITER,
    OPTION_SKIP,
    OPTION_SKIP_LAST,
    OPTION_STEP,
    OPTION_THREADS,
    OPTION_UNSCORED,
    OPTION_VERSION,
    OPTION_WEIGHTS,
    OPTION_COUNT
};

struct option {
    const char *name;
    const char *help;
    size_t field;       /* an offset into struct settings */
    const char *value;  /* what the help calls it */
    value_reader *read; /* NULL for a switch, whose field is a bool */
    const char *alias;
    bool repeats;
};

extern const struct option options[OPTION_COUNT];
extern const struct settings default_settings;

void settings_clear(struct settings *settings);
