/*
 * Building jansson's values from text. Its own parser drops a character when an allocation fails,
 * and goes on: that gives a wrong value, passes a sound file for damaged, or overruns a buffer.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"

/*
 * Bad text gives CKPT_DAMAGED, and so do duplicate keys, U+0000 and integers beyond 64 bits. The
 * caller has bounded the nesting and is in the C locale.
 */
MUST_CHECK ckpt_status json_parse(const char *bytes, size_t length, json_t **value,
                                  ckpt_error *err);
