/* The help, made from the tables of commands and flags. */
#pragma once

#include <stdio.h>

#include "command.h"

/* A NULL `command` stands for ckpt as a whole. */
void help_print(FILE *out, const struct command *command);

/* Follows a usage error: the form of the command, and where its help is. */
void help_remind(FILE *out, const struct command *command);
