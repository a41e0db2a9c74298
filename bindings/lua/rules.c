/* The rules of a restore, from an option table. */
#include "rules.h"

#include "arguments.h"
#include "handle.h"
#include "integer.h"
#include "options.h"
#include "text.h"

static void release_rules(void *rules)
{
    ckpt_restore_rules_free(rules);
}

static ckpt_restore_rules option_file(lua_State *L, int index)
{
    if (!lk_option(L, index, "rules", LUA_TSTRING))
        return (ckpt_restore_rules){.size = sizeof(ckpt_restore_rules)};
    ckpt_restore_rules **rules = lk_scratch(L, release_rules);
    lk_check(L, ckpt_restore_rules_load(lk_check_path(L, -1), rules, lk_error(L)));
    lua_pop(L, 1);
    return **rules;
}

/* A copy of the NULL-ended `list` (optional), with room for `more` from `*end` on. */
static const char **extend(lua_State *L, const char *const *list, size_t more, const char ***end)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    const char **longer = lk_scratch_array(L, count + more + 1, sizeof *longer);
    for (size_t i = 0; i < count; i++)
        longer[i] = list[i];
    *end = longer + count;
    return longer;
}

static void add_patterns(lua_State *L, int index, const char *key, const char *const **list)
{
    if (!lk_option_names(L, index, key))
        return;
    const char **end;
    *list = extend(L, *list, lk_count_keys(L, -1), &end);
    for (const char **pattern = lk_sorted_keys(L, -1, key); *pattern; pattern++)
        *end++ = *pattern;
    lua_pop(L, 1);
}

/* To C, it would mean everything. */
static void refuse_empty_only(lua_State *L, int index)
{
    if (!lk_option_names(L, index, "only"))
        return;
    if (lk_count_keys(L, -1) == 0)
        lk_fail(L, CKPT_INVALID,
                "only is empty, so nothing would be taken; leave it out to take everything");
    lua_pop(L, 1);
}

static void add_renames(lua_State *L, int index, const char *const **list)
{
    if (!lk_option(L, index, "rename", LUA_TTABLE))
        return;
    const char **olds = lk_sorted_keys(L, -1, "rename"), **end;
    size_t count = 0;
    while (olds[count])
        count++;
    *list = extend(L, *list, 2 * count, &end);
    for (; *olds; olds++) {
        lk_push_named(L, -1, *olds);
        *end++ = *olds;
        if (!(*end++ = lk_to_text(L, -1)))
            lk_fail(L, CKPT_INVALID, "rename must give \"%s\" a name in UTF-8", *olds);
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
}

/* Pops a row. C counts from 0 and leaves a row at -1, so a 0 must not slip through. */
static int64_t pop_row(lua_State *L, const char *pattern)
{
    int64_t row = 0;
    bool leave = lua_isboolean(L, -1) && !lua_toboolean(L, -1);
    if (!leave && (!lk_to_int64(L, -1, &row) || row < 1))
        lk_fail(L, CKPT_INVALID, "remap must list rows for \"%s\": integers from 1, or false",
                pattern);
    lua_pop(L, 1);
    return row - 1;
}

static ckpt_remap pop_remap(lua_State *L, const char *pattern)
{
    if (!lua_istable(L, -1))
        lk_fail(L, CKPT_INVALID, "remap must give \"%s\" a list of rows", pattern);
    size_t count = lk_count_keys(L, -1);
    int64_t *rows = lk_scratch_array(L, count, sizeof *rows);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, -1, (int)i + 1);
        rows[i] = pop_row(L, pattern);
    }
    lua_pop(L, 1);
    return (ckpt_remap){
        .size = sizeof(ckpt_remap), .pattern = pattern, .count = count, .rows = rows};
}

static void add_remaps(lua_State *L, int index, const ckpt_remap **first)
{
    if (!lk_option(L, index, "remap", LUA_TTABLE))
        return;
    for (const char **pattern = lk_sorted_keys(L, -1, "remap"); *pattern; pattern++) {
        ckpt_remap *remap = lk_scratch_array(L, 1, sizeof *remap);
        lk_push_named(L, -1, *pattern);
        *remap = pop_remap(L, *pattern);
        remap->next = *first;
        *first = remap;
    }
    lua_pop(L, 1);
}

ckpt_restore_rules lk_rules(lua_State *L, int index)
{
    ckpt_restore_rules rules = option_file(L, index);
    rules.flags |= lk_option_boolean(L, index, "strict", true) ? 0 : CKPT_RESTORE_PARTIAL;
    rules.flags |= lk_option_boolean(L, index, "cast", true) ? 0 : CKPT_RESTORE_NO_CAST;
    rules.flags |= lk_option_boolean(L, index, "shrink", false) ? CKPT_RESTORE_SHRINK : 0;
    add_patterns(L, index, "skip", &rules.skip);
    add_patterns(L, index, "only", &rules.only);
    refuse_empty_only(L, index);
    add_patterns(L, index, "resize", &rules.resize);
    add_renames(L, index, &rules.rename);
    add_remaps(L, index, &rules.remap);
    return rules;
}
