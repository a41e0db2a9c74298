/* A JSON object whose first key is its own checksum. */
#include "format/json/sealed.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/crc32.h"
#include "format/json/json.h"

#define OPENING "{\n  \"checksum\": \""
enum { CRC_DIGITS = 8, DIGITS_AT = sizeof(OPENING) - 1, COVERED_FROM = DIGITS_AT + CRC_DIGITS };

struct digits {
    char text[CRC_DIGITS + 1];
};

static struct digits own_checksum(const char *bytes, size_t length)
{
    struct digits digits;
    snprintf(digits.text, sizeof(digits.text), "%08" PRIx32,
             crc32_update(0, bytes + COVERED_FROM, length - COVERED_FROM));
    return digits;
}

ckpt_status sealed_parse(const char *bytes, size_t length, const char *path, const char *kind,
                         json_t **object, ckpt_error *err)
{
    if (length < COVERED_FROM || memcmp(bytes, OPENING, DIGITS_AT) != 0)
        return error_set(err, CKPT_DAMAGED, "%s: does not start as a libckpt %s does", path, kind);
    if (memcmp(bytes + DIGITS_AT, own_checksum(bytes, length).text, CRC_DIGITS) != 0)
        return error_set(err, CKPT_DAMAGED, "%s: fails its checksum", path);
    return json_parse_object(bytes, length, path, CKPT_DAMAGED, object, err);
}

ckpt_status sealed_check_version(const json_t *object, const char *format, int latest,
                                 ckpt_error *err)
{
    json_int_t version = json_integer_value(json_object_get(object, "version"));
    bool is_ours = json_has_text(json_object_get(object, "format"), format);
    if (is_ours && version > latest)
        return error_set(err, CKPT_TOO_NEW,
                         "has format version %lld, and this libckpt reads up to %d; upgrade it",
                         (long long)version, latest);
    if (!is_ours || version < 1)
        return error_set(err, CKPT_DAMAGED, "\"%s\" is missing or malformed",
                         is_ours ? "version" : "format");
    return CKPT_OK;
}

ckpt_status sealed_to_text(const json_t *object, char **text, ckpt_error *err)
{
    TRY(json_to_text(object, JSON_INDENT(2), text, err));
    memcpy(*text + DIGITS_AT, own_checksum(*text, strlen(*text)).text, CRC_DIGITS);
    return CKPT_OK;
}
