/* The strings that a save records beside its metrics, such as the id of an experiment. */
#pragma once

#include <jansson.h>

#include "base/text.h"

/* Of all keys and values together. Every listing of a run reads every manifest. */
#define METADATA_MAX_BYTES 65536

/* Two lists of one length; start from {0}. */
struct metadata {
    struct strings keys;
    struct strings values;
};

/* Checks a caller's strings. A NULL `value` removes the key. A failure changes nothing. */
MUST_CHECK ckpt_status metadata_set(struct metadata *metadata, const char *key, const char *value,
                                    ckpt_error *err);

/* `to` must be empty. The caller clears it, also on failure. */
MUST_CHECK ckpt_status metadata_copy(struct metadata *to, const struct metadata *from,
                                     ckpt_error *err);

/* The same, from `object` (optional). What is not a string there is left to a later version. */
MUST_CHECK ckpt_status metadata_from_json(struct metadata *to, json_t *object, ckpt_error *err);

/* NULL without memory. */
json_t *metadata_to_json(const struct metadata *metadata);
void metadata_clear(struct metadata *metadata);
