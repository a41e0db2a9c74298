/* From a command line to a command, its operands and its settings. */
#pragma once

#include "command.h"

/*
 * `words` ends with NULL, and is reused to hold the operands. Even after a failure, `command` is
 * the one that was named (or NULL), and the settings say whether --json was given.
 */
ckpt_status parse_command_line(char **words, const struct command **command, struct call *call,
                               ckpt_error *err);
