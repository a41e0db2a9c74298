/* What a restore or a conversion did with each name. */
#include "report.h"

#include <string.h>

#include "fields.h"
#include "reader.h"
#include "text.h"

static const struct lk_class report_class;

static void release_report(void *report)
{
    ckpt_report_free(report);
}

ckpt_report **lk_scratch_report(lua_State *L)
{
    return lk_scratch(L, release_report);
}

static int report_index(lua_State *L)
{
    return lk_index_fields(L, &report_class);
}

static int report_tostring(lua_State *L)
{
    luaL_checkudata(L, 1, report_class.name);
    lk_push_field(L, 1, "_table");
    return 1;
}

static const struct lk_class report_class = {
    .name = "ckpt.Report",
    .metamethods =
        (const luaL_Reg[]){{"__index", report_index}, {"__tostring", report_tostring}, {0}},
};

static void push_unmatched(lua_State *L, const ckpt_report *report)
{
    lua_newtable(L);
    const char *pattern;
    for (int i = 0; (pattern = ckpt_report_unmatched(report, i)); i++) {
        lk_push_text(L, pattern);
        lua_rawseti(L, -2, i + 1);
    }
}

void lk_push_report(lua_State *L, const ckpt_report *report)
{
    static const char *const outcomes[] = {
        [CKPT_OUTCOME_LOADED] = "loaded",         [CKPT_OUTCOME_MISSING] = "missing",
        [CKPT_OUTCOME_UNEXPECTED] = "unexpected", [CKPT_OUTCOME_SKIPPED] = "skipped",
        [CKPT_OUTCOME_RESIZED] = "resized",       [CKPT_OUTCOME_CAST] = "cast"};

    lk_object_new(L, &report_class, 0);
    for (int32_t outcome = CKPT_OUTCOME_LOADED; outcome <= CKPT_OUTCOME_CAST; outcome++) {
        lk_push_names(L, ckpt_report_tensors(report, outcome));
        lk_set_field(L, -2, outcomes[outcome]);
    }
    push_unmatched(L, report);
    lk_set_field(L, -2, "unmatched");
    const char *table = ckpt_report_table(report);
    size_t length = strlen(table);
    lua_pushlstring(L, table, length - (length > 0 && table[length - 1] == '\n'));
    lk_set_field(L, -2, "_table");
}
