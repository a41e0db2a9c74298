/* Loading into tensors that exist, and the report of it. */
#include "restore.h"

#include "checkpoint.h"
#include "nested.h"
#include "options.h"
#include "reader.h"
#include "state.h"
#include "text.h"

enum { TARGET = 1, SOURCE, OPTIONS, TENSORS };

/* The lists of a report. Those without an outcome are always empty. */
static const struct {
    const char *name;
    int32_t outcome;
} lists[] = {{"loaded", CKPT_LOADED},
             {"missing", CKPT_MISSING},
             {"unexpected", CKPT_UNEXPECTED},
             {"skipped", 0},
             {"resized", 0}};

static int report_tostring(lua_State *L)
{
    lua_settop(L, 1);
    lua_pushliteral(L, "ckpt.Report(");
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        lua_getfield(L, 1, lists[i].name);
        int count = (int)lua_rawlen(L, -1);
        lua_pop(L, 1);
        if (i == 0 || count > 0)
            lua_pushfstring(L, "%s%d %s", i ? ", " : "", count, lists[i].name);
    }
    lua_pushliteral(L, ")");
    lua_concat(L, lua_gettop(L) - 1);
    return 1;
}

static const struct lk_class report_class = {
    .name = "ckpt.Report",
    .metamethods = (const luaL_Reg[]){{"__tostring", report_tostring}, {0}},
};

static void push_report(lua_State *L, const ckpt_report *report)
{
    lua_newtable(L);
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        lk_push_names(L, ckpt_report_tensors(report, lists[i].outcome));
        lua_setfield(L, -2, lists[i].name);
    }
    lk_push_metatable(L, &report_class);
    lua_setmetatable(L, -2);
}

static void release_report(void *report)
{
    ckpt_report_free(report);
}

/* Any other value would keep what it had, without a word. */
static void require_tensors(lua_State *L, int table, int depth)
{
    if (depth > CKPT_MAX_DEPTH)
        lk_fail(L, CKPT_INVALID, "target is nested too deeply, or contains itself");
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        if (lua_istable(L, -1)) {
            require_tensors(L, lua_gettop(L), depth + 1);
        } else if (!lk_tensor_test(L, -1)) {
            const char *type = luaL_typename(L, -1);
            lk_fail(L, CKPT_INVALID, "target holds a %s at \"%s\"; only tensors can be filled",
                    type, lua_isstring(L, -2) ? lua_tostring(L, -2) : "?");
        }
    }
}

static const ckpt_reader *open_source(lua_State *L)
{
    ckpt_options options = lk_io_options(L, OPTIONS);
    const char *item = lk_option_text(L, OPTIONS, "item");
    if (lua_isuserdata(L, SOURCE))
        return lk_open_item(L, lk_checkpoint_check(L, SOURCE), item);

    const char *path = lk_check_path(L, SOURCE);
    ckpt_checkpoint **found = lk_scratch(L, lk_found_class.release);
    ckpt_status status = ckpt_checkpoint_open(path, &options, found, lk_error(L));
    if (item || status != CKPT_NOT_FOUND) {
        lk_check(L, status);
        /* Another tool's checkpoint lists no items, and is read as the model folder that it is. */
        if (item || ckpt_checkpoint_describe(*found)->item_count > 0)
            return lk_open_item(L, *found, item);
    }
    ckpt_reader **reader = lk_scratch_reader(L);
    lk_check(L, ckpt_reader_open(path, &options, reader, lk_error(L)));
    return *reader;
}

int lk_restore(lua_State *L)
{
    lua_settop(L, OPTIONS);
    lk_options_check(L, OPTIONS, (const char *[]){"strict", "item", "progress", NULL});
    ckpt_restore_rules rules = {
        .size = sizeof rules,
        .flags = lk_option_boolean(L, OPTIONS, "strict", true) ? 0 : CKPT_RESTORE_PARTIAL,
    };
    bool is_object = lk_push_item_value(L, TARGET, "target");
    require_tensors(L, TENSORS, 0);
    const ckpt_dict *targets = lk_targets(L, TENSORS, "target");
    const ckpt_reader *reader = open_source(L);
    ckpt_report **report = lk_scratch(L, release_report);
    lk_check(L, ckpt_reader_restore(reader, targets, &rules, report, lk_error(L)));
    if (is_object) /* Its state_dict() may have given copies. */
        lk_load_object(L, TARGET, TENSORS, "target");
    push_report(L, *report);
    return 1;
}
