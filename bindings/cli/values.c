/* Strict readers of what a person types. */
#include "values.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"
#include "text.h"

/* Each list is indexed by the library's constants, which start at 1, and ends with NULL. */
static const char *const modes[] = {[CKPT_MIN] = "min", [CKPT_MAX] = "max", NULL};
static const char *const io_modes[] = {
    [CKPT_IO_AUTO] = "auto", [CKPT_IO_DIRECT] = "direct", [CKPT_IO_BUFFERED] = "buffered", NULL};
static const char *const unscored_choices[] = {[CKPT_UNSCORED_WAIT] = "wait",
                                               [CKPT_UNSCORED_KEEP] = "keep",
                                               [CKPT_UNSCORED_DROP] = "drop",
                                               NULL};

static ckpt_status expect(bool met, const char *wanted, const char *text, ckpt_error *err)
{
    return met ? CKPT_OK : fail(err, CKPT_INVALID, "expected %s, not \"%s\"", wanted, text);
}

/* The constant that `text` names, or 0. */
static int32_t choice(const char *text, const char *const *words)
{
    for (int32_t i = 1; words[i]; i++)
        if (strcmp(text, words[i]) == 0)
            return i;
    return 0;
}

static bool is_count(const char *text, int64_t *count)
{
    char *end = NULL;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && errno == 0;
}

static bool is_decimal(const char *text, double *number)
{
    char *end = NULL;
    errno = 0;
    *number = strtod(text, &end);
    /* Subnormal numbers set ERANGE too, and they are fine. */
    bool out_of_range = errno == ERANGE && (isinf(*number) || *number == 0);
    return *text && !*end && !out_of_range && !strpbrk(text, "xX( \t\n\v\f\r");
}

ckpt_status read_any_text(const char *text, void *field, ckpt_error *err)
{
    (void)err;
    *(const char **)field = text;
    return CKPT_OK;
}

ckpt_status read_text(const char *text, void *field, ckpt_error *err)
{
    *(const char **)field = text;
    return expect(*text != '\0', "a name", text, err);
}

void words_add(struct words *words, const char *text, size_t length)
{
    words->at =
        (char **)or_exit(realloc((void *)words->at, (words->count + 2) * sizeof *words->at));
    words->at[words->count++] = or_exit(strndup(text, length));
    words->at[words->count] = NULL;
}

void words_clear(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->at[i]);
    free((void *)words->at);
}

ckpt_status read_pattern(const char *text, void *field, ckpt_error *err)
{
    const char *pattern = NULL;
    TRY(read_text(text, (void *)&pattern, err));
    words_add(field, pattern, strlen(pattern));
    return CKPT_OK;
}

ckpt_status read_rename(const char *text, void *field, ckpt_error *err)
{
    const char *equals = strchr(text, '=');
    if (!equals)
        return fail(err, CKPT_INVALID, "\"%s\" is not OLD=NEW", text);
    words_add(field, text, (size_t)(equals - text));
    words_add(field, equals + 1, strlen(equals + 1));
    return CKPT_OK;
}

ckpt_status read_count(const char *text, void *field, ckpt_error *err)
{
    int64_t count = 0;
    TRY(expect(is_count(text, &count) && count >= 1 && count <= UINT32_MAX,
               "a whole number, 1 or more", text, err));
    *(uint32_t *)field = (uint32_t)count;
    return CKPT_OK;
}

static bool is_off(const char *text)
{
    return strcmp(text, "off") == 0;
}

ckpt_status read_rule(const char *text, void *field, ckpt_error *err)
{
    int64_t count = 0;
    TRY(expect(is_off(text) || is_count(text, &count), "a whole number, or off", text, err));
    *(int64_t *)field = count ? count : CKPT_RULE_OFF;
    return CKPT_OK;
}

ckpt_status read_hours(const char *text, void *field, ckpt_error *err)
{
    double hours = 0;
    TRY(expect(is_off(text) || (is_decimal(text, &hours) && isfinite(hours) && hours >= 0),
               "a number of hours, or off", text, err));
    *(double *)field = hours > 0 ? hours : CKPT_RULE_OFF;
    return CKPT_OK;
}

ckpt_status read_duration(const char *text, void *field, ckpt_error *err)
{
    static const char *const units[] = {"", "s", "m", "h", "d", NULL};
    static const double seconds_in[] = {1, 1, 60, 3600, 86400};
    const char *unit = text + strspn(text, "0123456789.");
    char *end = NULL;
    int32_t chosen = choice(unit, units);
    double seconds = strtod(text, &end) * seconds_in[chosen];
    TRY(expect(end > text && end == unit && (chosen || !*unit) && isfinite(seconds),
               "a duration such as 90s, 10m or 2h", text, err));
    *(double *)field = seconds > 0 ? seconds : CKPT_RULE_OFF;
    return CKPT_OK;
}

ckpt_status read_step(const char *text, void *field, ckpt_error *err)
{
    int64_t *step = field;
    if (strcmp(text, "best") == 0)
        *step = CKPT_BEST;
    else if (strcmp(text, "latest") == 0)
        *step = CKPT_LATEST;
    else
        return expect(is_count(text, step), "a step number, best or latest", text, err);
    return CKPT_OK;
}

ckpt_status read_score(const char *text, void *field, ckpt_error *err)
{
    return expect(is_decimal(text, field), "a number, nan or inf", text, err);
}

ckpt_status read_size(const char *text, void *field, ckpt_error *err)
{
    uint64_t *bytes = field;
    TRY(ckpt_size_parse(text, bytes, err));
    return expect(*bytes > 0, "a size such as 5GB", text, err);
}

ckpt_status read_budget(const char *text, void *field, ckpt_error *err)
{
    uint64_t bytes = 0;
    if (!is_off(text))
        TRY(ckpt_size_parse(text, &bytes, err));
    *(int64_t *)field = bytes ? (int64_t)bytes : CKPT_RULE_OFF;
    return expect(bytes <= INT64_MAX, "a size such as 200GB, or off", text, err);
}

ckpt_status read_dtype(const char *text, void *field, ckpt_error *err)
{
    return ckpt_dtype_parse(text, field, err);
}

ckpt_status read_mode(const char *text, void *field, ckpt_error *err)
{
    int32_t *mode = field;
    *mode = choice(text, modes);
    return expect(*mode != 0, "min or max", text, err);
}

ckpt_status read_io_mode(const char *text, void *field, ckpt_error *err)
{
    int32_t *mode = field;
    *mode = choice(text, io_modes);
    return expect(*mode != 0, "auto, direct or buffered", text, err);
}

ckpt_status read_unscored(const char *text, void *field, ckpt_error *err)
{
    int32_t *unscored = field;
    *unscored = choice(text, unscored_choices);
    return expect(*unscored != 0, "wait, keep or drop", text, err);
}

const char *mode_name(int32_t mode)
{
    return modes[mode];
}

const char *unscored_name(int32_t unscored)
{
    return unscored_choices[unscored ? unscored : CKPT_UNSCORED_WAIT];
}
