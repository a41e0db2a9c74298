/* One checkpoint: its facts, its contents, its scores and its export. */
#include "checkpoint.h"

#include <string.h>

#include "arguments.h"
#include "escape.h"
#include "fields.h"
#include "integer.h"
#include "options.h"
#include "reader.h"
#include "text.h"

/* The field "_owner" is the handle that `checkpoint` belongs to. */
struct borrowed {
    const ckpt_checkpoint *checkpoint;
    const struct lk_class *owner;
};

static const struct lk_class checkpoint_class;

static void release_checkpoint(void *checkpoint)
{
    ckpt_checkpoint_free(checkpoint);
}

static void release_plan(void *plan)
{
    ckpt_plan_free(plan);
}

const struct lk_class lk_found_class = {.name = "ckpt.found", .release = release_checkpoint};
const struct lk_class lk_plan_class = {.name = "ckpt.plan", .release = release_plan};

static void push_metrics(lua_State *L, const ckpt_checkpoint_info *info)
{
    lua_newtable(L);
    for (uint32_t i = 0; i < info->metric_count; i++) {
        lk_push_text(L, info->metric_names[i]);
        lua_pushnumber(L, info->metric_values[i]);
        lua_rawset(L, -3);
    }
}

static void push_metadata(lua_State *L, const ckpt_checkpoint_info *info)
{
    lua_newtable(L);
    for (uint64_t i = 0; i < info->metadata_count; i++) {
        lk_push_text(L, info->metadata_keys[i]);
        lk_push_text(L, info->metadata_values[i]);
        lua_rawset(L, -3);
    }
}

static void push_checkpoint(lua_State *L, struct borrowed borrowed, int owner, bool resumed)
{
    static const char *const layouts[] = {[CKPT_LAYOUT_LIBCKPT] = "libckpt",
                                          [CKPT_LAYOUT_TRAINER] = "trainer",
                                          [CKPT_LAYOUT_PLAIN] = "plain"};

    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(borrowed.checkpoint);
    *(struct borrowed *)lk_object_new(L, &checkpoint_class, sizeof borrowed) = borrowed;
    lua_pushvalue(L, owner);
    lk_set_field(L, -2, "_owner");
    lk_push_int64(L, info->step);
    lk_set_field(L, -2, "step");
    lua_pushstring(L, info->path);
    lk_set_field(L, -2, "path");
    lua_pushstring(L, layouts[info->layout]);
    lk_set_field(L, -2, "layout");
    lk_push_uint64(L, info->ranks);
    lk_set_field(L, -2, "ranks");
    push_metrics(L, info);
    lk_set_field(L, -2, "metrics");
    push_metadata(L, info);
    lk_set_field(L, -2, "metadata");
    lua_pushnumber(L, info->time);
    lk_set_field(L, -2, "time");
    lua_pushboolean(L, info->pinned != 0);
    lk_set_field(L, -2, "pinned");
    lua_pushboolean(L, info->uploaded != 0);
    lk_set_field(L, -2, "uploaded");
    lua_pushboolean(L, info->local != 0);
    lk_set_field(L, -2, "is_local");
    lua_pushboolean(L, resumed);
    lk_set_field(L, -2, "resumed");
    lk_push_list(L, info->item_names, info->item_count);
    lk_set_field(L, -2, "items");
    lk_push_list(L, info->file_names, info->file_count);
    lk_set_field(L, -2, "files");
}

void lk_push_listed(lua_State *L, const ckpt_checkpoint *checkpoint, int owner,
                    const struct lk_class *class)
{
    push_checkpoint(L, (struct borrowed){checkpoint, class}, owner, false);
}

void lk_push_verdicts(lua_State *L, const ckpt_plan *plan, int owner, const struct lk_class *class)
{
    static const char *const actions[] = {
        [CKPT_ACTION_KEEP] = "keep", [CKPT_ACTION_STRIP] = "strip", [CKPT_ACTION_DROP] = "drop"};

    lua_newtable(L);
    const ckpt_verdict *verdict;
    for (int i = 0; (verdict = ckpt_plan_at(plan, i)); i++) {
        lua_newtable(L);
        lk_push_listed(L, verdict->checkpoint, owner, class);
        lua_setfield(L, -2, "checkpoint");
        lua_pushstring(L, actions[verdict->action]);
        lua_setfield(L, -2, "action");
        lk_push_text(L, verdict->reason);
        lua_setfield(L, -2, "reason");
        lk_push_uint64(L, verdict->bytes_freed);
        lua_setfield(L, -2, "bytes_freed");
        lua_rawseti(L, -2, i + 1);
    }
}

void lk_wrap_found(lua_State *L, bool resumed)
{
    int found = lua_gettop(L);
    const ckpt_checkpoint *checkpoint = lk_handle_check(L, found, &lk_found_class);
    push_checkpoint(L, (struct borrowed){checkpoint, &lk_found_class}, found, resumed);
    lua_replace(L, found);
}

ckpt_status lk_find(lua_State *L, ckpt_run *run, int64_t step)
{
    ckpt_status status = ckpt_run_find(run, step, lk_handle_new(L, &lk_found_class), lk_error(L));
    if (status == CKPT_OK)
        lk_wrap_found(L, false);
    return status;
}

/* The result is true even if the checkpoint has been removed already. */
int lk_push_saved(lua_State *L, ckpt_run *run, int64_t step)
{
    if (!run || lk_find(L, run, step) != CKPT_OK)
        lua_pushboolean(L, true);
    return 1;
}

const ckpt_checkpoint *lk_checkpoint_check(lua_State *L, int index)
{
    const struct borrowed *borrowed = luaL_checkudata(L, index, checkpoint_class.name);
    /* A finalizer can reach a checkpoint whose owner has been collected. */
    lk_push_field(L, index, "_owner");
    lk_handle_check(L, lua_gettop(L), borrowed->owner);
    lua_pop(L, 1);
    return borrowed->checkpoint;
}

static const ckpt_reader *open_item(lua_State *L, const ckpt_checkpoint *checkpoint,
                                    const char *item)
{
    ckpt_reader **reader = lk_scratch_reader(L);
    lk_check(L, ckpt_checkpoint_open_item(checkpoint, item, reader, lk_error(L)));
    return *reader;
}

bool lk_is_source(lua_State *L, int source)
{
    return lua_type(L, source) == LUA_TSTRING || luaL_testudata(L, source, checkpoint_class.name);
}

void lk_check_source(lua_State *L, int source)
{
    if (!lk_is_source(L, source))
        lk_fail(L, CKPT_INVALID, "a source must be a path or a Checkpoint, not a %s",
                luaL_typename(L, source));
}

const ckpt_reader *lk_open_source(lua_State *L, int source, int options, const char *otherwise)
{
    const char *item = lk_option_text(L, options, "item");
    item = item ? item : otherwise;
    lk_check_source(L, source);
    ckpt_options io = lk_io_options(L, options);
    if (lua_isuserdata(L, source))
        return open_item(L, lk_checkpoint_check(L, source), item);
    const char *path = lk_check_path(L, source);
    ckpt_reader **reader = lk_scratch_reader(L);
    lk_check(L, ckpt_reader_open_item(path, item, &io, reader, lk_error(L)));
    return *reader;
}

static int checkpoint_load(lua_State *L)
{
    const ckpt_checkpoint *checkpoint = lk_checkpoint_check(L, 1);
    lk_push_loaded(L, open_item(L, checkpoint, lk_check_text(L, 2)));
    return 1;
}

static int checkpoint_file(lua_State *L)
{
    const ckpt_checkpoint *checkpoint = lk_checkpoint_check(L, 1);
    const char *name = lk_check_path(L, 2);
    lk_check(L, ckpt_checkpoint_verify_file(checkpoint, name, lk_error(L)));
    lua_pushfstring(L, "%s/%s", ckpt_checkpoint_describe(checkpoint)->path, name);
    return 1;
}

int lk_checkpoint_score(lua_State *L)
{
    const ckpt_checkpoint *checkpoint = lk_checkpoint_check(L, 1);
    const struct lk_scores scores = lk_check_scores(L, 2);
    lk_check(L, ckpt_checkpoint_score_many(checkpoint, scores.names, scores.values, scores.count,
                                           lk_error(L)));
    lk_push_field(L, 1, "metrics");
    for (uint32_t i = 0; i < scores.count; i++) {
        lk_push_text(L, scores.names[i]);
        lua_pushnumber(L, scores.values[i]);
        lua_rawset(L, -3);
    }
    lua_pushboolean(L, true);
    return 1;
}

static int set_pin(lua_State *L, bool pinned)
{
    lk_check(L, ckpt_checkpoint_pin(lk_checkpoint_check(L, 1), pinned, lk_error(L)));
    lua_pushboolean(L, pinned);
    lk_set_field(L, 1, "pinned");
    lua_pushboolean(L, true);
    return 1;
}

int lk_checkpoint_pin(lua_State *L)
{
    return set_pin(L, true);
}

int lk_checkpoint_unpin(lua_State *L)
{
    return set_pin(L, false);
}

static int checkpoint_export(lua_State *L)
{
    const ckpt_checkpoint *checkpoint = lk_checkpoint_check(L, 1);
    const char *destination = lk_check_path(L, 2);
    lk_options_check(L, 3, (const char *[]){LK_EXPORT_KEYS, NULL});
    ckpt_export_options options = lk_export_options(L, 3);
    lk_check(L, ckpt_checkpoint_export(checkpoint, destination, &options, lk_error(L)));
    lua_pushvalue(L, 2);
    return 1;
}

static int checkpoint_index(lua_State *L)
{
    return lk_index_fields(L, &checkpoint_class);
}

static int checkpoint_eq(lua_State *L)
{
    const char *name = checkpoint_class.name;
    if (!luaL_testudata(L, 1, name) || !luaL_testudata(L, 2, name))
        return 0;
    const ckpt_checkpoint_info *a = ckpt_checkpoint_describe(lk_checkpoint_check(L, 1));
    const ckpt_checkpoint_info *b = ckpt_checkpoint_describe(lk_checkpoint_check(L, 2));
    lua_pushboolean(L, strcmp(a->path, b->path) == 0 && strcmp(a->id, b->id) == 0);
    return 1;
}

static int checkpoint_tostring(lua_State *L)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(lk_checkpoint_check(L, 1));
    lk_push_field(L, 1, "pinned");
    bool pinned = lua_toboolean(L, -1);
    lk_push_field(L, 1, "metrics");
    const struct lk_scores scores = lk_check_scores(L, lua_gettop(L));
    lua_pushfstring(L, "ckpt.Checkpoint(\"%s\"", info->path);
    for (uint32_t i = 0; i < scores.count; i++) {
        lua_pushfstring(L, ", %s = %s", scores.names[i], lk_figure(scores.values[i], 6).text);
        lua_concat(L, 2);
    }
    lua_pushstring(L, pinned ? ", pinned)" : ")");
    lua_concat(L, 2);
    lk_escape(L);
    return 1;
}

static const struct lk_class checkpoint_class = {
    .name = "ckpt.Checkpoint",
    .methods = (const luaL_Reg[]){{"export", checkpoint_export},
                                  {"file", checkpoint_file},
                                  {"load", checkpoint_load},
                                  {"pin", lk_checkpoint_pin},
                                  {"score", lk_checkpoint_score},
                                  {"unpin", lk_checkpoint_unpin},
                                  {0}},
    .metamethods = (const luaL_Reg[]){{"__eq", checkpoint_eq},
                                      {"__index", checkpoint_index},
                                      {"__tostring", checkpoint_tostring},
                                      {0}},
};

int lk_checkpoint(lua_State *L)
{
    const char *path = lk_check_path(L, 1);
    lk_options_check(L, 2, (const char *[]){NULL});
    ckpt_options options = lk_io_options(L, 2);
    ckpt_checkpoint **found = lk_handle_new(L, &lk_found_class);
    lk_check(L, ckpt_checkpoint_open(path, &options, found, lk_error(L)));
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(*found);
    if (info->problem)
        lk_fail(L, info->condition, "%s", info->problem);
    lk_wrap_found(L, false);
    return 1;
}
