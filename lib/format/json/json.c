/* jansson, made safe to embed. */
#include "format/json/json.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "format/json/parse.h"

#define UNWRITABLE "the index, manifest or ledger to be written"

/*
 * jansson converts numbers by the locale, and aborts where the decimal point has several bytes.
 * These two switch the calling thread alone to the C locale, and back.
 */
static locale_t enter_c_locale(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static void leave_c_locale(locale_t previous)
{
    freelocale(uselocale(previous));
}

ckpt_status json_parse_object(const char *bytes, size_t length, const char *path,
                              ckpt_status failure, json_t **object, ckpt_error *err)
{
    *object = NULL;
    if (length >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0))
        return error_set(err, failure, "%s: is UTF-16 text; save it as UTF-8", path);
    size_t mark = length >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (length == mark)
        return error_set(err, failure, "%s: is empty", path);
    locale_t previous = enter_c_locale();
    if (!previous)
        return error_no_memory(err);
    json_t *value;
    ckpt_status status = json_parse(bytes + mark, length - mark, &value, err);
    leave_c_locale(previous);
    if (status == CKPT_NO_MEMORY)
        return status;
    if (status != CKPT_OK)
        return error_prepend(err, status == CKPT_DAMAGED ? failure : status, "%s: ", path);
    if (!json_is_object(value)) {
        json_decref(value);
        return error_set(err, failure, "%s: is not a JSON object", path);
    }
    *object = value;
    return CKPT_OK;
}

static int add_to_text(const char *bytes, size_t length, void *text)
{
    text_add_bytes(text, bytes, length);
    return 0;
}

ckpt_status json_to_text(const json_t *value, size_t flags, char **text, ckpt_error *err)
{
    *text = NULL;
    if (json_check_limits(value, err) != CKPT_OK)
        return error_prepend(err, CKPT_LIMIT, UNWRITABLE ": ");
    locale_t previous = enter_c_locale();
    if (!previous)
        return error_no_memory(err);
    struct text dump = {0};
    if (json_dump_callback(value, add_to_text, &dump, flags) != 0)
        dump.failed = true;
    leave_c_locale(previous);
    text_add(&dump, "\n");
    size_t length = dump.length;
    if (length > JSON_MAX_BYTES && !dump.failed) {
        text_clear(&dump);
        return error_set(err, CKPT_LIMIT, UNWRITABLE ": has %zu bytes, over the limit of %u",
                         length, JSON_MAX_BYTES);
    }
    return text_finish(&dump, text, err);
}

ckpt_status json_read_double(const char *text, double *value, ckpt_error *err)
{
    locale_t previous = enter_c_locale();
    if (!previous)
        return error_no_memory(err);
    *value = strtod(text, NULL);
    leave_c_locale(previous);
    return CKPT_OK;
}

bool json_has_text(const json_t *value, const char *text)
{
    return text ? json_is_string(value) && strcmp(json_string_value(value), text) == 0 : !value;
}

json_t *json_from_score(double score)
{
    if (isfinite(score))
        return json_real(score);
    if (isnan(score))
        return json_string("NaN");
    return json_string(score > 0 ? "Infinity" : "-Infinity");
}

bool json_to_score(const json_t *value, double *score)
{
    const char *word = json_is_string(value) ? json_string_value(value) : "";
    if (json_is_number(value))
        *score = json_number_value(value);
    else if (strcmp(word, "NaN") == 0)
        *score = NAN;
    else if (strcmp(word, "Infinity") == 0)
        *score = INFINITY;
    else if (strcmp(word, "-Infinity") == 0)
        *score = -INFINITY;
    else
        return false;
    return true;
}

json_t *json_from_crc(uint32_t crc)
{
    return json_sprintf("%08" PRIx32, crc);
}

bool json_to_crc(const json_t *value, uint32_t *crc)
{
    const char *digits = json_string_value(value);
    if (!digits || strspn(digits, "0123456789abcdef") != 8 || digits[8])
        return false;
    *crc = (uint32_t)strtoul(digits, NULL, 16);
    return true;
}

int32_t json_find_word(const char *const *words, const char *word)
{
    for (int32_t i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i + 1;
    return 0;
}

ckpt_status json_suggest(const char *const *words, ckpt_error *err)
{
    for (size_t i = 0; words[i]; i++)
        error_append(err, CKPT_INVALID, "%s%s", !i ? "; use " : (words[i + 1] ? ", " : " or "),
                     words[i]);
    return CKPT_INVALID;
}

ckpt_status json_check_keys(json_t *object, const char *const *known, ckpt_error *err)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        if (!json_find_word(known, key)) {
            error_fill(err, CKPT_INVALID, 0, "unknown key \"%.100s\"", key);
            return json_suggest(known, err);
        }
    }
    return CKPT_OK;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

ckpt_status json_read_text(const json_t *object, const char *key, const char **text,
                           ckpt_error *err)
{
    const json_t *value = json_member(object, key);
    *text = json_string_value(value);
    if (value && (!*text || strlen(*text) != json_string_length(value)))
        return error_set(err, CKPT_INVALID, "%s must be text in double quotes", key);
    return CKPT_OK;
}
