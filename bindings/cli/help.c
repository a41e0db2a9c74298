/* The help, made from the tables of commands and flags. */
#include "help.h"

enum { DESCRIPTION_COLUMN = 24 };

/* Ends a line of which `used` columns are taken. */
static void describe(FILE *out, int used, const char *description)
{
    if (used > DESCRIPTION_COLUMN - 2)
        fprintf(out, "\n%*s%s\n", DESCRIPTION_COLUMN, "", description);
    else
        fprintf(out, "%*s%s\n", DESCRIPTION_COLUMN - used, "", description);
}

static void print_option(FILE *out, enum option_id id)
{
    const struct option *option = &options[id];
    int used = fprintf(out, "  %s", option->name);
    if (option->alias)
        used += fprintf(out, ", %s", option->alias);
    if (option->value)
        used += fprintf(out, " %s", option->value);
    describe(out, used, option->help);
}

static void print_usage(FILE *out, const struct command *command)
{
    fprintf(out, "Usage: ckpt %s", command->name);
    for (size_t i = 0; command->operands[i]; i++)
        fprintf(out, " %s", command->operands[i]);
    fputs(" [FLAGS]\n", out);
}

static void print_overview(FILE *out)
{
    fputs("Usage: ckpt COMMAND [ARGUMENTS] [FLAGS]\n\n"
          "Works on safetensors files, model folders and runs of checkpoints. Except in a\n"
          "sweep, each may be a URL, such as s3://bucket/exp1 or file:///data/exp1.\n\n"
          "Commands:\n",
          out);
    for (size_t i = 0; commands[i]; i++)
        describe(out, fprintf(out, "  %s", commands[i]->name), commands[i]->summary);
    fputs("\nFlags:\n", out);
    print_option(out, OPTION_JSON);
    print_option(out, OPTION_HELP);
    print_option(out, OPTION_VERSION);
    fputs("\nExamples:\n"
          "  ckpt ls out\n"
          "  ckpt export out release --dtype bf16\n"
          "  ckpt prune --help\n\n"
          "Exit status: 0 done, 1 failed, damaged or different, 2 usage.\n",
          out);
}

void help_print(FILE *out, const struct command *command)
{
    if (!command) {
        print_overview(out);
        return;
    }
    print_usage(out, command);
    fprintf(out, "\n%s\nFlags:\n", command->description);
    for (size_t i = 0; command->options[i]; i++)
        print_option(out, command->options[i]);
    print_option(out, OPTION_JSON);
    print_option(out, OPTION_HELP);
    fprintf(out, "\nExamples:\n%s", command->examples);
}

void help_remind(FILE *out, const struct command *command)
{
    if (command) {
        print_usage(out, command);
        fprintf(out, "See `ckpt %s --help`.\n", command->name);
        return;
    }
    fputs("Commands:", out);
    for (size_t i = 0; commands[i]; i++)
        fprintf(out, "%s %s", i ? "," : "", commands[i]->name);
    fputs("\nSee `ckpt --help`.\n", out);
}
