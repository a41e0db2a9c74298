/* Sizes as people type them. The arithmetic is exact, and no locale moves the decimal point. */
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

#define DIGITS "0123456789"

/* The bytes in the unit called `name`, or 0. */
static uint64_t unit_bytes(const char *name)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } units[] = {
        {"", 1},
        {"B", 1},
        {"KB", 1000},
        {"MB", 1000000},
        {"GB", 1000000000},
        {"TB", 1000000000000},
        {"KiB", 1ULL << 10},
        {"MiB", 1ULL << 20},
        {"GiB", 1ULL << 30},
        {"TiB", 1ULL << 40},
    };
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (text_equals_in_any_case(name, units[i].name))
            return units[i].bytes;
    return 0;
}

static bool scale_whole(const char *digits, size_t count, uint64_t unit, uint64_t *bytes)
{
    *bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (!checked_multiply(*bytes, 10, bytes) ||
            !checked_add(*bytes, (uint64_t)(digits[i] - '0') * unit, bytes))
            return false;
    return true;
}

/* Rounds down. */
static uint64_t scale_fraction(const char *digits, size_t count, uint64_t unit)
{
    uint64_t bytes = 0;
    while (count-- > 0)
        bytes = (bytes + (uint64_t)(digits[count] - '0') * unit) / 10;
    return bytes;
}

ckpt_status ckpt_size_parse(const char *text, uint64_t *bytes, ckpt_error *err)
{
    REQUIRE(text);
    REQUIRE(bytes);
    size_t whole_digits = strspn(text, DIGITS);
    const char *fraction = text + whole_digits + (text[whole_digits] == '.');
    size_t fraction_digits = strspn(fraction, DIGITS);
    const char *rest = fraction + fraction_digits;
    uint64_t unit = unit_bytes(rest + strspn(rest, " "));
    if (whole_digits == 0 || unit == 0 || (unit == 1 && fraction_digits > 0))
        return error_set(err, CKPT_INVALID,
                         "\"%s\" is not a size; write it like 4096, 500MB, 1.5GB or 2GiB", text);
    uint64_t size;
    if (!scale_whole(text, whole_digits, unit, &size) ||
        !checked_add(size, scale_fraction(fraction, fraction_digits, unit), &size))
        return error_set(err, CKPT_INVALID, "the size \"%s\" is too large", text);
    *bytes = size;
    return CKPT_OK;
}
