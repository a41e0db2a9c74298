/* Loading into tensors that exist. */
#include "restore.h"

#include "checkpoint.h"
#include "nested.h"
#include "options.h"
#include "report.h"
#include "rules.h"
#include "state.h"

/* If it finds a value that is neither, it leaves that on top of the stack, above its key. */
static bool holds_only_tensors(lua_State *L, int table, const char *where, int depth)
{
    if (depth > CKPT_TREE_MAX_DEPTH)
        lk_fail(L, CKPT_INVALID, "%s is nested too deeply, or contains itself", where);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
        if (lua_istable(L, -1) ? !holds_only_tensors(L, lua_gettop(L), where, depth + 1)
                               : !lk_tensor_test(L, -1))
            return false;
    return true;
}

bool lk_holds_only_tensors(lua_State *L, int table, const char *where)
{
    const int top = lua_gettop(L);
    const bool only = holds_only_tensors(L, table, where, 0);
    lua_settop(L, top);
    return only;
}

/* Any other value would keep what it had, without a word. */
void lk_require_tensors(lua_State *L, int table, const char *where)
{
    if (holds_only_tensors(L, table, where, 0))
        return;
    const char *type = luaL_typename(L, -1);
    lk_fail(L, CKPT_INVALID, "%s holds a %s at \"%s\"; only tensors can be filled", where, type,
            lua_isstring(L, -2) ? lua_tostring(L, -2) : "?");
}

int lk_restore(lua_State *L)
{
    enum { TARGET = 1, SOURCE, OPTIONS };
    static const char where[] = "target";
    lua_settop(L, OPTIONS);
    lk_options_check(L, OPTIONS, (const char *[]){LK_RULE_KEYS, "item", "progress", NULL});
    ckpt_restore_rules rules = lk_rules(L, OPTIONS);
    const ckpt_reader *reader = lk_open_source(L, SOURCE, OPTIONS, NULL);
    bool is_object = lk_push_item_value(L, TARGET, where);
    int tensors = lua_gettop(L);
    lk_require_tensors(L, tensors, where);
    const ckpt_dict *targets = lk_flatten(L, tensors, where, false);
    ckpt_report **report = lk_scratch_report(L);
    lk_check(L, ckpt_reader_restore(reader, targets, &rules, report, lk_error(L)));
    if (is_object) /* Its state_dict() may have given copies. */
        lk_load_object(L, TARGET, tensors, where);
    lk_push_report(L, *report);
    return 1;
}
