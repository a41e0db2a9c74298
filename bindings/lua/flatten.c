/* Lua values to the dicts of C: to save from, or to load into. */
#include <math.h>
#include <string.h>

#include "integer.h"
#include "keys.h"
#include "memo.h"
#include "nested.h"
#include "text.h"

/* From this length, a list of numbers is stored as one tensor rather than as text. */
#define PACKED_LENGTH 64

struct builder {
    lua_State *L;
    ckpt_tree *tree;
    int targets; /* when loading, the stack index of a sequence that gets the tensors; else 0 */
};

static void add_value(struct builder *builder, struct lk_place *place, int32_t hint);

void lk_release_tree(void *tree)
{
    ckpt_tree_free(tree);
}

static ckpt_status try_node(struct builder *builder, const struct lk_place *place, ckpt_node node)
{
    node.size = sizeof node;
    node.key = place->parent ? place->key : NULL;
    node.key_kind = place->key_kind;
    return ckpt_tree_add(builder->tree, &node, lk_error(builder->L));
}

static void add_node(struct builder *builder, const struct lk_place *place, ckpt_node node)
{
    const ckpt_status status = try_node(builder, place, node);
    /* A state that is too deep, or has a key twice, is the caller's mistake. */
    lk_check(builder->L, status == CKPT_LIMIT || status == CKPT_EXISTS ? CKPT_INVALID : status);
}

static ckpt_tensor vector(ckpt_dtype dtype, const uint64_t *length, const void *data)
{
    return (ckpt_tensor){.size = sizeof(ckpt_tensor),
                         .dtype = dtype,
                         .rank = 1,
                         .shape = length,
                         .data = (void *)data};
}

static void add_string(struct builder *builder, const struct lk_place *place, int32_t hint)
{
    lua_State *L = builder->L;
    const char *text = hint == CKPT_NODE_BYTES ? NULL : lk_to_text(L, -1);
    /* libckpt says what is UTF-8. */
    const ckpt_status status =
        text ? try_node(builder, place, (ckpt_node){.kind = CKPT_NODE_TEXT, .text = text})
             : CKPT_INVALID;
    if (status == CKPT_OK)
        return;
    if (status == CKPT_NO_MEMORY)
        lk_check(L, status);
    const uint64_t length = lua_rawlen(L, -1);
    const ckpt_tensor bytes = vector(CKPT_U8, &length, lua_tostring(L, -1));
    lk_hold(L, -1);
    add_node(builder, place, (ckpt_node){.kind = CKPT_NODE_BYTES, .tensor = &bytes});
}

static void add_tensor(struct builder *builder, const struct lk_place *place,
                       const struct lk_tensor *tensor)
{
    ckpt_tensor view = *tensor->view;
    view.flags &= CKPT_TENSOR_VOLATILE | CKPT_TENSOR_REPLICA | CKPT_TENSOR_READ_ONLY;
    view.flags |= tensor->frozen ? CKPT_TENSOR_FROZEN : 0;
    ckpt_node node = {.kind = tensor->scalar ? CKPT_NODE_SCALAR : CKPT_NODE_TENSOR,
                      .tensor = &view};
    node.text = *tensor->origin ? tensor->origin : NULL;
    add_node(builder, place, node);
    if (builder->targets) {
        lua_State *L = builder->L;
        lua_pushvalue(L, -1);
        lua_rawseti(L, builder->targets, (int)lua_rawlen(L, builder->targets) + 1);
    }
}

static bool is_float(lua_State *L, int32_t hint)
{
    return lua_type(L, -1) == LUA_TNUMBER &&
           (hint == CKPT_NODE_FLOAT || lk_number_kind(L, -1) == CKPT_NODE_FLOAT);
}

/* LuaJIT has one NaN, whose sign is set. It is stored as Python's. */
static double float_on_top(lua_State *L)
{
    const double number = lua_tonumber(L, -1);
    return LK_LUAJIT && isnan(number) ? NAN : number;
}

static void add_plain(struct builder *builder, const struct lk_place *place, int32_t hint)
{
    lua_State *L = builder->L;
    ckpt_node node = {.kind = CKPT_NODE_NONE};
    if (lua_isboolean(L, -1))
        node = (ckpt_node){.kind = CKPT_NODE_BOOL, .truth = lua_toboolean(L, -1)};
    else if (is_float(L, hint))
        node = (ckpt_node){.kind = CKPT_NODE_FLOAT, .number = float_on_top(L)};
    else if ((node.text = lk_to_digits(L, -1)))
        node.kind = CKPT_NODE_INTEGER;
    else if (!lk_is_none(L, -1))
        lk_fail_at(L, place, CKPT_INVALID,
                   lua_pushfstring(L,
                                   "a %s cannot be stored; use tensors, numbers, strings, "
                                   "booleans, ckpt.none and tables",
                                   luaL_typename(L, -1)));
    add_node(builder, place, node);
}

/* Pushes the value of the key on top of the stack in its stead, and gives its hint. */
static int32_t fetch(lua_State *L, int table, int hints)
{
    const int32_t hint = lk_memo_lookup(L, hints, -1);
    lua_rawget(L, table);
    return hint;
}

/* The numbers of a sequence that has only integers or only floats, with their `dtype`; or NULL. */
static const void *pack(lua_State *L, int table, int hints, size_t count, ckpt_dtype *dtype)
{
    union number {
        int64_t integer;
        double real;
    } *numbers = lk_scratch_array(L, count, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        lua_pushinteger(L, (lua_Integer)i + 1);
        ckpt_dtype own = is_float(L, fetch(L, table, hints)) ? CKPT_F64 : CKPT_I64;
        if (own == CKPT_F64)
            numbers[i].real = float_on_top(L);
        else if (!lk_to_int64(L, -1, &numbers[i].integer))
            own = 0;
        lua_pop(L, 1);
        if (!own || (i && own != *dtype))
            return NULL;
        *dtype = own;
    }
    return numbers;
}

static bool add_packed(struct builder *builder, const struct lk_place *place, ckpt_node node,
                       int table)
{
    if (builder->targets || node.kind == CKPT_NODE_DICT || node.count < PACKED_LENGTH)
        return false;
    ckpt_dtype dtype = 0;
    const void *numbers = pack(builder->L, table, table + 1, node.count, &dtype);
    const ckpt_tensor packed = vector(dtype, &node.count, numbers);
    if (numbers)
        add_node(builder, place, (ckpt_node){.kind = node.kind, .tensor = &packed});
    return numbers != NULL;
}

static void add_table(struct builder *builder, struct lk_place *place)
{
    lua_State *L = builder->L;
    const int table = lua_gettop(L);
    place->table = lua_topointer(L, table);
    for (const struct lk_place *outer = place->parent; outer; outer = outer->parent) {
        if (outer->table == place->table)
            lk_fail_at(L, place, CKPT_INVALID, "the state contains itself here");
    }
    size_t count = 0;
    ckpt_node node = {.kind = lk_table_kind(L, table, &count)};
    node.count = count;
    lk_memo_push(L, table, LK_MEMO_HINTS);
    if (add_packed(builder, place, node, table))
        return;
    add_node(builder, place, node); /* libckpt bounds the depth */
    const struct lk_place *keys =
        node.kind == CKPT_NODE_DICT ? lk_keys(L, table, count, place) : NULL;
    for (size_t i = 0; i < count; i++) {
        struct lk_place child = {.parent = place, .index = (int)i + 1};
        if (keys) {
            child = keys[i];
            lua_rawgeti(L, -1, child.index);
        } else {
            lua_pushinteger(L, child.index);
        }
        add_value(builder, &child, fetch(L, table, table + 1));
    }
}

/* Pops a value into the tree. Only tensors are loaded into, since all else may change its size. */
static void add_value(struct builder *builder, struct lk_place *place, int32_t hint)
{
    lua_State *L = builder->L;
    const int value = lua_gettop(L);
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    const struct lk_tensor *tensor = lk_tensor_test(L, value);
    if (lua_istable(L, value))
        add_table(builder, place);
    else if (builder->targets && (!tensor || tensor->scalar))
        add_node(builder, place, (ckpt_node){.kind = CKPT_NODE_NONE});
    else if (tensor)
        add_tensor(builder, place, tensor);
    else if (lua_type(L, value) == LUA_TSTRING)
        add_string(builder, place, hint);
    else
        add_plain(builder, place, hint);
    lua_settop(L, value - 1);
}

static const ckpt_tree *build(lua_State *L, int index, const char *where, int targets)
{
    ckpt_tree **tree = lk_scratch(L, lk_release_tree);
    if (!(*tree = ckpt_tree_new()))
        lk_fail(L, CKPT_NO_MEMORY, "out of memory");
    struct builder builder = {.L = L, .tree = *tree, .targets = targets};
    lua_pushvalue(L, index);
    add_value(&builder, &(struct lk_place){.key = where}, 0);
    return *tree;
}

/* The origin of all its tensors, or "", if `tree` only maps text to tensors of one; else NULL. */
static const char *flat_origin(const ckpt_tree *tree)
{
    if (ckpt_tree_at(tree, 0)->kind != CKPT_NODE_DICT)
        return NULL;
    const char *origin = "";
    const ckpt_node *node = NULL;
    for (uint64_t i = 1; (node = ckpt_tree_at(tree, i)); i++) {
        const char *own = node->text ? node->text : "";
        if (node->kind != CKPT_NODE_TENSOR || node->key_kind != CKPT_NODE_TEXT ||
            (i > 1 && strcmp(own, origin) != 0))
            return NULL;
        origin = own;
    }
    return origin;
}

static void make_dict(lua_State *L, const ckpt_tree *tree, bool with_origin, ckpt_dict **dict)
{
    const char *origin = flat_origin(tree);
    if (!origin) {
        lk_check(L, ckpt_tree_flatten(tree, dict, lk_error(L)));
        return;
    }
    if (!(*dict = ckpt_dict_new()))
        lk_fail(L, CKPT_NO_MEMORY, "out of memory");
    const ckpt_node *node = NULL;
    for (uint64_t i = 1; (node = ckpt_tree_at(tree, i)); i++) {
        ckpt_tensor named = *node->tensor;
        named.name = node->key;
        lk_check(L, ckpt_dict_add_tensor(*dict, &named, lk_error(L)));
    }
    if (with_origin && *origin)
        lk_check(L, ckpt_dict_set_origin(*dict, origin, lk_error(L)));
}

ckpt_dict *lk_flatten(lua_State *L, int index, const char *where, bool origin)
{
    ckpt_dict **dict = lk_scratch(L, lk_dict_class.release);
    make_dict(L, build(L, index, where, 0), origin, dict);
    return *dict;
}

ckpt_dict *lk_targets(lua_State *L, int index, const char *where)
{
    index = lua_absindex(L, index);
    ckpt_dict **dict = lk_handle_new(L, &lk_dict_class);
    lua_newtable(L);
    const int targets = lua_gettop(L);
    make_dict(L, build(L, index, where, targets), false, dict);
    lua_getuservalue(L, targets - 1);
    lua_newtable(L);
    for (uint64_t i = 0; i < ckpt_dict_count(*dict); i++) {
        lua_rawgeti(L, targets, (int)i + 1);
        lua_setfield(L, -2, ckpt_dict_at(*dict, i)->name);
    }
    lua_setfield(L, -2, LK_TARGETS);
    lua_pop(L, 2);
    return *dict;
}
