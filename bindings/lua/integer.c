/* Exact integers: Lua numbers, LuaJIT's 64-bit cdata, and ckpt.integer for the rest. */
#include "integer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "handle.h"

/* From here on, a float may be what a neighbouring integer was rounded to. */
#define FLOAT_LIMIT (INT64_C(1) << 53)

#define DIGITS_SIZE sizeof "-18446744073709551615"

/* The userdata is its digits, as a C string. */
static const struct lk_class big_class;

static int big_tostring(lua_State *L)
{
    lua_pushstring(L, luaL_checkudata(L, 1, big_class.name));
    return 1;
}

static int big_equals(lua_State *L)
{
    const char *a = luaL_testudata(L, 1, big_class.name);
    const char *b = luaL_testudata(L, 2, big_class.name);
    lua_pushboolean(L, a && b && strcmp(a, b) == 0);
    return 1;
}

static const struct lk_class big_class = {
    .name = "ckpt.integer",
    .metamethods = (const luaL_Reg[]){{"__tostring", big_tostring}, {"__eq", big_equals}, {0}},
};

static void push_big(lua_State *L, const char *digits)
{
    size_t size = strlen(digits) + 1;
    memcpy(lua_newuserdata(L, size), digits, size);
    lk_push_metatable(L, &big_class);
    lua_setmetatable(L, -2);
}

/* The length of the integer that starts `text`, in the form that a tree has; 0 if there is none. */
static size_t span_digits(const char *text)
{
    size_t sign = *text == '-';
    size_t digits = strspn(text + sign, "0123456789");
    return !digits || (text[sign] == '0' && sign + digits > 1) ? 0 : sign + digits;
}

#if LK_LUAJIT
/* The C API cannot see into cdata, but a 64-bit integer prints and parses as "1LL" or "1ULL". */
static const char *cdata_digits(lua_State *L, int index)
{
    if (lua_type(L, index) != LK_TCDATA || !luaL_callmeta(L, index, "__tostring"))
        return NULL;
    const char *text = lua_tostring(L, -1);
    size_t length = text ? span_digits(text) : 0;
    if (!length || (strcmp(text + length, "LL") != 0 && strcmp(text + length, "ULL") != 0)) {
        lua_pop(L, 1);
        return NULL;
    }
    lua_pushlstring(L, text, length);
    lua_remove(L, -2);
    return lua_tostring(L, -1);
}

static void push_cdata(lua_State *L, const char *digits, const char *suffix)
{
    if (luaL_loadstring(L, lua_pushfstring(L, "return %s%s", digits, suffix)) != LUA_OK)
        lua_error(L);
    lua_remove(L, -2);
    lua_call(L, 0, 1);
}
#endif

static bool number_to_int64(lua_State *L, int index, int64_t *value)
{
    if (lua_type(L, index) != LUA_TNUMBER)
        return false;
#if !LK_LUAJIT
    if (lua_isinteger(L, index)) {
        *value = lua_tointeger(L, index);
        return true;
    }
#endif
    double number = lua_tonumber(L, index);
    if (!(number > -(double)FLOAT_LIMIT && number < (double)FLOAT_LIMIT))
        return false;
    *value = (int64_t)number;
    return (double)*value == number;
}

const char *lk_to_digits(lua_State *L, int index)
{
    char printed[DIGITS_SIZE];
    const char *digits = luaL_testudata(L, index, big_class.name);
    int64_t value = 0;
    if (number_to_int64(L, index, &value)) {
        snprintf(printed, sizeof printed, "%" PRId64, value);
        digits = printed;
    }
    if (digits)
        return lua_pushfstring(L, "%s", digits);
#if LK_LUAJIT
    return cdata_digits(L, index);
#else
    return NULL;
#endif
}

static bool parse_int64(const char *digits, int64_t *value)
{
    errno = 0;
    *value = strtoll(digits, NULL, 10);
    return errno == 0;
}

static bool parse_uint64(const char *digits, uint64_t *value)
{
    errno = 0;
    *value = strtoull(digits, NULL, 10);
    return errno == 0 && *digits != '-';
}

bool lk_to_int64(lua_State *L, int index, int64_t *value)
{
    if (number_to_int64(L, index, value))
        return true;
    const char *digits = lk_to_digits(L, index);
    bool fits = digits && parse_int64(digits, value);
    lua_pop(L, digits != NULL);
    return fits;
}

bool lk_to_uint64(lua_State *L, int index, uint64_t *value)
{
    int64_t small = 0;
    if (number_to_int64(L, index, &small)) {
        *value = (uint64_t)small;
        return small >= 0;
    }
    const char *digits = lk_to_digits(L, index);
    bool fits = digits && parse_uint64(digits, value);
    lua_pop(L, digits != NULL);
    return fits;
}

int64_t lk_check_int64(lua_State *L, int index)
{
    int64_t value = 0;
    luaL_argcheck(L, lk_to_int64(L, index, &value), index, "an exact 64-bit integer expected");
    return value;
}

void lk_push_int64(lua_State *L, int64_t value)
{
#if LK_LUAJIT
    if (value > -FLOAT_LIMIT && value < FLOAT_LIMIT) {
        lua_pushnumber(L, (double)value);
        return;
    }
    char digits[DIGITS_SIZE];
    snprintf(digits, sizeof digits, "%" PRId64, value);
    push_cdata(L, digits, "LL");
#else
    lua_pushinteger(L, value);
#endif
}

const char *lk_push_decimal(lua_State *L, uint64_t value)
{
    char digits[DIGITS_SIZE];
    snprintf(digits, sizeof digits, "%" PRIu64, value);
    return lua_pushfstring(L, "%s", digits);
}

void lk_push_uint64(lua_State *L, uint64_t value)
{
    if (value <= INT64_MAX) {
        lk_push_int64(L, (int64_t)value);
        return;
    }
#if LK_LUAJIT
    push_cdata(L, lk_push_decimal(L, value), "ULL");
#else
    push_big(L, lk_push_decimal(L, value));
#endif
    lua_remove(L, -2);
}

void lk_push_digits(lua_State *L, const char *digits)
{
    int64_t signed_value = 0;
    uint64_t unsigned_value = 0;
    if (parse_int64(digits, &signed_value))
        lk_push_int64(L, signed_value);
    else if (parse_uint64(digits, &unsigned_value))
        lk_push_uint64(L, unsigned_value);
    else
        push_big(L, digits);
}

int lk_integer(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    size_t length = 0;
    const char *digits = lua_tolstring(L, 1, &length);
    luaL_argcheck(L, length && span_digits(digits) == length, 1,
                  "decimal digits without leading zeros expected");
    lk_push_digits(L, digits);
    return 1;
}
