/* Reading the AWS tools' files of profiles, without I/O. */
#pragma once

#include "store/s3/span.h"

/* The section "[KIND NAME]" of a file, or "[NAME]" if the kind is "". */
struct section {
    struct span file;
    const char *kind;
    struct span name;
};

bool profile_has_section(struct section section);

/*
 * Finds the last value of `key` that is not empty. With a `parent`, the key is one that is indented
 * below "PARENT =". Both are in lower case. Lines that make no sense are passed over.
 */
bool profile_find(struct section section, const char *parent, const char *key, struct span *value);
