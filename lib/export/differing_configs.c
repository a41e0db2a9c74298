/* Warning of sources of an average whose configs give the same tensors another meaning. */
#include "export/differing_configs.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/json/json.h"
#include "os/file.h"

static const char *const telling_keys[] = {"lora_alpha", "alpha_pattern", "use_rslora",
                                           "base_model_name_or_path", "id2label"};

static ckpt_status read_config(const struct side_files *side, const char *name, json_t **config,
                               ckpt_error *err)
{
    struct path path;
    char *bytes = NULL;
    size_t length;
    TRY(path_join(&path, side->folder, side_files_stored_name(side, name), err));
    ckpt_status status = os_read_whole(path.text, JSON_MAX_BYTES, &bytes, &length, err);
    if (status == CKPT_OK)
        status = json_parse_object(bytes, length, path.text, CKPT_WRONG_FORMAT, config, err);
    mem_free(bytes);
    return status == CKPT_WRONG_FORMAT || status == CKPT_LIMIT ? CKPT_OK : status;
}

static const char *differing_key(const json_t *ours, const json_t *theirs)
{
    for (size_t i = 0; i < COUNT_OF(telling_keys); i++) {
        const json_t *a = json_member(ours, telling_keys[i]);
        const json_t *b = json_member(theirs, telling_keys[i]);
        bool numbers = json_is_number(a) && json_is_number(b);
        if (a && b && (numbers ? json_number_value(a) != json_number_value(b) : !json_equal(a, b)))
            return telling_keys[i];
    }
    return NULL;
}

static ckpt_status compare(const struct side_files *newest, const struct side_files *other,
                           const char *name, struct filling *to, ckpt_error *err)
{
    json_t *ours = NULL, *theirs = NULL;
    ckpt_status status = read_config(newest, name, &ours, err);
    if (status == CKPT_OK)
        status = read_config(other, name, &theirs, err);
    const char *key = differing_key(ours, theirs);
    json_decref(ours);
    json_decref(theirs);
    if (status != CKPT_OK || !key)
        return status;
    return filling_warn(to,
                        mem_format("%s and %s differ in the \"%s\" of their %s, so their average "
                                   "may mean nothing; %s has the former's",
                                   newest->folder, other->folder, key, name, to->shown),
                        err);
}

ckpt_status differing_configs_warn(const struct side_files *newest, const struct side_files *other,
                                   struct filling *to, ckpt_error *err)
{
    for (size_t i = 0; i < newest->files.count; i++) {
        const char *name = newest->files.at[i].name, *own = path_name(name);
        bool is_config = strcmp(own, "config.json") == 0 || strcmp(own, "adapter_config.json") == 0;
        if (is_config && file_records_contain(&other->files, name))
            TRY(compare(newest, other, name, to, err));
    }
    return CKPT_OK;
}
