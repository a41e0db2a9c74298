/* An open file, whose tensors are read when they are asked for. */
#include "reader.h"

#include "arguments.h"
#include "escape.h"
#include "fields.h"
#include "integer.h"
#include "nested.h"
#include "options.h"
#include "text.h"

static const struct lk_class file_class, slice_class;

static void release_reader(void *reader)
{
    ckpt_reader_free(reader);
}

ckpt_reader **lk_scratch_reader(lua_State *L)
{
    return lk_scratch(L, release_reader);
}

/* Pushes the handle of a dict of all that `reader` holds. */
static const ckpt_dict *push_dict(lua_State *L, const ckpt_reader *reader)
{
    ckpt_dict **dict = lk_handle_new(L, &lk_dict_class);
    lk_check(L, ckpt_reader_load(reader, dict, lk_error(L)));
    return *dict;
}

void lk_push_loaded(lua_State *L, const ckpt_reader *reader)
{
    push_dict(L, reader);
    lk_unflatten(L, lua_gettop(L));
}

void lk_push_names(lua_State *L, const ckpt_dict *dict)
{
    lua_newtable(L);
    const ckpt_tensor *tensor;
    for (int i = 0; (tensor = ckpt_dict_at(dict, i)); i++) {
        lk_push_text(L, tensor->name);
        lua_rawseti(L, -2, i + 1);
    }
}

static const ckpt_dict *check_contents(lua_State *L, int file)
{
    return ckpt_reader_contents(lk_handle_check(L, file, &file_class));
}

static const char *push_path(lua_State *L, int file)
{
    lk_push_field(L, file, "path");
    return lua_tostring(L, -1);
}

/* The stored tensor, without data, whose name follows the file on the stack. */
static const ckpt_tensor *check_entry(lua_State *L, int file)
{
    const ckpt_dict *contents = check_contents(L, file);
    const char *name = lk_check_text(L, file + 1);
    const ckpt_tensor *entry = ckpt_dict_find(contents, name);
    if (!entry)
        lk_fail(L, CKPT_NOT_FOUND, "%s has no tensor \"%s\"", push_path(L, file), name);
    return entry;
}

/* Pushes the file and the name of the slice that is the first argument, and gives its entry. */
static const ckpt_tensor *open_slice(lua_State *L)
{
    luaL_checkudata(L, 1, slice_class.name);
    lk_push_field(L, 1, "file");
    lk_push_field(L, 1, "name");
    return check_entry(L, lua_gettop(L) - 1);
}

static int slice_get_shape(lua_State *L)
{
    lk_push_shape(L, open_slice(L));
    return 1;
}

static int slice_get_dtype(lua_State *L)
{
    lua_pushstring(L, ckpt_dtype_name(open_slice(L)->dtype));
    return 1;
}

/* The elements to take in one dimension. */
struct span {
    uint64_t start, count, step;
};

static uint64_t range_part(lua_State *L, int range, int part, uint64_t otherwise)
{
    uint64_t value = otherwise;
    lua_rawgeti(L, range, part);
    luaL_argcheck(L, lua_isnil(L, -1) || lk_to_uint64(L, -1, &value), range,
                  "a range is {first, last, step}, in whole numbers from 1");
    lua_pop(L, 1);
    return value;
}

static struct span check_range(lua_State *L, int index, uint64_t size)
{
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        uint64_t part;
        luaL_argcheck(L, lk_to_uint64(L, -2, &part) && part >= 1 && part <= 3, index,
                      "a range is {first, last, step}");
    }
    uint64_t first = range_part(L, index, 1, 1), last = range_part(L, index, 2, size);
    uint64_t step = range_part(L, index, 3, 1);
    luaL_argcheck(L, first > 0 && first - 1 <= last && last <= size, index, "range out of bounds");
    luaL_argcheck(L, step > 0, index, "the step of a range must be positive");
    return (struct span){first - 1, first > last ? 0 : (last - first) / step + 1, step};
}

static struct span check_position(lua_State *L, int index, uint64_t size)
{
    uint64_t position = (uint64_t)lk_check_int64(L, index);
    luaL_argcheck(L, position > 0 && position <= size, index, "index out of bounds");
    return (struct span){position - 1, 1, 1};
}

static int slice_read(lua_State *L)
{
    int given = lua_gettop(L);
    ckpt_tensor part = *open_slice(L);
    const ckpt_reader *reader = lk_handle_check(L, given + 1, &file_class);
    if ((uint32_t)given - 1 > part.rank)
        lk_fail(L, CKPT_INVALID, "too many ranges: \"%s\" has %d dimensions", part.name,
                (int)part.rank);

    uint64_t *start = lk_scratch_array(L, part.rank, 4 * sizeof *start), *step = start + part.rank;
    uint64_t *count = step + part.rank, *kept = count + part.rank;
    uint32_t kept_rank = 0;
    for (uint32_t i = 0; i < part.rank; i++) {
        int index = (int)i + 2;
        bool whole = index > given || lua_isnil(L, index);
        bool single = !whole && !lua_istable(L, index);
        struct span span = {0, part.shape[i], 1};
        if (!whole)
            span = (single ? check_position : check_range)(L, index, part.shape[i]);
        start[i] = span.start;
        count[i] = span.count;
        step[i] = span.step;
        if (!single)
            kept[kept_rank++] = span.count;
    }

    const ckpt_tensor *view = lk_tensor_new(L, part.dtype, kept_rank, kept)->view;
    part.shape = count;
    part.data = view->data;
    if (view->bytes > 0)
        lk_check(L, ckpt_reader_read_slice(reader, &part, start, step, lk_error(L)));
    return 1;
}

static int slice_tostring(lua_State *L)
{
    luaL_checkudata(L, 1, slice_class.name);
    lk_push_field(L, 1, "name");
    lua_pushfstring(L, "ckpt.Slice(\"%s\")", lua_tostring(L, -1));
    lk_escape(L);
    return 1;
}

static const struct lk_class slice_class = {
    .name = "ckpt.Slice",
    .methods = (const luaL_Reg[]){{"get_dtype", slice_get_dtype},
                                  {"get_shape", slice_get_shape},
                                  {"read", slice_read},
                                  {0}},
    .metamethods = (const luaL_Reg[]){{"__tostring", slice_tostring}, {0}},
};

static int file_offset_keys(lua_State *L)
{
    lk_push_names(L, check_contents(L, 1));
    return 1;
}

static int file_keys(lua_State *L)
{
    const ckpt_dict *contents = check_contents(L, 1);
    size_t count = ckpt_dict_count(contents);
    const char **names = lk_scratch_array(L, count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = ckpt_dict_at(contents, i)->name;
    lk_sort(names, count);
    lk_push_list(L, names, count);
    return 1;
}

static int file_metadata(lua_State *L)
{
    const ckpt_dict *contents = check_contents(L, 1);
    lua_newtable(L);
    const char *key;
    for (uint64_t i = 0; (key = ckpt_dict_metadata_key(contents, i)); i++) {
        lk_push_text(L, key);
        lk_push_text(L, ckpt_dict_metadata(contents, key));
        lua_rawset(L, -3);
    }
    return 1;
}

static int file_get_tensor(lua_State *L)
{
    const ckpt_reader *reader = lk_handle_check(L, 1, &file_class);
    const ckpt_tensor *entry = check_entry(L, 1);
    ckpt_dict **target = lk_scratch(L, lk_dict_class.release);
    *target = ckpt_dict_new();
    void *data = lk_tensor_new(L, entry->dtype, entry->rank, entry->shape)->view->data;
    lk_check(L, ckpt_dict_add(*target, entry->name, entry->dtype, entry->rank, entry->shape, data,
                              lk_error(L)));
    lk_check(L, ckpt_reader_read(reader, *target, lk_error(L)));
    return 1;
}

static int file_get_tensors(lua_State *L)
{
    const ckpt_dict *dict = push_dict(L, lk_handle_check(L, 1, &file_class));
    int handle = lua_gettop(L);
    lua_newtable(L);
    const ckpt_tensor *tensor;
    for (uint64_t i = 0; (tensor = ckpt_dict_at(dict, i)); i++) {
        lk_push_text(L, tensor->name);
        lk_tensor_loaded(L, handle, tensor);
        lua_rawset(L, -3);
    }
    return 1;
}

static int file_get_slice(lua_State *L)
{
    check_entry(L, 1);
    lua_settop(L, 2);
    lk_object_new(L, &slice_class, 0);
    lua_insert(L, 1);
    lk_set_field(L, 1, "name");
    lk_set_field(L, 1, "file");
    return 1;
}

static int file_tostring(lua_State *L)
{
    luaL_checkudata(L, 1, file_class.name);
    lua_pushfstring(L, "ckpt.File(\"%s\")", push_path(L, 1));
    lk_escape(L);
    return 1;
}

static const struct lk_class file_class = {
    .name = "ckpt.File",
    .release = release_reader,
    .methods = (const luaL_Reg[]){{"get_slice", file_get_slice},
                                  {"get_tensor", file_get_tensor},
                                  {"get_tensors", file_get_tensors},
                                  {"keys", file_keys},
                                  {"metadata", file_metadata},
                                  {"offset_keys", file_offset_keys},
                                  {0}},
    .metamethods = (const luaL_Reg[]){{"__tostring", file_tostring}, {0}},
};

int lk_safe_open(lua_State *L)
{
    const char *path = lk_check_path(L, 1);
    lk_options_check(L, 2, (const char *[]){"verify", NULL});
    ckpt_options options = lk_io_options(L, 2);
    lk_check(L, ckpt_reader_open(path, &options, lk_handle_new(L, &file_class), lk_error(L)));
    lua_pushstring(L, path);
    lk_set_field(L, -2, "path");
    return 1;
}
