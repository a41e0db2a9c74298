/* Converting, averaging and comparing stored models. */
#include "transforms.h"

#include <math.h>

#include "arguments.h"
#include "checkpoint.h"
#include "integer.h"
#include "options.h"
#include "report.h"
#include "rules.h"
#include "tensor.h"
#include "text.h"

enum { SOURCE = 1, DESTINATION, OPTIONS };

/* The item has been chosen when the source was opened. */
static ckpt_export_options output_options(lua_State *L)
{
    ckpt_export_options options = lk_export_options(L, OPTIONS);
    options.item = NULL;
    return options;
}

static int convert(lua_State *L)
{
    lua_settop(L, OPTIONS);
    const char *destination = lk_check_path(L, DESTINATION);
    lk_options_check(L, OPTIONS, (const char *[]){LK_NAME_KEYS, LK_EXPORT_KEYS, NULL});
    ckpt_export_options options = output_options(L);
    ckpt_restore_rules rules = lk_rules(L, OPTIONS);
    const ckpt_reader *reader = lk_open_source(L, SOURCE, OPTIONS, "/");
    ckpt_report **report = lk_scratch_report(L);
    lk_check(L, ckpt_reader_convert(reader, destination, &rules, &options, report, lk_error(L)));
    lk_push_report(L, *report);
    return 1;
}

static const double *option_weights(lua_State *L, size_t count)
{
    if (!lk_option(L, OPTIONS, "weights", LUA_TTABLE))
        return NULL;
    double *weights = lk_scratch_array(L, count, sizeof *weights);
    bool fit = lk_count_keys(L, -1) == count;
    for (size_t i = 0; fit && i < count; i++) {
        lua_rawgeti(L, -1, (int)i + 1);
        fit = lua_type(L, -1) == LUA_TNUMBER;
        weights[i] = lua_tonumber(L, -1);
        lua_pop(L, 1);
    }
    if (!fit)
        lk_fail(L, CKPT_INVALID, "weights must list a number for each of %d sources", (int)count);
    lua_pop(L, 1);
    return weights;
}

static int average(lua_State *L)
{
    lua_settop(L, OPTIONS);
    luaL_checktype(L, SOURCE, LUA_TTABLE);
    const char *destination = lk_check_path(L, DESTINATION);
    lk_options_check(L, OPTIONS, (const char *[]){"weights", LK_EXPORT_KEYS, NULL});
    ckpt_export_options options = output_options(L);
    size_t count = lk_count_keys(L, SOURCE);
    const double *weights = option_weights(L, count);
    const ckpt_reader **readers = lk_scratch_array(L, count, sizeof(ckpt_reader *));
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, SOURCE, (int)i + 1);
        readers[i] = lk_open_source(L, OPTIONS + 1, OPTIONS, "/");
        lua_pop(L, 1);
    }
    lk_check(L, ckpt_average(readers, weights, count, destination, &options, lk_error(L)));
    lua_pushvalue(L, DESTINATION);
    return 1;
}

/* Sets the facts about one side of a difference, if the tensor is on that side. */
static void set_side(lua_State *L, const ckpt_tensor *tensor, const char *dtype, const char *shape)
{
    if (!tensor)
        return;
    lk_push_text(L, tensor->name);
    lua_setfield(L, -2, "name");
    lua_pushstring(L, ckpt_dtype_name(tensor->dtype));
    lua_setfield(L, -2, dtype);
    lk_push_shape(L, tensor);
    lua_setfield(L, -2, shape);
}

static int append_difference(lua_State *L)
{
    static const char *const changes[] = {[CKPT_DIFF_CHANGED] = "changed",
                                          [CKPT_DIFF_ADDED] = "added",
                                          [CKPT_DIFF_REMOVED] = "removed"};

    const ckpt_difference *difference = lua_touserdata(L, 1);
    lua_newtable(L);
    set_side(L, difference->before, "dtype_before", "shape_before");
    set_side(L, difference->after, "dtype_after", "shape_after");
    lua_pushstring(L, changes[difference->change]);
    lua_setfield(L, -2, "change");
    if (!isnan(difference->largest)) {
        lua_pushnumber(L, difference->largest);
        lua_setfield(L, -2, "largest");
        lk_push_uint64(L, difference->differing);
        lua_setfield(L, -2, "differing");
    }
    lk_push_uint64(L, difference->nans_before);
    lua_setfield(L, -2, "nans_before");
    lk_push_uint64(L, difference->nans_after);
    lua_setfield(L, -2, "nans_after");
    lk_add_result(L);
    return 0;
}

static void on_difference(void *context, const ckpt_difference *difference)
{
    (void)context;
    if (difference->change != CKPT_DIFF_SAME)
        lk_protect(append_difference, (void *)difference);
}

static int diff(lua_State *L)
{
    lua_settop(L, OPTIONS);
    lk_options_check(L, OPTIONS, (const char *[]){"item", "progress", NULL});
    const ckpt_reader *before = lk_open_source(L, 1, OPTIONS, NULL);
    const ckpt_reader *after = lk_open_source(L, 2, OPTIONS, NULL);
    lk_push_results(L);
    lk_check(L, ckpt_diff(before, after, on_difference, NULL, lk_error(L)));
    return 1;
}

const luaL_Reg lk_transform_functions[] = {
    {"average", average}, {"convert", convert}, {"diff", diff}, {0}};
