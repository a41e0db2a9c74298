/* The dicts of C to Lua values. */
#include <stdio.h>

#include "element.h"
#include "integer.h"
#include "memo.h"
#include "nested.h"
#include "text.h"

struct assembler {
    lua_State *L;
    const ckpt_dict *dict;
    int handle;  /* the stack index of the dict's handle */
    int targets; /* that of a table from names to the live tensors that were filled, or of nil */
    const ckpt_tree *tree;
    uint64_t next;
};

static void push_node(struct assembler *assembler, const ckpt_node *node);

static void push_tensor(const struct assembler *assembler, const char *name, const char *origin,
                        bool scalar)
{
    lua_State *L = assembler->L;
    struct lk_tensor *tensor = NULL;
    if (lua_istable(L, assembler->targets)) {
        lua_getfield(L, assembler->targets, name);
        if (!(tensor = lk_tensor_test(L, -1)))
            lua_pop(L, 1);
    }
    if (!tensor) {
        tensor = lk_tensor_loaded(L, assembler->handle, ckpt_dict_find(assembler->dict, name));
        tensor->scalar = scalar;
    }
    snprintf(tensor->origin, sizeof tensor->origin, "%s", origin ? origin : "");
}

/* Under a key and a value of this `kind`: notes the kind if the value would pass for another. */
static void record_hint(lua_State *L, int table, int32_t kind)
{
    if (kind != CKPT_NODE_BYTES && (kind != CKPT_NODE_FLOAT || lk_number_kind(L, -1) == kind))
        return;
    lk_memo_push(L, table, LK_MEMO_HINTS);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lk_memo_pop(L, table, LK_MEMO_HINTS);
    }
    lua_pushvalue(L, -3);
    lua_pushinteger(L, kind);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static void fill_packed(lua_State *L, int table, const ckpt_tensor *packed)
{
    for (uint64_t i = 0; i < packed->shape[0]; i++) {
        lk_push_uint64(L, i + 1);
        lk_element_push(L, packed, i);
        record_hint(L, table, packed->dtype == CKPT_F64 ? CKPT_NODE_FLOAT : CKPT_NODE_INTEGER);
        lua_rawset(L, table);
    }
}

/* Pushes the key of the child at `position`, and notes its place in the table at `order`. */
static void push_key(lua_State *L, const ckpt_node *child, uint64_t position, int order)
{
    if (!child->key) {
        lk_push_uint64(L, position);
        return;
    }
    if (child->key_kind == CKPT_NODE_TEXT)
        lk_push_text(L, child->key);
    else
        lk_push_digits(L, child->key);
    lua_pushvalue(L, -1);
    lk_push_uint64(L, position);
    lua_rawset(L, order);
}

static void push_table(struct assembler *assembler, const ckpt_node *node)
{
    lua_State *L = assembler->L;
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    lua_newtable(L);
    const int table = lua_gettop(L);
    /* An empty dict may be a Lua sequence with nothing in it yet, so it stays free to be one. */
    if (node->kind != CKPT_NODE_DICT || node->count) {
        lua_pushinteger(L, node->kind);
        lk_memo_pop(L, table, LK_MEMO_KIND);
    }
    if (node->kind == CKPT_NODE_DICT) {
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lk_memo_pop(L, table, LK_MEMO_ORDER);
    }
    if (node->tensor)
        fill_packed(L, table, node->tensor);
    for (uint64_t position = 1; position <= node->count; position++) {
        const ckpt_node *child = ckpt_tree_at(assembler->tree, assembler->next++);
        push_key(L, child, position, table + 1);
        push_node(assembler, child);
        record_hint(L, table, child->kind);
        lua_rawset(L, table);
    }
    lua_settop(L, table);
}

static void push_node(struct assembler *assembler, const ckpt_node *node)
{
    lua_State *L = assembler->L;
    switch (node->kind) {
    case CKPT_NODE_NONE:
        lk_push_none(L);
        break;
    case CKPT_NODE_BOOL:
        lua_pushboolean(L, node->truth);
        break;
    case CKPT_NODE_INTEGER:
        lk_push_digits(L, node->text);
        break;
    case CKPT_NODE_FLOAT:
        lua_pushnumber(L, node->number);
        break;
    case CKPT_NODE_TEXT:
        lk_push_text(L, node->text);
        break;
    case CKPT_NODE_BYTES:
        lua_pushlstring(L, node->tensor->bytes ? node->tensor->data : "", node->tensor->bytes);
        break;
    case CKPT_NODE_TENSOR:
    case CKPT_NODE_SCALAR:
        push_tensor(assembler, node->tensor->name, node->text, node->kind == CKPT_NODE_SCALAR);
        break;
    default:
        push_table(assembler, node);
    }
}

static void push_flat(const struct assembler *assembler, const char *origin)
{
    lua_State *L = assembler->L;
    lua_newtable(L);
    const ckpt_tensor *view = NULL;
    for (uint64_t i = 0; (view = ckpt_dict_at(assembler->dict, i)); i++) {
        lk_push_text(L, view->name);
        push_tensor(assembler, view->name, origin, false);
        lua_rawset(L, -3);
    }
}

void lk_unflatten(lua_State *L, int dict)
{
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    struct assembler assembler = {.L = L, .handle = lua_absindex(L, dict), .next = 1};
    assembler.dict = lk_handle_check(L, assembler.handle, &lk_dict_class);
    lua_getuservalue(L, assembler.handle);
    lua_getfield(L, -1, LK_TARGETS);
    lua_remove(L, -2);
    assembler.targets = lua_gettop(L);

    int32_t nested = 0;
    char origin[CKPT_ORIGIN_SIZE];
    lk_check(L, ckpt_dict_structure(assembler.dict, &nested, origin, lk_error(L)));
    if (nested) {
        ckpt_tree **tree = lk_scratch(L, lk_release_tree);
        lk_check(L, ckpt_dict_unflatten(assembler.dict, tree, lk_error(L)));
        assembler.tree = *tree;
        push_node(&assembler, ckpt_tree_at(*tree, 0));
    } else {
        push_flat(&assembler, origin);
    }
    lua_remove(L, assembler.targets);
}
