/* Where requests go and who signs them: from the AWS variables, the profile and the callback. */
#pragma once

#include "base/path.h"
#include "libckpt/store.h"

enum key_origin { KEYS_NONE, KEYS_OF_VARIABLES, KEYS_OF_PROFILE, KEYS_OF_CALLBACK };

enum { REGION_SIZE = 64, ENDPOINT_SIZE = 1024 };

/* What is not set is "". All but `ca_bundle` is safe in a header. */
struct s3_settings {
    char endpoint[ENDPOINT_SIZE];
    char region[REGION_SIZE];
    struct path ca_bundle;
    unsigned timeout;
    enum key_origin key_origin;
    ckpt_s3_keys keys;
};

/* `refused` is for the callback. Keys that are missing are a failure, unless none are to be used.
 */
MUST_CHECK ckpt_status s3_settings_read(struct s3_settings *settings, bool refused,
                                        ckpt_error *err);

/* Whether it is safe as a part of a host's name. */
bool s3_is_region(const char *name);
