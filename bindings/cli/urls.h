/* What lies at a URL, where the system's calls cannot look. */
#pragma once

#include <stdbool.h>

#include "values.h"

/* What only resembles a URL, such as "s3:/bucket", is left for the library to refuse. */
bool is_url(const char *text);

/* The size of the object at `url`; CKPT_NOT_FOUND if there is none. */
ckpt_status url_measure(const char *url, uint64_t *bytes, ckpt_error *err);

/* Adds to `names` up to `limit` of the names directly below `url`. */
ckpt_status url_list(const char *url, size_t limit, struct words *names, ckpt_error *err);
