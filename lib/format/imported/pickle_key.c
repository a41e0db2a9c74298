/* The keys of a pickled dict as text. */
#include "format/imported/pickle_key.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Enough for any double to read back. */
#define MOST_DIGITS 17

/* Python gives the fewest digits that read back as the same number, and a dot in every locale. */
static void spell_float(struct text *out, double number)
{
    char text[64];
    int decimals = 0;
    do
        snprintf(text, sizeof text, "%.*e", decimals, number);
    while (strtod(text, NULL) != number && ++decimals < MOST_DIGITS);
    int exponent = isfinite(number) ? (int)strtol(strrchr(text, 'e') + 1, NULL, 10) : INT16_MAX;
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, number);
    size_t whole = strspn(text, "0123456789+-aefin");
    text_add_bytes(out, text, whole);
    if (text[whole])
        text_format(out, ".%s", text + whole + strcspn(text + whole, "0123456789"));
}

static bool spell_simple_key(struct text *out, const struct pickle_value *key, const char *quote)
{
    if (pickle_text(key))
        text_format(out, "%s%s%s", quote, key->text, quote);
    else if (pickle_is(key, PICKLE_INTEGER))
        text_format(out, "%" PRId64, key->integer);
    else if (pickle_is(key, PICKLE_BOOL))
        text_add(out, key->integer ? "True" : "False");
    else if (pickle_is(key, PICKLE_NONE))
        text_add(out, "None");
    else if (pickle_is(key, PICKLE_FLOAT))
        spell_float(out, key->number);
    else
        return false;
    return true;
}

bool pickle_spell_key(struct text *out, const struct pickle_value *key)
{
    if (!pickle_is(key, PICKLE_TUPLE))
        return spell_simple_key(out, key, "");
    size_t limit = out->length + PICKLE_MAX_TEXT;
    text_add(out, "(");
    for (size_t i = 0; i < key->count; i++) {
        text_add(out, i ? ", " : "");
        if (out->failed || out->length > limit || !spell_simple_key(out, key->items[i], "'"))
            return false;
    }
    text_add(out, key->count == 1 ? ",)" : ")");
    return true;
}
