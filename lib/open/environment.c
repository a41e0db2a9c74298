/* Reading a run's cadence and retention from environment variables. */
#include "open/environment.h"

#include <stdlib.h>
#include <string.h>

#include "format/json/json.h"
#include "format/run/manifest.h"
#include "os/process.h"
#include "policy/rules.h"

#define DIGITS "0123456789"

/* So many always fit an int64_t. */
#define MAX_DIGITS 18

static ckpt_status refuse(const char *name, const char *wanted, ckpt_error *err)
{
    return error_set(err, CKPT_INVALID, "%s is \"%s\"; set it to %s, or unset it", name,
                     os_variable(name), wanted);
}

static ckpt_status read_count(const char *name, int64_t *count, ckpt_error *err)
{
    const char *text = os_variable(name);
    if (!text)
        return CKPT_OK;
    size_t digits = strspn(text, DIGITS);
    if (text[digits] || digits > MAX_DIGITS)
        return refuse(name, "a whole number from 0 up", err);
    *count = strtoll(text, NULL, 10);
    return CKPT_OK;
}

/* Not strtod, which follows the locale. */
static ckpt_status read_duration(const char *name, double *duration, ckpt_error *err)
{
    const char *text = os_variable(name);
    if (!text)
        return CKPT_OK;
    size_t whole = strspn(text, DIGITS);
    const char *fraction = text + whole + (text[whole] == '.');
    size_t places = strspn(fraction, DIGITS);
    if (fraction[places] || whole + places == 0 || whole > MAX_DIGITS || places > MAX_DIGITS)
        return refuse(name, "a number such as 30 or 1.5", err);
    double scale = 1;
    while (places-- > 0)
        scale *= 10;
    *duration =
        ((double)strtoll(text, NULL, 10) * scale + (double)strtoll(fraction, NULL, 10)) / scale;
    return CKPT_OK;
}

/* The words stand for 1, 2 and so on. */
static ckpt_status read_word(const char *name, const char *const *words, const char *wanted,
                             int32_t *choice, ckpt_error *err)
{
    const char *text = os_variable(name);
    if (!text)
        return CKPT_OK;
    *choice = json_find_word(words, text);
    return *choice ? CKPT_OK : refuse(name, wanted, err);
}

static ckpt_status read_flag(const char *name, uint32_t flag, uint32_t *flags, ckpt_error *err)
{
    const char *text = os_variable(name);
    if (!text)
        return CKPT_OK;
    if (strcmp(text, "1") != 0 && strcmp(text, "0") != 0)
        return refuse(name, "1 or 0", err);
    *flags = *text == '1' ? *flags | flag : *flags & ~flag;
    return CKPT_OK;
}

static ckpt_status read_ranking(ckpt_policy *policy, ckpt_error *err)
{
    int32_t mode = 0;
    TRY(read_word("CKPT_MODE", rules_modes, "min or max", &mode, err));
    TRY(read_count("CKPT_KEEP_BEST", &policy->keep_best, err));
    const char *metric = os_variable("CKPT_METRIC");
    if (metric) {
        TRY(manifest_check_name(metric, "CKPT_METRIC", err));
        /* The caller's direction is that of the caller's metric. */
        if (!mode && !(policy->metric && strcmp(metric, policy->metric) == 0))
            return error_set(err, CKPT_INVALID,
                             "CKPT_METRIC is \"%s\", which needs a direction; set CKPT_MODE to min "
                             "or max",
                             metric);
        policy->metric = metric;
    }
    if (mode)
        policy->mode = mode;
    if (!policy->metric && (mode || (policy->keep_best && os_variable("CKPT_KEEP_BEST"))))
        return error_set(err, CKPT_INVALID, "%s needs a metric to rank by; set CKPT_METRIC",
                         mode ? "CKPT_MODE" : "CKPT_KEEP_BEST");
    return CKPT_OK;
}

ckpt_status environment_override(ckpt_run_options *options, ckpt_policy *policy, ckpt_error *err)
{
    TRY(read_count("CKPT_SAVE_EVERY_STEPS", &options->save_every_steps, err));
    TRY(read_duration("CKPT_SAVE_EVERY_SECONDS", &options->save_every_seconds, err));
    TRY(read_count("CKPT_KEEP_LAST", &policy->keep_last, err));
    TRY(read_count("CKPT_KEEP_EVERY", &policy->keep_every, err));
    TRY(read_duration("CKPT_KEEP_HOURS", &policy->keep_hours, err));
    TRY(read_count("CKPT_KEEP_TRAINING", &policy->keep_training, err));
    const char *budget = os_variable("CKPT_MAX_BYTES");
    if (budget)
        TRY(rules_parse_budget(budget, "CKPT_MAX_BYTES", &policy->max_bytes, err));
    TRY(read_word("CKPT_UNSCORED", rules_unscored_words, "wait, keep or drop", &policy->unscored,
                  err));
    const char *export_best = os_variable("CKPT_EXPORT_BEST");
    if (export_best)
        options->export_best = export_best;
    const char *remote = os_variable("CKPT_REMOTE");
    if (remote)
        options->remote = remote;
    TRY(read_count("CKPT_KEEP_LOCAL", &options->keep_local, err));
    TRY(read_flag("CKPT_INCREMENTAL", CKPT_RUN_INCREMENTAL, &options->flags, err));
    return read_ranking(policy, err);
}
