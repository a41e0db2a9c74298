/* From a command line to a command, its operands and its settings. */
#include "parse.h"

#include <ctype.h>
#include <string.h>

#include "spelling.h"

/* A flag as it was typed. */
struct flag {
    const char *word;
    int name_length;
    enum option_id id;
    const char *value;
};

/* A lone dash or a negative number is a (probably mistaken) operand, not a flag. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

static bool is_named(const struct flag *flag, const char *name)
{
    return name && strncmp(flag->word, name, flag->name_length) == 0 && !name[flag->name_length];
}

/* Reads the flag at `*cursor`, and moves on to the next word if that is its value. */
static struct flag next_flag(char ***cursor)
{
    struct flag flag = {.word = **cursor, .name_length = (int)strcspn(**cursor, "=")};
    for (enum option_id id = OPTION_NONE + 1; id < OPTION_COUNT; id++)
        if (is_named(&flag, options[id].name) || is_named(&flag, options[id].alias))
            flag.id = id;

    /* A flag is never a value: `--metric --dry-run` must not turn into a real prune. */
    const char *next = (*cursor)[1];
    if (flag.word[flag.name_length])
        flag.value = flag.word + flag.name_length + 1;
    else if (options[flag.id].read && next && !is_flag(next))
        flag.value = *++*cursor;
    return flag;
}

/* Finds the command's name and the flags that matter however wrong the rest may be. */
static const char *find_name_and_global_flags(char **words, struct settings *settings)
{
    const char *name = NULL;
    for (; *words && strcmp(*words, "--") != 0; words++) {
        if (is_flag(*words)) {
            enum option_id id = next_flag(&words).id;
            settings->json |= id == OPTION_JSON;
            settings->help |= id == OPTION_HELP;
            settings->version |= id == OPTION_VERSION;
        } else if (!name && strcmp(*words, "help") == 0) {
            settings->help = true;
        } else if (!name) {
            name = *words;
        }
    }
    return !name && *words ? words[1] : name;
}

static ckpt_status find_command(const char *name, const struct command **command, ckpt_error *err)
{
    struct spelling spelling = {.typed = name, .length = strlen(name)};
    for (size_t i = 0; commands[i]; i++) {
        if (strcmp(name, commands[i]->name) == 0) {
            *command = commands[i];
            return CKPT_OK;
        }
        spelling_consider(&spelling, commands[i]->name);
    }
    if (spelling.nearest)
        return fail(err, CKPT_INVALID, "unknown command \"%s\"; did you mean %s?", name,
                    spelling.nearest);
    return fail(err, CKPT_INVALID, "unknown command \"%s\"", name);
}

static bool accepts(const struct command *command, enum option_id id)
{
    for (size_t i = 0; command && command->options[i]; i++)
        if (command->options[i] == id)
            return true;
    return id == OPTION_JSON || id == OPTION_HELP || id == OPTION_VERSION;
}

static ckpt_status refuse_flag(const struct command *command, const struct flag *flag,
                               ckpt_error *err)
{
    if (command && flag->id)
        return fail(err, CKPT_INVALID, "%s does not take %s", command->name,
                    options[flag->id].name);

    struct spelling spelling = {.typed = flag->word, .length = flag->name_length};
    for (enum option_id id = OPTION_NONE + 1; id < OPTION_COUNT; id++)
        if (accepts(command, id))
            spelling_consider(&spelling, options[id].name);
    if (spelling.nearest)
        return fail(err, CKPT_INVALID, "unknown flag %.*s; did you mean %s?", flag->name_length,
                    flag->word, spelling.nearest);
    return fail(err, CKPT_INVALID, "unknown flag %.*s", flag->name_length, flag->word);
}

static ckpt_status apply_flag(const struct flag *flag, bool repeated, struct settings *settings,
                              ckpt_error *err)
{
    const struct option *option = &options[flag->id];
    void *field = (char *)settings + option->field;
    if (!option->read) {
        *(bool *)field = true;
        return flag->value ? fail(err, CKPT_INVALID, "%s takes no value", option->name) : CKPT_OK;
    }
    if (!flag->value)
        return fail(err, CKPT_INVALID, "%s needs a value: %s %s", option->name, option->name,
                    option->value);
    /* Letting the last one win would delete what the first one asked to keep. */
    if (repeated && !option->repeats)
        return fail(err, CKPT_INVALID, "%s is given twice", option->name);
    if (option->read(flag->value, field, err) != CKPT_OK)
        return fail(err, CKPT_INVALID, "%s: %s", option->name, err->message);
    return CKPT_OK;
}

/* Applies the flags, and packs the other words at the start of `words`. */
static ckpt_status sort_words(char **words, const struct command *command, struct call *call,
                              ckpt_error *err)
{
    bool seen[OPTION_COUNT] = {false};
    bool flags_ended = false;
    call->operands = words;
    for (; *words; words++) {
        if (flags_ended || !is_flag(*words)) {
            call->operands[call->operand_count++] = *words;
        } else if (strcmp(*words, "--") == 0) {
            flags_ended = true;
        } else {
            struct flag flag = next_flag(&words);
            if (!accepts(command, flag.id))
                return refuse_flag(command, &flag, err);
            TRY(apply_flag(&flag, seen[flag.id], &call->settings, err));
            seen[flag.id] = true;
        }
    }
    call->settings.export.exclude = (const char *const *)call->settings.exclude.at;
    return CKPT_OK;
}

static ckpt_status check_operands(const struct command *command, const struct call *call,
                                  ckpt_error *err)
{
    size_t i = 0;
    for (; command->operands[i]; i++) {
        if (i == call->operand_count || !*call->operands[i])
            return fail(err, CKPT_INVALID, "%s needs %s", command->name, command->operands[i]);
        if (strstr(command->operands[i], "..."))
            return CKPT_OK;
    }
    if (i < call->operand_count)
        return fail(err, CKPT_INVALID, "unexpected argument \"%s\"", call->operands[i]);
    return CKPT_OK;
}

ckpt_status parse_command_line(char **words, const struct command **command, struct call *call,
                               ckpt_error *err)
{
    *command = NULL;
    *call = (struct call){.settings = default_settings};
    const char *name = find_name_and_global_flags(words, &call->settings);
    if (name)
        TRY(find_command(name, command, err));
    if (call->settings.help || call->settings.version)
        return CKPT_OK;

    TRY(sort_words(words, *command, call, err));
    if (!*command)
        return fail(err, CKPT_INVALID, "no command was given");
    /* The first is the command's name. */
    call->operands++;
    call->operand_count--;
    return check_operands(*command, call, err);
}
