/* The keys of a pickled dict as text. */
#pragma once

#include "base/text.h"
#include "format/imported/pickle.h"

/* Adds what Python's str() gives for it. False if only the code of its class could tell. */
bool pickle_spell_key(struct text *out, const struct pickle_value *key);
