/* Retention rules to and from JSON, which people type as well. */
#include "policy/rules.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/crc32.h"
#include "format/json/json.h"

/* Only a policy with max_bytes is written as version 2, so that 1.0 reads all the others. */
#define POLICY_VERSION 2

/* Each list ends with NULL. A word stands for its position, counted from 1. */
const char *const rules_modes[] = {"min", "max", NULL};
const char *const rules_unscored_words[] = {"wait", "keep", "drop", NULL};
static const char *const ranking_keys[] = {"metric", "mode", "keep_best", NULL};
static const char *const policy_keys[] = {
    "keep_last", "keep_best", "metric", "mode",    "keep_every", "keep_hours", "keep_training",
    "unscored",  "max_bytes", "also",   "version", "checksum",   NULL};

static uint32_t crc_number(uint32_t crc, uint64_t number)
{
    unsigned char bytes[8];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)(number >> (8 * i));
    return crc32_update(crc, bytes, sizeof bytes);
}

static int32_t unscored_of(const ckpt_policy *policy)
{
    return policy->unscored ? policy->unscored : CKPT_UNSCORED_WAIT;
}

/* Of the values and not the text, so that neither reformatting nor another jansson changes it. */
static uint32_t checksum_of(const ckpt_policy *policy)
{
    uint64_t hours = 0;
    if (policy->keep_hours > 0)
        memcpy(&hours, &policy->keep_hours, sizeof hours);
    uint32_t crc = crc_number(0, (uint64_t)policy->keep_last);
    crc = crc_number(crc, (uint64_t)policy->keep_every);
    crc = crc_number(crc, hours);
    crc = crc_number(crc, (uint64_t)policy->keep_training);
    crc = crc_number(crc, (uint64_t)unscored_of(policy));
    ckpt_ranking first = rules_rankings(policy);
    for (const ckpt_ranking *ranking = &first; ranking; ranking = ranking->next) {
        const char *metric = ranking->metric ? ranking->metric : "";
        crc = crc32_update(crc, metric, strlen(metric) + 1);
        crc = crc_number(crc, (uint64_t)ranking->mode);
        crc = crc_number(crc, (uint64_t)ranking->keep_best);
    }
    return policy->max_bytes ? crc_number(crc, (uint64_t)policy->max_bytes) : crc;
}

static ckpt_status read_word(const json_t *object, const char *key, const char *const *words,
                             int32_t *position, ckpt_error *err)
{
    const char *word;
    if (json_read_text(object, key, &word, err) != CKPT_OK)
        return json_suggest(words, err);
    *position = word ? json_find_word(words, word) : 0;
    if (!word || *position)
        return CKPT_OK;
    error_fill(err, CKPT_INVALID, 0, "%s cannot be \"%.100s\"", key, word);
    return json_suggest(words, err);
}

static ckpt_status read_number(const json_t *object, const char *key, double *number,
                               ckpt_error *err)
{
    const json_t *value = json_member(object, key);
    *number = json_number_value(value);
    if (value && !json_is_number(value))
        return error_set(err, CKPT_INVALID, "%s must be a number%s", key,
                         json_is_string(value) ? ", without quotes" : "");
    if (*number < 0)
        return error_set(err, CKPT_INVALID,
                         "%s cannot be negative; leave it out to go without that rule", key);
    return CKPT_OK;
}

static ckpt_status read_count(const json_t *object, const char *key, int64_t *count,
                              ckpt_error *err)
{
    const json_t *value = json_member(object, key);
    double number;
    TRY(read_number(object, key, &number, err));
    if (json_is_real(value) && (number != floor(number) || number > 0x1p53))
        return error_set(err, CKPT_INVALID, "%s must be a whole number", key);
    *count = json_is_integer(value) ? json_integer_value(value) : (int64_t)number;
    return CKPT_OK;
}

static ckpt_status read_size(const json_t *object, const char *key, int64_t *bytes, ckpt_error *err)
{
    const json_t *value = json_member(object, key);
    if (!json_is_string(value))
        return read_count(object, key, bytes, err);
    return rules_parse_budget(json_string_value(value), key, bytes, err);
}

static ckpt_status read_ranking(const json_t *object, ckpt_ranking *ranking, ckpt_error *err)
{
    *ranking = (ckpt_ranking){.size = sizeof *ranking};
    TRY(json_read_text(object, "metric", &ranking->metric, err));
    TRY(read_word(object, "mode", rules_modes, &ranking->mode, err));
    return read_count(object, "keep_best", &ranking->keep_best, err);
}

/* Fills and links `rankings`, the first from `object` itself. */
static ckpt_status read_rankings(const json_t *object, ckpt_ranking *rankings, ckpt_error *err)
{
    const json_t *also = json_member(object, "also");
    if (also && !json_is_array(also))
        return error_set(err, CKPT_INVALID, "also must be a list, in square brackets");
    if (json_array_size(also) >= RULES_MAX_RANKINGS)
        return error_set(err, CKPT_LIMIT, "also can hold at most %d rankings",
                         RULES_MAX_RANKINGS - 1);
    TRY(read_ranking(object, &rankings[0], err));
    for (size_t i = 0; i < json_array_size(also); i++) {
        json_t *entry = json_array_get(also, i);
        if (!json_is_object(entry))
            return error_set(err, CKPT_INVALID,
                             "each ranking in \"also\" is an object of metric, mode and keep_best");
        if (json_check_keys(entry, ranking_keys, err) != CKPT_OK ||
            read_ranking(entry, &rankings[i + 1], err) != CKPT_OK)
            return error_prepend(err, CKPT_INVALID, "ranking %zu in \"also\": ", i + 1);
        rankings[i].next = &rankings[i + 1];
    }
    return CKPT_OK;
}

static ckpt_status read_policy(json_t *object, ckpt_policy **policy, ckpt_error *err)
{
    int64_t version;
    TRY(read_count(object, "version", &version, err));
    if (version > POLICY_VERSION)
        return error_set(err, CKPT_TOO_NEW,
                         "the policy has version %" PRId64 ", which needs a later libckpt",
                         version);
    TRY(json_check_keys(object, policy_keys, err));

    ckpt_ranking rankings[RULES_MAX_RANKINGS];
    int32_t unscored = 0;
    TRY(read_rankings(object, rankings, err));
    TRY(read_word(object, "unscored", rules_unscored_words, &unscored, err));
    ckpt_policy rules = {.size = sizeof rules,
                         .mode = rankings[0].mode,
                         .metric = rankings[0].metric,
                         .keep_best = rankings[0].keep_best,
                         .unscored = unscored,
                         .also = rankings[0].next};
    TRY(read_count(object, "keep_last", &rules.keep_last, err));
    TRY(read_count(object, "keep_every", &rules.keep_every, err));
    TRY(read_number(object, "keep_hours", &rules.keep_hours, err));
    TRY(read_count(object, "keep_training", &rules.keep_training, err));
    TRY(read_size(object, "max_bytes", &rules.max_bytes, err));
    return rules_merge(&rules, NULL, policy, err);
}

static ckpt_status check_checksum(const json_t *object, const ckpt_policy *policy, ckpt_error *err)
{
    const json_t *value = json_member(object, "checksum");
    uint32_t stated;
    if (value && (!json_to_crc(value, &stated) || stated != checksum_of(policy)))
        return error_set(err, CKPT_DAMAGED,
                         "the rules do not match their checksum; if they are as you want them, "
                         "remove the \"checksum\" line");
    return CKPT_OK;
}

ckpt_status rules_parse(const char *bytes, size_t length, const char *path, ckpt_policy **policy,
                        ckpt_error *err)
{
    json_t *object;
    *policy = NULL;
    ckpt_status status = json_parse_object(bytes, length, path, CKPT_INVALID, &object, err);
    if (status == CKPT_INVALID)
        return error_append(err, status, "; a policy looks like {\"keep_last\": 2}");
    TRY(status);
    status = read_policy(object, policy, err);
    if (status == CKPT_OK)
        status = check_checksum(object, *policy, err);
    json_decref(object);
    if (status == CKPT_OK)
        return CKPT_OK;
    ckpt_policy_free(*policy);
    *policy = NULL;
    return error_prepend(err, status, "%s: ", path);
}

/* The functions that put things return false when memory is short. */
static bool put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

static bool put_count(json_t *object, const char *key, int64_t count)
{
    return !count || put(object, key, json_integer(count));
}

static bool put_ranking(json_t *object, const ckpt_ranking *ranking)
{
    return !ranking->metric || (put(object, "metric", json_string(ranking->metric)) &&
                                put(object, "mode", json_string(rules_modes[ranking->mode - 1])) &&
                                put_count(object, "keep_best", ranking->keep_best));
}

static bool put_also(json_t *object, const ckpt_ranking *ranking)
{
    if (ranking && !put(object, "also", json_array()))
        return false;
    for (; ranking; ranking = ranking->next) {
        json_t *entry = json_object();
        if (json_array_append_new(json_member(object, "also"), entry) ||
            !put_ranking(entry, ranking))
            return false;
    }
    return true;
}

ckpt_status rules_to_text(const ckpt_policy *policy, char **text, ckpt_error *err)
{
    ckpt_ranking first = rules_rankings(policy);
    json_t *object = json_object();
    /* The checksum is never last, so that removing its line leaves no stray comma. */
    bool built =
        put_count(object, "version", policy->max_bytes ? POLICY_VERSION : 1) &&
        put(object, "checksum", json_from_crc(checksum_of(policy))) &&
        put_ranking(object, &first) && put_also(object, policy->also) &&
        put_count(object, "keep_last", policy->keep_last) &&
        put_count(object, "keep_every", policy->keep_every) &&
        (policy->keep_hours == 0 || put(object, "keep_hours", json_real(policy->keep_hours))) &&
        put_count(object, "keep_training", policy->keep_training) &&
        put_count(object, "max_bytes", policy->max_bytes) &&
        put(object, "unscored", json_string(rules_unscored_words[unscored_of(policy) - 1]));
    ckpt_status status =
        built ? json_to_text(object, JSON_INDENT(2), text, err) : error_no_memory(err);
    json_decref(object);
    return status;
}
