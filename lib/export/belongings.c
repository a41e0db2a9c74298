/* Which files below a folder belong to the model in it, as far as their names tell. */
#include "export/belongings.h"

#include <errno.h>
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/identify.h"
#include "format/foreign/model_files.h"
#include "format/run/marker.h"
#include "format/safetensors/index.h"
#include "io/walk.h"

/* One path serves the whole search: each level adds its name to the end. */
struct finder {
    const struct belongings *search;
    struct os_info destination;
    struct path path;
    size_t root_length;
};

/* A folder that is being searched. */
struct level {
    const struct level *above;
    unsigned depth;
    struct os_info info;
    struct strings names;
    bool has_weights; /* in it or below it, that belong */
    bool has_strange; /* likewise weights that do not, or logs */
};

static char *relative_name(struct finder *finder)
{
    char *name = finder->path.text + finder->root_length;
    return name + (*name == '/');
}

static ckpt_status leave(struct finder *finder, const char *end, ckpt_error *err)
{
    struct path name;
    TRY(path_format(&name, err, "%s%s", relative_name(finder), end));
    return strings_add(finder->search->left, name.text, err);
}

static bool weights_belong(const struct finder *finder, const struct level *level, const char *name)
{
    if (model_file_parse(name, &(struct tensor_name){0}))
        return !model_file_is_second_copy(&level->names, name);
    if (finder->search->any_format)
        return true;
    return model_file_is_pickled_model(name) && (level->above || !finder->search->has_main) &&
           !model_file_is_among(&level->names, NULL);
}

static bool is_training_file(const struct finder *finder, const char *name)
{
    /* TensorFlow finds its weights by this file. */
    if (finder->search->any_format && strcmp(name, "checkpoint") == 0)
        return false;
    return model_file_is_training(name, false) || strcmp(name, MANIFEST_NAME) == 0;
}

/* The roles in another tool's checkpoint are guesses, so what they leave out is named. */
static bool has_role_of_training(const struct finder *finder, const char *name)
{
    const struct manifest *manifest = finder->search->manifest;
    const struct manifest_entry *entry = manifest ? manifest_find(manifest, name, false) : NULL;
    return entry && entry->role == CKPT_ITEM_TRAINING && !text_ends_with(name, "config.json");
}

static ckpt_status visit_file(struct finder *finder, struct level *level,
                              const struct os_info *info, ckpt_error *err)
{
    struct file_record file = {.name = relative_name(finder), .size = info->size};
    const char *name = path_name(file.name);
    if (is_training_file(finder, name))
        return CKPT_OK;
    if (has_role_of_training(finder, file.name))
        return leave(finder, "", err);
    bool is_weights = model_file_is_weights(name);
    if (is_weights ? !weights_belong(finder, level, name) : strstr(name, ".tfevents.") != NULL) {
        level->has_strange = true;
        return leave(finder, "", err);
    }
    if (info->kind == OS_ABSENT && (is_weights || !level->above))
        return error_set(err, CKPT_NOT_FOUND,
                         "%s is gone, or is a symlink to what is; restore or remove it",
                         finder->path.text);
    if (info->kind != OS_FILE)
        return leave(finder, "", err);
    level->has_weights |= is_weights;
    TRY(manifest_check_name(file.name, "file", err));
    return file_records_add(finder->search->files, &file, err);
}

/* An export inside a pipeline is one of its parts, but beside a model it is another model. */
static bool is_apart(const struct finder *finder, const struct level *level)
{
    const char *name = path_name(finder->path.text);
    const struct strings *names = &level->names;
    return checkpoint_step_of(name) >= 0 || strcmp(name, "wandb") == 0 ||
           strcmp(name, "mlruns") == 0 || strcmp(name, "__pycache__") == 0 ||
           strings_contain(names, "pyvenv.cfg") || strings_contain(names, RUN_PRIVATE) ||
           strings_contain(names, MANIFEST_NAME) || strings_contain(names, TRAINER_STATE_NAME) ||
           (finder->search->has_main && strings_contain(names, MARKER_NAME));
}

/* Whether a symlink leads back to a folder on the way here, or to one around them all. */
static ckpt_status leads_back(const struct finder *finder, const struct level *level, bool *back,
                              ckpt_error *err)
{
    *back = level->depth > WALK_MAX_DEPTH;
    for (const struct level *above = level->above; above; above = above->above)
        *back |= os_is_same_file(&above->info, &level->info);
    struct path root, here;
    TRY(os_resolve(&root, finder->search->folder, err));
    TRY(os_resolve(&here, finder->path.text, err));
    size_t length = here.text[1] ? strlen(here.text) : 0;
    *back |= strncmp(root.text, here.text, length) == 0 && root.text[length] == '/';
    return CKPT_OK;
}

static ckpt_status visit_names(struct finder *finder, struct level *level, ckpt_error *err);

/* What is beside an ONNX copy, or beside logs, goes with those. */
static ckpt_status search_subfolder(struct finder *finder, struct level *level, struct level *above,
                                    ckpt_error *err)
{
    struct file_records *files = finder->search->files;
    struct strings *left = finder->search->left;
    size_t file_count = files->count, left_count = left->count;
    bool back;
    TRY(leads_back(finder, level, &back, err));
    ckpt_status status = os_list(finder->path.text, &level->names, err);
    if (status == CKPT_IO && err->os_error == EACCES)
        return leave(finder, "/", err);
    TRY(status);
    if (back || is_apart(finder, level))
        return leave(finder, "/", err);

    TRY(visit_names(finder, level, err));
    above->has_weights |= level->has_weights;
    above->has_strange |= level->has_strange;
    if (level->has_weights || !level->has_strange)
        return CKPT_OK;
    while (files->count > file_count)
        mem_free(files->at[--files->count].name);
    while (left->count > left_count)
        mem_free(left->at[--left->count]);
    return leave(finder, "/", err);
}

static ckpt_status visit(struct finder *finder, struct level *level, ckpt_error *err)
{
    struct level below = {.above = level, .depth = level->depth + 1};
    ckpt_status status = os_stat(finder->path.text, &below.info, err);
    if (status == CKPT_IO && err->os_error == ELOOP)
        return leave(finder, "", err);
    TRY(status);
    if (os_is_same_file(&below.info, &finder->destination))
        return CKPT_OK;
    if (below.info.kind != OS_FOLDER)
        return visit_file(finder, level, &below.info, err);
    if (model_file_is_training(finder->path.text, true))
        return CKPT_OK;
    status = search_subfolder(finder, &below, level, err);
    strings_clear(&below.names);
    return status;
}

static ckpt_status visit_names(struct finder *finder, struct level *level, ckpt_error *err)
{
    size_t length = strlen(finder->path.text);
    for (size_t i = 0; i < level->names.count; i++) {
        const char *name = level->names.at[i];
        /* That is the index of torch's distributed checkpoints. */
        if (name[0] == '.' && !(finder->search->any_format && strcmp(name, ".metadata") == 0))
            continue;
        TRY(path_join(&finder->path, finder->path.text, name, err));
        TRY(visit(finder, level, err));
        finder->path.text[length] = '\0';
    }
    return CKPT_OK;
}

/* `err` is not NULL. */
static ckpt_status search_top(struct finder *finder, struct level *top, ckpt_error *err)
{
    TRY(path_set(&finder->path, finder->search->folder, err));
    finder->root_length = strlen(finder->path.text);
    TRY(os_stat(finder->search->destination, &finder->destination, err));
    TRY(os_stat(finder->path.text, &top->info, err));
    TRY(os_list(finder->path.text, &top->names, err));
    return visit_names(finder, top, err);
}

ckpt_status belongings_find(const struct belongings *search, ckpt_error *err)
{
    struct finder finder = {.search = search};
    struct level top = {0};
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = search_top(&finder, &top, &failure);
    strings_clear(&top.names);
    return status == CKPT_OK ? CKPT_OK : error_copy(err, &failure);
}
