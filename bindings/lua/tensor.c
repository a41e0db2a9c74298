/* The tensor userdata: making one, and its methods. */
#include "tensor.h"

#include <limits.h>
#include <string.h>

#include "arguments.h"
#include "borrowing.h"
#include "element.h"
#include "integer.h"
#include "libckpt_lua.h"
#include "options.h"
#include "text.h"

static void release_dict(void *dict)
{
    ckpt_dict_free(dict);
}

const struct lk_class lk_dict_class = {.name = "ckpt.storage", .release = release_dict};

static const struct lk_class tensor_class;

struct lk_tensor *lk_tensor_test(lua_State *L, int index)
{
    struct lk_tensor *tensor = luaL_testudata(L, index, tensor_class.name);
    if (!tensor)
        return NULL;
    lk_hold(L, index);
    /* A finalizer can bring a tensor back after its storage has gone. */
    lua_getuservalue(L, index);
    lua_rawgeti(L, -1, 1);
    lk_handle_check(L, -1, &lk_dict_class);
    lua_pop(L, 2);
    return tensor;
}

static struct lk_tensor *check_tensor(lua_State *L, int index)
{
    luaL_checkudata(L, index, tensor_class.name);
    return lk_tensor_test(L, index);
}

/* A host calls this outside any call of ours, so it holds nothing. */
const ckpt_tensor *ckpt_lua_to_tensor(lua_State *L, int index)
{
    luaL_checkstack(L, 2, NULL);
    const struct lk_tensor *tensor = luaL_testudata(L, index, tensor_class.name);
    if (!tensor)
        return NULL;
    lua_getuservalue(L, index);
    lua_rawgeti(L, -1, 1);
    const struct lk_resource *storage = lua_touserdata(L, -1);
    lua_pop(L, 2);
    return storage->closed ? NULL : tensor->view;
}

static const ckpt_tensor *check_writable(lua_State *L)
{
    const ckpt_tensor *view = check_tensor(L, 1)->view;
    if (view->flags & CKPT_TENSOR_READ_ONLY)
        lk_fail(L, CKPT_INVALID, "the tensor is read-only");
    return view;
}

static struct lk_tensor *push_view(lua_State *L, int dict, const ckpt_tensor *view)
{
    dict = lua_absindex(L, dict);
    struct lk_tensor *tensor = lua_newuserdata(L, sizeof *tensor);
    *tensor = (struct lk_tensor){.view = view, .frozen = view->flags & CKPT_TENSOR_FROZEN};
    lua_createtable(L, 1, 0);
    lua_pushvalue(L, dict);
    lua_rawseti(L, -2, 1);
    lua_setuservalue(L, -2);
    lk_push_metatable(L, &tensor_class);
    lua_setmetatable(L, -2);
    return tensor;
}

/* Tells the collector of `bytes` that it cannot see, so that it keeps pace. */
static void account(lua_State *L, uint64_t bytes)
{
    const uint64_t kibibytes = bytes / 1024 + 1;
    if (lua_gc(L, LUA_GCISRUNNING, 0) == 1)
        lua_gc(L, LUA_GCSTEP, kibibytes < INT_MAX ? (int)kibibytes : INT_MAX);
}

struct lk_tensor *lk_tensor_from(lua_State *L, const ckpt_tensor *layout, int owner)
{
    owner = owner ? lua_absindex(L, owner) : 0;
    ckpt_dict **dict = lk_handle_new(L, &lk_dict_class);
    if (owner) {
        lua_getuservalue(L, -1);
        lua_pushvalue(L, owner);
        lua_setfield(L, -2, "owner");
        lua_pop(L, 1);
    }
    *dict = ckpt_dict_new();
    lk_check(L, ckpt_dict_add_tensor(*dict, layout, lk_error(L)));
    struct lk_tensor *tensor = push_view(L, -1, ckpt_dict_at(*dict, 0));
    lua_remove(L, -2);
    account(L, layout->flags & CKPT_TENSOR_OWNED ? tensor->view->bytes : 0);
    return tensor;
}

struct lk_tensor *lk_tensor_new(lua_State *L, ckpt_dtype dtype, uint32_t rank,
                                const uint64_t *shape)
{
    const ckpt_tensor layout = {.size = sizeof layout,
                                .flags = CKPT_TENSOR_OWNED,
                                .name = LK_UNNAMED,
                                .dtype = dtype,
                                .rank = rank,
                                .shape = shape};
    return lk_tensor_from(L, &layout, 0);
}

/* Whether no other tensor has taken these `bytes` of the dict handle at `dict`. */
static bool claim(lua_State *L, int dict, void *bytes)
{
    lua_getuservalue(L, dict);
    lua_pushlightuserdata(L, bytes);
    lua_rawget(L, -2);
    const bool first = lua_isnil(L, -1);
    lua_pushlightuserdata(L, bytes);
    lua_pushboolean(L, true);
    lua_rawset(L, -4);
    lua_pop(L, 2);
    return first;
}

struct lk_tensor *lk_tensor_loaded(lua_State *L, int dict, const ckpt_tensor *view)
{
    if (view->bytes && !claim(L, dict, view->data)) {
        ckpt_tensor copy = *view;
        copy.flags = CKPT_TENSOR_OWNED;
        return lk_tensor_from(L, &copy, 0);
    }
    account(L, view->bytes);
    return push_view(L, dict, view);
}

/* The list at `index`, whose numbers are `least` or more, each lessened by that. */
static const uint64_t *check_dimensions(lua_State *L, int index, uint32_t *rank, int least)
{
    luaL_checktype(L, index, LUA_TTABLE);
    *rank = (uint32_t)lk_count_keys(L, index);
    uint64_t *numbers = lk_scratch_array(L, *rank, sizeof *numbers);
    for (uint32_t axis = 0; axis < *rank; axis++) {
        lua_rawgeti(L, index, (int)axis + 1);
        if (!lk_to_uint64(L, -1, &numbers[axis]) || numbers[axis] < (uint64_t)least)
            luaL_argerror(L, index,
                          lua_pushfstring(L, "a list of integers of %d or more expected", least));
        numbers[axis] -= least;
        lua_pop(L, 1);
    }
    return numbers;
}

ckpt_tensor lk_check_layout(lua_State *L, int index)
{
    ckpt_tensor layout = {.size = sizeof layout, .name = LK_UNNAMED};
    lk_check(L, ckpt_dtype_parse(lk_check_text(L, index), &layout.dtype, lk_error(L)));
    layout.shape = check_dimensions(L, index + 1, &layout.rank, 0);
    return layout;
}

int lk_tensor(lua_State *L)
{
    lua_settop(L, 3);
    const ckpt_tensor layout = lk_check_layout(L, 1);
    const ckpt_tensor *view = lk_tensor_new(L, layout.dtype, layout.rank, layout.shape)->view;
    if (lua_type(L, 3) == LUA_TSTRING) {
        if (lua_rawlen(L, 3) != view->bytes)
            lk_fail(L, CKPT_INVALID, "the data does not fit the shape: %s bytes expected",
                    lk_push_decimal(L, view->bytes));
        if (view->bytes)
            memcpy(view->data, lua_tostring(L, 3), view->bytes);
    } else if (!lua_isnil(L, 3)) {
        lua_pushvalue(L, 3);
        lk_elements_pop(L, view);
    }
    return 1;
}

int lk_block(lua_State *L)
{
    lua_settop(L, 4);
    ckpt_tensor layout = *check_tensor(L, 1)->view;
    uint32_t whole_rank, start_rank;
    layout.whole_shape = check_dimensions(L, 2, &whole_rank, 0);
    layout.start = check_dimensions(L, 3, &start_rank, 1);
    luaL_argcheck(L, whole_rank == layout.rank && start_rank == layout.rank,
                  whole_rank == layout.rank ? 3 : 2, "one number for each dimension expected");
    lk_options_check(L, 4, (const char *[]){"replica", NULL});
    layout.name = LK_UNNAMED;
    layout.flags &= CKPT_TENSOR_VOLATILE | CKPT_TENSOR_READ_ONLY;
    layout.flags |= lk_option_boolean(L, 4, "replica", false) ? CKPT_TENSOR_REPLICA : 0;
    lk_tensor_from(L, &layout, 1);
    return 1;
}

void lk_push_shape(lua_State *L, const ckpt_tensor *view)
{
    lua_createtable(L, (int)view->rank, 0);
    for (uint32_t axis = 0; axis < view->rank; axis++) {
        lk_push_uint64(L, view->shape[axis]);
        lua_rawseti(L, -2, (int)axis + 1);
    }
}

static int tensor_shape(lua_State *L)
{
    lk_push_shape(L, check_tensor(L, 1)->view);
    return 1;
}

static int tensor_dtype(lua_State *L)
{
    lua_pushstring(L, ckpt_dtype_name(check_tensor(L, 1)->view->dtype));
    return 1;
}

static int tensor_freeze(lua_State *L)
{
    struct lk_tensor *tensor = check_tensor(L, 1);
    const bool given = !lua_isnoneornil(L, 2);
    if (given)
        luaL_checktype(L, 2, LUA_TBOOLEAN);
    tensor->frozen = !given || lua_toboolean(L, 2);
    lua_pushvalue(L, 1);
    return 1;
}

static int tensor_totable(lua_State *L)
{
    lk_elements_push(L, check_tensor(L, 1)->view);
    return 1;
}

/* The bytes of `view` in row-major order, which last until the call ends. */
static const char *row_major(lua_State *L, const ckpt_tensor *view)
{
    if (!view->bytes)
        return "";
    if (!view->strides)
        return view->data;
    const size_t unit = ckpt_dtype_bits(view->dtype) / CHAR_BIT;
    const uint64_t count = lk_element_count(view);
    char *bytes = lk_scratch_array(L, count, unit);
    for (uint64_t i = 0; i < count; i++)
        memcpy(bytes + i * unit, lk_element_at(view, i), unit);
    return bytes;
}

static int tensor_bytes(lua_State *L)
{
    const ckpt_tensor *view = check_tensor(L, 1)->view;
    lua_pushlstring(L, row_major(L, view), view->bytes);
    return 1;
}

/* The position that the `count` arguments after the tensor name. */
static uint64_t check_position(lua_State *L, const ckpt_tensor *view, int count)
{
    if (count != (int)view->rank)
        lk_fail(L, CKPT_INVALID, "the tensor takes one index for each of its %d dimensions",
                (int)view->rank);
    uint64_t position = 0;
    for (int axis = 0; axis < count; axis++) {
        uint64_t index = 0;
        if (!lk_to_uint64(L, axis + 2, &index) || index < 1 || index > view->shape[axis])
            lk_fail(L, CKPT_INVALID, "the index in dimension %d must be an integer from 1 to %s",
                    axis + 1, lk_push_decimal(L, view->shape[axis]));
        position = position * view->shape[axis] + index - 1;
    }
    return position;
}

static int tensor_get(lua_State *L)
{
    const ckpt_tensor *view = check_tensor(L, 1)->view;
    lk_element_push(L, view, check_position(L, view, lua_gettop(L) - 1));
    return 1;
}

static int tensor_set(lua_State *L)
{
    const ckpt_tensor *view = check_writable(L);
    lk_element_pop(L, view, check_position(L, view, lua_gettop(L) - 2));
    return 0;
}

/* As with a sequence, there is nil at any other key, which is where ipairs stops. */
static int tensor_index(lua_State *L)
{
    const ckpt_tensor *view = check_tensor(L, 1)->view;
    int64_t index = 0;
    if (!lk_to_int64(L, 2, &index))
        return 0;
    if (view->rank == 1 && (index < 1 || (uint64_t)index > view->shape[0]))
        return 0;
    lk_element_push(L, view, check_position(L, view, 1));
    return 1;
}

static int tensor_length(lua_State *L)
{
    const ckpt_tensor *view = check_tensor(L, 1)->view;
    lk_push_uint64(L, view->rank ? view->shape[0] : 0);
    return 1;
}

static bool same_shape(const ckpt_tensor *a, const ckpt_tensor *b)
{
    return a->rank == b->rank &&
           (!a->rank || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

/* Bit for bit, so that a NaN equals itself. */
static int tensor_equals(lua_State *L)
{
    const struct lk_tensor *a = lk_tensor_test(L, 1);
    const struct lk_tensor *b = lk_tensor_test(L, 2);
    lua_pushboolean(L,
                    a && b && a->view->dtype == b->view->dtype && same_shape(a->view, b->view) &&
                        memcmp(row_major(L, a->view), row_major(L, b->view), a->view->bytes) == 0);
    return 1;
}

static const char *push_description(lua_State *L, const ckpt_tensor *view)
{
    lua_pushfstring(L, "ckpt.tensor(\"%s\", {", ckpt_dtype_name(view->dtype));
    for (uint32_t axis = 0; axis < view->rank; axis++) {
        lua_pushstring(L, axis ? ", " : "");
        lk_push_decimal(L, view->shape[axis]);
        lua_concat(L, 3);
    }
    lua_pushliteral(L, "})");
    lua_concat(L, 2);
    return lua_tostring(L, -1);
}

static int tensor_tostring(lua_State *L)
{
    push_description(L, check_tensor(L, 1)->view);
    return 1;
}

static int tensor_fill(lua_State *L)
{
    lua_settop(L, 2);
    const ckpt_tensor *view = check_writable(L);
    lk_wait_for_borrowers(L, view);
    lk_element_pop_to_all(L, view);
    return 1;
}

/* Sets the elements of a strided `view` from row-major `bytes` that lie elsewhere. */
static void scatter(const ckpt_tensor *view, const char *bytes)
{
    const size_t unit = ckpt_dtype_bits(view->dtype) / CHAR_BIT;
    const uint64_t count = lk_element_count(view);
    for (uint64_t i = 0; i < count; i++)
        memcpy(lk_element_at(view, i), bytes + i * unit, unit);
}

static int tensor_copy(lua_State *L)
{
    const ckpt_tensor *to = check_writable(L), *from = check_tensor(L, 2)->view;
    if (to->dtype != from->dtype || !same_shape(to, from))
        lk_fail(L, CKPT_INVALID, "cannot copy %s into %s: the dtypes and shapes must be the same",
                push_description(L, from), push_description(L, to));
    const char *bytes = row_major(L, from);
    if (to->strides && !from->strides && lk_may_overlap(to, from))
        bytes = memcpy(lk_scratch_array(L, from->bytes, 1), bytes, from->bytes);
    lk_wait_for_borrowers(L, to);
    if (to->strides)
        scatter(to, bytes);
    else if (to->bytes)
        memmove(to->data, bytes, to->bytes);
    /* Strides such as 0 put several elements in one place, which keeps only the last. */
    if (to->strides && memcmp(row_major(L, to), bytes, to->bytes) != 0)
        lk_fail(L, CKPT_INVALID, "the tensor's elements overlap, so it cannot hold these values");
    lua_settop(L, 1);
    return 1;
}

static int tensor_pointer(lua_State *L)
{
    const ckpt_tensor *view = check_tensor(L, 1)->view;
    if (view->strides)
        lk_fail(L, CKPT_INVALID, "the tensor has strides; copy it into a new one, or use get");
    lua_pushlightuserdata(L, view->data);
    return 1;
}

static const luaL_Reg methods[] = {
    {"bytes", tensor_bytes},
    {"copy", tensor_copy},
    {"dtype", tensor_dtype},
    {"fill", tensor_fill},
    {"freeze", tensor_freeze},
    {"get", tensor_get},
    {"pointer", tensor_pointer},
    {"set", tensor_set},
    {"shape", tensor_shape},
    {"totable", tensor_totable},
    {NULL, NULL},
};

static const luaL_Reg metamethods[] = {
    {"__eq", tensor_equals},    {"__index", tensor_index},       {"__len", tensor_length},
    {"__newindex", tensor_set}, {"__tostring", tensor_tostring}, {NULL, NULL},
};

static const struct lk_class tensor_class = {LK_TENSOR_CLASS, NULL, methods, metamethods};
