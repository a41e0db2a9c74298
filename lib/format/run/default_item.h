/* Which of a checkpoint's items is its model. */
#pragma once

#include "format/run/manifest.h"

/* The only item that is weights, where one named as a library's file yields to any other; or NULL.
 */
const char *default_item_by_role(const struct manifest *manifest);

/* "model" if there is one, or else as above. NULL if there is none. */
const char *default_item(const struct manifest *manifest);

/* Whether `item` is either of those, so that the items named as a library's files go with it. */
bool default_item_is_main(const struct manifest *manifest, const char *item);

/* Whether no item is the model, and attached files are. */
bool default_item_is_in_files(const struct manifest *manifest);
