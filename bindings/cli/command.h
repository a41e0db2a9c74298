/* What a command is, and what it is given when it runs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "failure.h"
#include "json.h"
#include "options.h"

/* One run of a command. */
struct call {
    char **operands;
    size_t operand_count;
    struct settings settings;
    struct json *json; /* NULL without --json; otherwise the report, with its root object open */
    bool explained;    /* the command has already printed why it failed */
    bool exit_failure; /* the command worked, and its exit status is 1 all the same */
};

enum { MAX_OPERANDS = 4 };

struct command {
    const char *name;
    const char *operands[MAX_OPERANDS]; /* all required; a last one ending in "..." repeats */
    const char *summary;
    const char *description;
    const char *examples;
    enum option_id options[OPTION_COUNT]; /* besides --json and --help */
    const char *activity; /* set for long work, which gets a progress bar and a clean Ctrl-C */
    ckpt_status (*run)(struct call *call, ckpt_error *err);
};

extern const struct command average_command, convert_command, diff_command, export_command,
    inspect_command, ls_command, pin_command, prune_command, pull_command, push_command,
    score_command, sweep_command, unpin_command, verify_command;

/* Every command in the order of the help, and then NULL. */
extern const struct command *const commands[];
