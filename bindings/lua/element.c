/* The elements of a tensor, as Lua values. Like libckpt, this takes the host for little-endian. */
#include "element.h"

#include <limits.h>
#include <string.h>

#include "integer.h"
#include "text.h"

enum family { TRUTH, SIGNED, UNSIGNED, FLOATING };

static enum family family_of(lua_State *L, ckpt_dtype dtype)
{
    switch (dtype) {
    case CKPT_BOOL:
        return TRUTH;
    case CKPT_I8:
    case CKPT_I16:
    case CKPT_I32:
    case CKPT_I64:
        return SIGNED;
    case CKPT_U8:
    case CKPT_U16:
    case CKPT_U32:
    case CKPT_U64:
        return UNSIGNED;
    case CKPT_F16:
    case CKPT_BF16:
    case CKPT_F32:
    case CKPT_F64:
        return FLOATING;
    default:
        lk_fail(L, CKPT_INVALID, "%s elements have no Lua value; use the tensor's bytes",
                ckpt_dtype_name(dtype));
    }
}

uint64_t lk_element_count(const ckpt_tensor *view)
{
    return view->bytes * CHAR_BIT / ckpt_dtype_bits(view->dtype);
}

char *lk_element_at(const ckpt_tensor *view, uint64_t position)
{
    char *address = view->data;
    if (!view->strides)
        return address + position * (ckpt_dtype_bits(view->dtype) / CHAR_BIT);
    for (uint32_t axis = view->rank; axis-- > 0; position /= view->shape[axis])
        address += (int64_t)(position % view->shape[axis]) * view->strides[axis];
    return address;
}

struct span {
    uintptr_t start, end;
};

static struct span span_of(const ckpt_tensor *view)
{
    const uint64_t run = view->strides ? ckpt_dtype_bits(view->dtype) / CHAR_BIT : view->bytes;
    struct span span = {(uintptr_t)view->data, (uintptr_t)view->data + run};
    for (uint32_t axis = 0; view->strides && axis < view->rank; axis++) {
        uintptr_t *edge = view->strides[axis] < 0 ? &span.start : &span.end;
        *edge += (view->shape[axis] - 1) * (uint64_t)view->strides[axis];
    }
    return span;
}

bool lk_may_overlap(const ckpt_tensor *a, const ckpt_tensor *b)
{
    const struct span first = span_of(a), second = span_of(b);
    return a->bytes && b->bytes && first.start < second.end && second.start < first.end;
}

/* The signed value of the low `bits` of `word`. */
static int64_t extend_sign(uint64_t word, uint32_t bits)
{
    return (int64_t)(word << (64 - bits)) >> (64 - bits);
}

void lk_element_push(lua_State *L, const ckpt_tensor *view, uint64_t position)
{
    const enum family family = family_of(L, view->dtype);
    const uint32_t bits = ckpt_dtype_bits(view->dtype);
    uint64_t word = 0;
    memcpy(&word, lk_element_at(view, position), bits / CHAR_BIT);
    if (family == TRUTH) {
        lua_pushboolean(L, word != 0);
    } else if (family == SIGNED) {
        lk_push_int64(L, extend_sign(word, bits));
    } else if (family == UNSIGNED) {
        lk_push_uint64(L, word);
    } else {
        double number = 0;
        lk_check(L, ckpt_dtype_cast(&number, CKPT_F64, &word, view->dtype, 1, lk_error(L)));
        lua_pushnumber(L, number);
    }
}

/* Gives false unless the value on the stack fits `dtype`. */
static bool encode(lua_State *L, ckpt_dtype dtype, uint64_t *word)
{
    const enum family family = family_of(L, dtype);
    const uint32_t bits = ckpt_dtype_bits(dtype);
    if (family == TRUTH) {
        *word = (uint64_t)lua_toboolean(L, -1);
        return lua_isboolean(L, -1);
    }
    if (family == SIGNED)
        return lk_to_int64(L, -1, (int64_t *)word) && extend_sign(*word, bits) == (int64_t)*word;
    if (family == UNSIGNED)
        return lk_to_uint64(L, -1, word) && *word <= UINT64_MAX >> (64 - bits);
    const double number = lua_tonumber(L, -1);
    return lua_type(L, -1) == LUA_TNUMBER &&
           ckpt_dtype_cast(word, dtype, &number, CKPT_F64, 1, NULL) == CKPT_OK;
}

static const char *describe(lua_State *L, int index)
{
    const char *digits = lk_to_digits(L, index);
    if (digits)
        return digits;
    if (lua_type(L, index) == LUA_TNUMBER)
        return lua_pushfstring(L, "the float %s", lk_figure(lua_tonumber(L, index), 14).text);
    return lua_pushfstring(L, "a %s", luaL_typename(L, index));
}

void lk_element_pop(lua_State *L, const ckpt_tensor *view, uint64_t position)
{
    uint64_t word = 0;
    if (!encode(L, view->dtype, &word)) {
        const char *value = describe(L, -1);
        lk_fail(L, CKPT_INVALID, "element %s: %s does not fit %s", lk_push_decimal(L, position + 1),
                value, ckpt_dtype_name(view->dtype));
    }
    memcpy(lk_element_at(view, position), &word, ckpt_dtype_bits(view->dtype) / CHAR_BIT);
    lua_pop(L, 1);
}

void lk_element_pop_to_all(lua_State *L, const ckpt_tensor *view)
{
    uint64_t word = 0;
    if (!encode(L, view->dtype, &word))
        lk_fail(L, CKPT_INVALID, "%s does not fit %s", describe(L, -1),
                ckpt_dtype_name(view->dtype));
    const size_t unit = ckpt_dtype_bits(view->dtype) / CHAR_BIT;
    const uint64_t count = lk_element_count(view);
    for (uint64_t position = 0; position < count; position++)
        memcpy(lk_element_at(view, position), &word, unit);
    lua_pop(L, 1);
}

static void push_axis(lua_State *L, const ckpt_tensor *view, uint32_t axis, uint64_t *position)
{
    if (axis == view->rank) {
        lk_element_push(L, view, (*position)++);
        return;
    }
    if (view->shape[axis] >= INT_MAX)
        lk_fail(L, CKPT_INVALID, "the tensor is too long for a table");
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    const int length = (int)view->shape[axis];
    lua_createtable(L, length, 0);
    for (int i = 1; i <= length; i++) {
        push_axis(L, view, axis + 1, position);
        lua_rawseti(L, -2, i);
    }
}

void lk_elements_push(lua_State *L, const ckpt_tensor *view)
{
    push_axis(L, view, 0, &(uint64_t){0});
}

/* Pops tables of this `shape` into the elements from `position` on. */
static void pop_tables(lua_State *L, const ckpt_tensor *view, const uint64_t *shape, uint32_t rank,
                       uint64_t *position)
{
    if (rank == 0) {
        lk_element_pop(L, view, (*position)++);
        return;
    }
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (!lua_istable(L, -1) || lua_rawlen(L, -1) != *shape || *shape >= INT_MAX)
        lk_fail(L, CKPT_INVALID, "the data does not fit the shape: a table of %s expected",
                lk_push_decimal(L, *shape));
    for (int i = 1; i <= (int)*shape; i++) {
        lua_rawgeti(L, -1, i);
        pop_tables(L, view, shape + 1, rank - 1, position);
    }
    lua_pop(L, 1);
}

void lk_elements_pop(lua_State *L, const ckpt_tensor *view)
{
    bool flat = false;
    if (lua_istable(L, -1)) {
        lua_rawgeti(L, -1, 1);
        flat = !lua_istable(L, -1);
        lua_pop(L, 1);
    }
    const uint64_t count = lk_element_count(view);
    pop_tables(L, view, flat ? &count : view->shape, flat ? 1 : view->rank, &(uint64_t){0});
}
