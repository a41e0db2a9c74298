/* What a resume starts from when the run has no checkpoint. */
#include "fallback.h"

#include <string.h>
#include <sys/stat.h>

#include "arguments.h"
#include "callbacks.h"
#include "checkpoint.h"
#include "nested.h"
#include "options.h"
#include "reader.h"
#include "restore.h"
#include "state.h"
#include "text.h"

/* Rules do not apply to the run's own checkpoints, and must not seem to. */
static void refuse_rules(lua_State *L, int options)
{
    for (const char **key = (const char *[]){LK_FALLBACK_KEYS, NULL}; *key; key++)
        if (lk_option(L, options, *key, LUA_TNONE))
            lk_fail(L, CKPT_INVALID, "option \"%s\" applies only to a fallback; give one", *key);
}

struct lk_fallback lk_check_fallback(lua_State *L, int state, int options, int weights)
{
    struct lk_fallback fallback = {.state = state, .options = options};
    if (!lk_option(L, options, "fallback", LUA_TNONE)) {
        refuse_rules(L, options);
        return fallback;
    }
    if (!lua_istable(L, -1)) {
        lua_newtable(L);
        lua_insert(L, -2);
        lua_rawseti(L, -2, 1);
    }
    fallback.sources = lua_gettop(L);
    fallback.rules = lk_rules(L, options);
    fallback.weights = lk_weight_names(L, state, weights);
    if (!*fallback.weights)
        lk_fail(L, CKPT_INVALID,
                "a fallback needs an item to fill; name it \"model\", or list it in the run's "
                "weights");
    return fallback;
}

/* Whether `path`, or a folder on the way to it, is a link to nothing. */
static bool dangles(lua_State *L, const char *path)
{
    bool found = false;
    for (const char *end = path; *end && !found;) {
        end += 1 + strcspn(end + 1, "/");
        lua_pushlstring(L, path, (size_t)(end - path));
        const char *part = lua_tostring(L, -1);
        found = lstat(part, &(struct stat){0}) == 0 && stat(part, &(struct stat){0}) != 0;
        lua_pop(L, 1);
    }
    return found;
}

/* A dangling link, or a folder that lacks its files, is a fault and no absence. */
static bool is_absent(lua_State *L, int source)
{
    if (lua_type(L, source) != LUA_TSTRING)
        return false;
    const char *path = lk_check_path(L, source);
    /* Shards go by a name that only their index carries. */
    return lstat(path, &(struct stat){0}) != 0 && !dangles(L, path) &&
           ckpt_reader_open(path, NULL, lk_scratch_reader(L), NULL) == CKPT_NOT_FOUND;
}

/* NULL if the source is no checkpoint. */
static const ckpt_checkpoint_info *describe(lua_State *L, int source)
{
    if (lua_type(L, source) != LUA_TSTRING)
        return ckpt_checkpoint_describe(lk_checkpoint_check(L, source));
    ckpt_checkpoint **found = lk_scratch(L, lk_found_class.release);
    ckpt_status status = ckpt_checkpoint_open(lk_check_path(L, source), NULL, found, NULL);
    return status == CKPT_OK ? ckpt_checkpoint_describe(*found) : NULL;
}

static bool has_item(const ckpt_checkpoint_info *info, const char *name)
{
    for (uint32_t i = 0; info && i < info->item_count; i++)
        if (strcmp(info->item_names[i], name) == 0)
            return true;
    return false;
}

static const ckpt_dict *tensors_of(lua_State *L, int state, const char *name)
{
    const int top = lua_gettop(L);
    const char *where = lk_push_item(L, state, name);
    lk_push_item_value(L, top + 2, where);
    const ckpt_dict *dict = lk_flatten(L, top + 3, where, false);
    lua_settop(L, top);
    return dict;
}

static bool have_same_shapes(const ckpt_dict *first, const ckpt_dict *second)
{
    const ckpt_tensor *a;
    for (uint64_t i = 0; (a = ckpt_dict_at(first, i)); i++) {
        const ckpt_tensor *b = ckpt_dict_find(second, a->name);
        if (!b || !lk_same_shape(a, b))
            return false;
    }
    return ckpt_dict_count(first) == ckpt_dict_count(second);
}

/* Restores the item `name` of the state from the `item` of the source, and pushes the report. */
static void fill(lua_State *L, const struct lk_fallback *fallback, const char *name, int source,
                 const char *item)
{
    const ckpt_reader *reader = lk_open_source_item(L, source, item, fallback->options);
    const char *where = lk_push_item(L, fallback->state, name);
    lk_restore_from(L, lua_gettop(L), where, reader, &fallback->rules);
}

/* The model takes the source. Other weights take their namesake, or the same if they are a copy of
 * the model. Pushes the model's report. */
static void fill_all(lua_State *L, const struct lk_fallback *fallback, int source,
                     const ckpt_checkpoint_info *stored)
{
    const char *model = *fallback->weights;
    const char *chosen = lk_option_text(L, fallback->options, "item");
    const char *item = !chosen && has_item(stored, model) ? model : chosen;
    fill(L, fallback, model, source, item);
    const int report = lua_gettop(L);
    for (const char **name = fallback->weights + 1; *name; name++) {
        const ckpt_dict *tensors = tensors_of(L, fallback->state, *name);
        if (!chosen && has_item(stored, *name) && ckpt_dict_count(tensors) > 0)
            fill(L, fallback, *name, source, *name);
        else if (have_same_shapes(tensors, tensors_of(L, fallback->state, model)))
            fill(L, fallback, *name, source, item);
        else
            lk_on_log(NULL, CKPT_LOG_WARNING,
                      lua_pushfstring(L, "the fallback fills \"%s\", and leaves \"%s\" as it is",
                                      model, *name));
        lua_settop(L, report);
    }
}

void lk_fall_back(lua_State *L, const struct lk_fallback *fallback)
{
    const int start = lua_gettop(L), source = start + 1;
    const int count = fallback->sources ? (int)lk_count_keys(L, fallback->sources) : 0;
    for (int i = 1; i <= count; i++, lua_settop(L, start)) {
        lua_rawgeti(L, fallback->sources, i);
        lk_check_source(L, source);
        if (is_absent(L, source))
            continue;
        const ckpt_checkpoint_info *stored = describe(L, source);
        fill_all(L, fallback, source, stored);
        lua_setfield(L, start, "report");
        lua_pushstring(L, lua_isstring(L, source) ? lua_tostring(L, source) : stored->path);
        lua_setfield(L, start, "path");
        lua_settop(L, start);
        return;
    }
    if (count > 0)
        lk_on_log(NULL, CKPT_LOG_WARNING,
                  "the run has no checkpoint, and no fallback exists; nothing is loaded");
}
