/* Which of a checkpoint's items is its model. */
#include "format/run/default_item.h"

#include <string.h>

#include "format/foreign/model_files.h"

enum claim { CLAIM_NONE, CLAIM_WITHOUT_ROLE, CLAIM_ADAPTER, CLAIM_LIBRARYS, CLAIM_OWN };

/* libckpt 1.0 saved a library's file as training state. */
static enum claim claim_of(const struct manifest_entry *entry)
{
    if (!entry->is_item || entry->is_average)
        return CLAIM_NONE;
    bool is_weights = entry->role == CKPT_ITEM_WEIGHTS;
    if (!model_file_is_librarys(entry->name))
        return is_weights ? CLAIM_OWN : CLAIM_NONE;
    if (!is_weights)
        return CLAIM_WITHOUT_ROLE;
    return model_file_is_adapters(entry->name) ? CLAIM_ADAPTER : CLAIM_LIBRARYS;
}

/* The item with the strongest claim, if it is above `least` and no other has as strong a one. */
static const char *strongest(const struct manifest *manifest, enum claim least)
{
    const char *only = NULL;
    enum claim best = least;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        enum claim claim = claim_of(&manifest->entries[i]);
        if (claim < best)
            continue;
        only = claim > best ? manifest->entries[i].name : NULL;
        best = claim;
    }
    return only;
}

const char *default_item_by_role(const struct manifest *manifest)
{
    const char *name = strongest(manifest, CLAIM_WITHOUT_ROLE);
    bool displaces = name && model_file_is_librarys(name) && manifest_find(manifest, "model", true);
    return displaces ? NULL : name;
}

const char *default_item(const struct manifest *manifest)
{
    return manifest_find(manifest, "model", true) ? "model" : strongest(manifest, CLAIM_NONE);
}

bool default_item_is_main(const struct manifest *manifest, const char *item)
{
    const char *by_name = default_item(manifest), *by_role = default_item_by_role(manifest);
    return (by_name && strcmp(by_name, item) == 0) || (by_role && strcmp(by_role, item) == 0);
}

/* Beside an item that may be a model without a role, only a known format of weights will do. */
bool default_item_is_in_files(const struct manifest *manifest)
{
    bool has_known = false, has_unknown = false, has_doubtful_item = false;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        if (entry->is_item) {
            if (claim_of(entry) != CLAIM_NONE || strcmp(entry->name, "model") == 0)
                return false;
            has_doubtful_item |= !model_file_is_training(entry->name, false);
        } else if (entry->role == CKPT_ITEM_WEIGHTS && !model_file_is_text(entry->name) &&
                   !model_file_is_training(entry->name, false)) {
            has_known |= model_file_is_weights(entry->name);
            has_unknown = true;
        }
    }
    return has_known || (has_unknown && !has_doubtful_item);
}
