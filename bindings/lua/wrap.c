/* Tensors over memory that a host or the FFI owns. */
#include <limits.h>
#include <string.h>

#include "integer.h"
#include "libckpt_lua.h"
#include "options.h"
#include "tensor.h"

enum { POINTER = 1, LAYOUT = 2, OPTIONS = 4 };

#define UNKNOWN_SIZE UINT64_MAX

/* A C type of more than one byte, as the FFI spells it. */
struct element {
    const char *name;
    uint32_t bits;
    bool is_float;
};

struct memory {
    char *start;
    uint64_t size;
    const struct element *element; /* NULL if its type says nothing about a dtype */
};

#if LK_LUAJIT
static const struct element elements[] = {{"short", 16, false},   {"unsigned short", 16, false},
                                          {"int", 32, false},     {"unsigned int", 32, false},
                                          {"int64_t", 64, false}, {"uint64_t", 64, false},
                                          {"float", 32, true},    {"complex float", 32, true},
                                          {"double", 64, true},   {"complex", 64, true},
                                          {NULL, 0, false}};

/* Gives the type of the elements, the address as bytes, and the size if it is an array. */
static const char inspector[] =
    "local ffi = require 'ffi'\n"
    "return function(value)\n"
    "  local name = tostring(ffi.typeof(value))\n"
    "  local pointer = name:find('%(%*') or name:find('%*[%a &]*>$')\n"
    "  if not pointer and not name:find('%]>$') then return end\n"
    "  local box = ffi.new('const void *[1]', {value})\n"
    "  local element = name:gsub('const ', ''):gsub('volatile ', ''):match('<(.-) ?[(*[]')\n"
    "  return element, ffi.string(box, ffi.sizeof(box)), not pointer and ffi.sizeof(value)\n"
    "end";

static void make_inspector(lua_State *L)
{
    if (luaL_loadstring(L, inspector) != LUA_OK)
        lua_error(L);
    lua_call(L, 0, 1);
}

static struct memory check_cdata(lua_State *L)
{
    struct memory memory = {.size = UNKNOWN_SIZE};
    lk_push_singleton(L, "ckpt.inspector", make_inspector);
    lua_pushvalue(L, POINTER);
    lua_call(L, 1, 3);
    luaL_argcheck(L, lua_isstring(L, -2), POINTER, "an FFI array or pointer expected");
    memcpy(&memory.start, lua_tostring(L, -2), sizeof memory.start);
    if (lua_isnumber(L, -1))
        memory.size = (uint64_t)lua_tonumber(L, -1);
    for (const struct element *each = elements; each->name && lua_isstring(L, -3); each++)
        if (strcmp(each->name, lua_tostring(L, -3)) == 0)
            memory.element = each;
    lua_pop(L, 3);
    return memory;
}
#endif

/* Whether the userdata is one of this module's, whose bytes are no elements. */
static bool is_ours(lua_State *L)
{
    if (!luaL_getmetafield(L, POINTER, "__name"))
        return false;
    const char *name = lua_tostring(L, -1);
    bool ours = name && strncmp(name, "ckpt.", strlen("ckpt.")) == 0;
    lua_pop(L, 1);
    return ours;
}

static struct memory check_memory(lua_State *L)
{
#if LK_LUAJIT
    if (lua_type(L, POINTER) == LK_TCDATA)
        return check_cdata(L);
#endif
    luaL_argcheck(L, lua_isuserdata(L, POINTER) && !is_ours(L), POINTER,
                  "a host's userdata, or an FFI array or pointer, expected");
    const uint64_t size = lua_islightuserdata(L, POINTER) ? UNKNOWN_SIZE : lua_rawlen(L, POINTER);
    return (struct memory){lua_touserdata(L, POINTER), size, NULL};
}

/* Any memory can be seen as bytes, and integers hold the floats that C has no type for. */
static void check_element(lua_State *L, const struct element *element, ckpt_dtype dtype)
{
    const bool is_float = dtype == CKPT_F32 || dtype == CKPT_F64 || dtype == CKPT_C64;
    const uint32_t bits = ckpt_dtype_bits(dtype == CKPT_C64 ? CKPT_F32 : dtype);
    if (!element || dtype == CKPT_U8 || (bits < CHAR_BIT && !element->is_float))
        return;
    if (element->bits != bits || element->is_float != is_float)
        lk_fail(L, CKPT_INVALID,
                "memory of the type %s does not hold %s; give its own dtype, or cast it to "
                "\"void *\" if the bytes really are that",
                element->name, ckpt_dtype_name(dtype));
}

/* Pops a number of elements, and gives it in bytes. */
static int64_t pop_distance(lua_State *L, ckpt_dtype dtype, const char *key)
{
    const uint32_t bits = ckpt_dtype_bits(dtype);
    int64_t distance = 0;
    if (bits % CHAR_BIT)
        lk_fail(L, CKPT_INVALID, "option \"%s\" needs elements of whole bytes", key);
    if (!lk_to_int64(L, -1, &distance) ||
        __builtin_mul_overflow(distance, bits / CHAR_BIT, &distance))
        lk_fail(L, CKPT_INVALID, "option \"%s\" must count elements", key);
    lua_pop(L, 1);
    return distance;
}

static const int64_t *check_strides(lua_State *L, const ckpt_tensor *layout)
{
    if (!lk_option(L, OPTIONS, "strides", LUA_TTABLE))
        return NULL;
    if (lua_rawlen(L, -1) != layout->rank)
        lk_fail(L, CKPT_INVALID, "option \"strides\" must be as long as the shape");
    int64_t *strides = lk_scratch_array(L, layout->rank, sizeof *strides);
    for (uint32_t axis = 0; axis < layout->rank; axis++) {
        lua_rawgeti(L, -1, (int)axis + 1);
        strides[axis] = pop_distance(L, layout->dtype, "strides");
    }
    lua_pop(L, 1);
    return strides;
}

/* Whether `view`, whose first element is at `offset`, stays within `size` bytes. */
static bool stays_inside(const ckpt_tensor *view, int64_t offset, uint64_t size)
{
    int64_t low = offset;
    int64_t high = 0;
    const uint64_t run = view->strides ? ckpt_dtype_bits(view->dtype) / CHAR_BIT : view->bytes;
    if (__builtin_add_overflow(offset, run, &high))
        return false;
    for (uint32_t axis = 0; view->strides && axis < view->rank; axis++) {
        int64_t reach = 0;
        int64_t *end = view->strides[axis] < 0 ? &low : &high;
        if (__builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return false;
    }
    return size == UNKNOWN_SIZE || (low >= 0 && (uint64_t)high <= size);
}

static void push_owners(lua_State *L)
{
    lua_createtable(L, 2, 0);
    lua_pushvalue(L, POINTER);
    lua_rawseti(L, -2, 1);
    if (lk_option(L, OPTIONS, "owner", LUA_TNONE))
        lua_rawseti(L, -2, 2);
}

/* Whether an FFI finalizer may free the memory. As LuaJIT closes, it runs those before any of ours
 * could wait for a background save. */
static bool may_vanish(lua_State *L, const struct memory *memory)
{
    if (!LK_LUAJIT)
        return false;
    const bool owned = lk_option(L, OPTIONS, "owner", LUA_TNONE);
    lua_pop(L, owned ? 1 : 0);
    return owned || (memory->size == UNKNOWN_SIZE && !lua_islightuserdata(L, POINTER));
}

int lk_wrap(lua_State *L)
{
    lua_settop(L, OPTIONS);
    const struct memory memory = check_memory(L);
    luaL_argcheck(L, memory.start, POINTER, "the pointer is null");
    ckpt_tensor layout = lk_check_layout(L, LAYOUT);
    check_element(L, memory.element, layout.dtype);
    lk_options_check(L, OPTIONS, (const char *const[]){"strides", "offset", "owner", NULL});
    layout.strides = check_strides(L, &layout);
    const int64_t offset =
        lk_option(L, OPTIONS, "offset", LUA_TNONE) ? pop_distance(L, layout.dtype, "offset") : 0;
    layout.data = (void *)((uintptr_t)memory.start + (uintptr_t)offset);
    layout.flags = may_vanish(L, &memory) ? CKPT_TENSOR_VOLATILE : 0;
    push_owners(L);
    const ckpt_tensor *view = lk_tensor_from(L, &layout, -1)->view;
    if (view->bytes && !stays_inside(view, offset, memory.size))
        lk_fail(L, CKPT_INVALID, "the tensor reaches outside the memory that it wraps");
    return 1;
}

static int wrap_for_host(lua_State *L)
{
    const ckpt_tensor *given = lua_touserdata(L, 1);
    if (!given || !given->data)
        lk_fail(L, CKPT_INVALID, "ckpt_lua_push_tensor: the tensor has no data");
    /* The host's struct may be that of another version, so it is copied at its own size. */
    ckpt_tensor *layout = lk_scratch_array(L, given->size + sizeof *layout, 1);
    memcpy(layout, given, given->size);
    layout->name = LK_UNNAMED;
    lk_tensor_from(L, layout, 0);
    return 1;
}

void ckpt_lua_push_tensor(lua_State *L, const ckpt_tensor *tensor)
{
    luaL_checkstack(L, 2, NULL);
    lk_push_function(L, wrap_for_host);
    lua_pushlightuserdata(L, (void *)tensor);
    lua_call(L, 1, 2);
    if (lua_isnil(L, -2))
        lua_error(L);
    lua_pop(L, 1);
}
