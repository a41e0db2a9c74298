/* Finding the file that a path to a model stands for, and saying why a folder has none. */
#include "read/locate.h"

#include <string.h>

#include "base/checked.h"
#include "format/foreign/detect.h"
#include "format/foreign/model_files.h"
#include "format/foreign/trainer_state.h"
#include "format/run/marker.h"
#include "format/safetensors/index.h"
#include "io/vacate.h"
#include "os/file.h"
#include "os/folder.h"
#include "read/locate_imported.h"

#define TENSORFLOW_INDEX_SUFFIX ".index"

/* Looks for the file `name`, which wins, or its index. Without either, `found` is `name`. */
static ckpt_status find_either_form(const char *name, struct path *found, bool *present,
                                    ckpt_error *err)
{
    /* The file comes twice: between the first two looks, a save may put it in the index's place. */
    static const char *const suffixes[] = {"", INDEX_SUFFIX, ""};
    *present = false;
    for (size_t i = 0; i < COUNT_OF(suffixes) && !*present; i++) {
        struct os_info info;
        TRY(path_format(found, err, "%s%s", name, suffixes[i]));
        TRY(os_lstat(found->text, &info, err));
        *present = info.kind != OS_ABSENT;
    }
    return CKPT_OK;
}

/* Whether `name` is that of a file with one rank's part of an item. */
static bool is_rank_file(const char *name)
{
    const char *suffix = index_tensor_suffix(name);
    if (!suffix)
        return false;
    const char *end = name + strlen(name) - strlen(suffix), *number = end;
    while (number > name && number[-1] >= '0' && number[-1] <= '9')
        number--;
    size_t mark = strlen(RANK_INFIX);
    return number < end && (size_t)(number - name) > mark &&
           text_starts_with(number - mark, RANK_INFIX);
}

/* Whether the name at `position` of a listing is a whole model that nothing overrides. */
static bool is_model(const struct strings *names, size_t position)
{
    /* Of the same stem, each wins over those after it. */
    static const char *const forms[] = {TENSOR_SUFFIX, TENSOR_SUFFIX INDEX_SUFFIX,
                                        COMPRESSED_SUFFIX, COMPRESSED_SUFFIX INDEX_SUFFIX};
    const char *name = names->at[position];
    size_t form = 0;
    while (form < COUNT_OF(forms) && !text_ends_with(name, forms[form]))
        form++;
    if (name[0] == '.' || form == COUNT_OF(forms) || index_is_any_shard_name(name))
        return false;
    int stem = (int)(strlen(name) - strlen(forms[form]));
    for (size_t i = 0; i < form; i++) {
        struct path preferred;
        if (path_format(&preferred, NULL, "%.*s%s", stem, name, forms[i]) == CKPT_OK &&
            strings_contain(names, preferred.text))
            return false;
    }
    return !model_file_is_second_copy(names, name);
}

static bool is_variant(const struct strings *names, size_t position)
{
    return index_is_variant_name(names->at[position]);
}

typedef bool (*model_test)(const struct strings *names, size_t position);

static ckpt_status explain_no_model(const char *folder, const struct strings *names,
                                    ckpt_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->at[i];
        if (index_is_any_shard_name(name))
            return error_set(err, CKPT_DAMAGED, "%s: holds the shard %s, but not its index", folder,
                             name);
    }
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->at[i];
        if (text_starts_with(name, "checkpoint-") && !detect_by_name(name))
            return error_set(err, CKPT_NOT_FOUND,
                             "%s: looks like a run of checkpoints, not a model; open one of them, "
                             "such as %s",
                             folder, name);
    }
    const char *foreign = detect_likeliest_weights(names);
    if (foreign && !detect_is_tensorflow(foreign) && strstr(foreign, "-of-"))
        return error_set(err, CKPT_WRONG_FORMAT,
                         "%s: holds the shard %s; name its index, without which it is no model",
                         folder, foreign);
    if (foreign)
        return error_set(err, CKPT_WRONG_FORMAT, "%s: holds only %s, %s", folder, foreign,
                         detect_by_name(foreign));
    return error_set(err, CKPT_NOT_FOUND, "%s: holds no " TENSOR_SUFFIX " file", folder);
}

static ckpt_status explain_several_models(const char *folder, const struct strings *names,
                                          model_test counts, ckpt_error *err)
{
    error_fill(err, CKPT_INVALID, 0, "%s: holds several models; name one of them", folder);
    const char *separator = ":";
    for (size_t i = 0; i < names->count; i++) {
        if (counts(names, i)) {
            error_add(err, false, "%s %s", separator, names->at[i]);
            separator = ",";
        }
    }
    return CKPT_INVALID;
}

static ckpt_status pick_only_model(const char *folder, const struct strings *names, bool imports,
                                   struct path *found, ckpt_error *err)
{
    const char *only = NULL;
    for (size_t i = 0; i < names->count; i++)
        if (is_rank_file(names->at[i]))
            return error_set(err, CKPT_INVALID,
                             "%s: holds the files of ranks, such as %s, and none of them is a "
                             "model; open the folder as a checkpoint, or export it",
                             folder, names->at[i]);
    /* Safetensors beside Trainer's pickled model are something else, such as a value head. */
    if (imports && strings_contain(names, TRAINER_STATE_NAME) && locate_usual_import(names) &&
        !strings_contain(names, "adapter_model" TENSOR_SUFFIX))
        return path_join(found, folder, locate_usual_import(names), err);
    /* As in from_pretrained, a variant gives way to the model itself. */
    static const model_test tests[] = {is_model, is_variant};
    for (size_t t = 0; t < COUNT_OF(tests) && !only; t++) {
        for (size_t i = 0; i < names->count; i++) {
            if (!tests[t](names, i))
                continue;
            if (only)
                return explain_several_models(folder, names, tests[t], err);
            only = names->at[i];
        }
    }
    for (size_t i = 0; i < names->count; i++)
        imports &= !index_tensor_suffix(names->at[i]);
    if (!only && imports)
        TRY(locate_imported(folder, names, &only, err));
    return only ? path_join(found, folder, only, err) : explain_no_model(folder, names, err);
}

/* A store cannot replace a folder at once, so its files may be of two exports. */
static ckpt_status refuse_half_sent(const char *url, ckpt_error *err)
{
    struct path path;
    struct os_file file = {0};
    TRY(path_join(&path, url, MARKER_PENDING_NAME, err));
    ckpt_status status = os_open(&file, path.text, err);
    os_close(&file);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status;
    return error_set(err, CKPT_DAMAGED,
                     "%s: an export to it has not ended; wait for that, or export again", url);
}

static ckpt_status search_folder(const char *folder, bool imports, struct path *found,
                                 ckpt_error *err)
{
    static const char *const usual_names[] = {"model" TENSOR_SUFFIX, "model" COMPRESSED_SUFFIX};
    bool deleted = false;
    TRY(path_is_url(folder) ? refuse_half_sent(folder, err)
                            : vacate_is_marked(folder, &deleted, err));
    if (deleted)
        return error_set(err, CKPT_NOT_FOUND, "%s: is being deleted or replaced", folder);
    for (size_t i = 0; i < COUNT_OF(usual_names); i++) {
        struct path usual;
        bool present = false;
        TRY(path_join(&usual, folder, usual_names[i], err));
        TRY(find_either_form(usual.text, found, &present, err));
        if (present)
            return CKPT_OK;
    }

    struct strings names = {0};
    ckpt_status status = os_list(folder, &names, err);
    if (status == CKPT_OK)
        status = pick_only_model(folder, &names, imports, found, err);
    strings_clear(&names);
    return status;
}

/* A TensorFlow checkpoint goes by a prefix that is no file's name. */
static ckpt_status search_absent(const char *name, struct path *found, ckpt_error *err)
{
    struct path index;
    struct os_info info;
    bool present = false;
    TRY(find_either_form(name, found, &present, err));
    if (!present && path_format(&index, NULL, "%s" TENSORFLOW_INDEX_SUFFIX, name) == CKPT_OK &&
        os_stat(index.text, &info, NULL) == CKPT_OK && info.kind == OS_FILE &&
        detect_is_tensorflow(index.text))
        return detect_refuse(name, detect_by_name(index.text), err);
    return CKPT_OK;
}

static ckpt_status locate(const char *path, bool imports, struct path *found, ckpt_error *err)
{
    struct path given;
    struct os_info info;
    TRY(path_set(&given, path, err));
    TRY(os_stat(given.text, &info, err));
    if (info.kind == OS_FOLDER)
        return search_folder(given.text, imports, found, err);
    if (info.kind == OS_ABSENT)
        return search_absent(given.text, found, err);
    return path_set(found, given.text, err);
}

ckpt_status locate_model(const char *path, struct path *found, ckpt_error *err)
{
    return locate(path, false, found, err);
}

ckpt_status locate_any_model(const char *path, struct path *found, ckpt_error *err)
{
    return locate(path, true, found, err);
}

ckpt_status locate_is_present(const char *path, bool *present, ckpt_error *err)
{
    struct path given, other;
    TRY(path_set(&given, path, err));
    TRY(find_either_form(given.text, &other, present, err));
    if (*present)
        return CKPT_OK;
    struct os_info info;
    TRY(path_format(&other, err, "%s" TENSORFLOW_INDEX_SUFFIX, given.text));
    TRY(os_lstat(other.text, &info, err));
    *present = info.kind != OS_ABSENT;
    return CKPT_OK;
}
