/* Saving, loading and verifying whole files. */
#include "files.h"

#include "arguments.h"
#include "nested.h"
#include "options.h"
#include "reader.h"
#include "restore.h"
#include "text.h"

static const char *const load_keys[] = {"verify", "progress", NULL};

/* The first argument as a dict, with the metadata in the options at `index`. */
static const ckpt_dict *check_tensors(lua_State *L, int index)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    ckpt_dict *dict = lk_flatten(L, 1, "tensors", false);
    if (!lk_option(L, index, "metadata", LUA_TTABLE))
        return dict;
    for (const char **key = lk_sorted_keys(L, -1, "metadata"); *key; key++) {
        lk_push_named(L, -1, *key);
        const char *value = lk_to_text(L, -1);
        if (!value)
            lk_fail(L, CKPT_INVALID, "the metadata \"%s\" must be a string in UTF-8", *key);
        lk_check(L, ckpt_dict_set_metadata(dict, *key, value, lk_error(L)));
        lua_pop(L, 1);
    }
    return dict;
}

static int save_file(lua_State *L)
{
    const char *path = lk_check_path(L, 2);
    lk_options_check(
        L, 3,
        (const char *[]){"metadata", "durable", "dedupe", "max_shard_size", "progress", NULL});
    ckpt_options options = lk_io_options(L, 3);
    lk_check(L, ckpt_dict_save(check_tensors(L, 3), path, &options, lk_error(L)));
    lua_pushboolean(L, true);
    return 1;
}

static int save(lua_State *L)
{
    lk_options_check(L, 2, (const char *[]){"metadata", "dedupe", NULL});
    ckpt_options options = lk_io_options(L, 2);
    const ckpt_dict *dict = check_tensors(L, 2);
    uint64_t length;
    lk_check(L, ckpt_dict_serialize(dict, &options, NULL, 0, &length, lk_error(L)));
    char *bytes = lk_scratch_array(L, length, 1);
    lk_check(L, ckpt_dict_serialize(dict, &options, bytes, length, &length, lk_error(L)));
    lua_pushlstring(L, bytes, length);
    return 1;
}

static int load_file(lua_State *L)
{
    const char *path = lk_check_path(L, 1);
    lk_options_check(L, 2, load_keys);
    ckpt_options options = lk_io_options(L, 2);
    ckpt_reader **reader = lk_scratch_reader(L);
    lk_check(L, ckpt_reader_open(path, &options, reader, lk_error(L)));
    lk_push_loaded(L, *reader);
    return 1;
}

static int load(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TSTRING);
    lk_options_check(L, 2, load_keys);
    ckpt_options options = lk_io_options(L, 2);
    ckpt_reader **reader = lk_scratch_reader(L);
    lk_check(L, ckpt_reader_open_memory(lua_tostring(L, 1), lua_rawlen(L, 1), NULL, &options,
                                        reader, lk_error(L)));
    lk_push_loaded(L, *reader);
    return 1;
}

struct summary {
    bool any, unverified;
};

static void count_finding(void *context, const ckpt_finding *finding)
{
    struct summary *summary = context;
    summary->any = true;
    summary->unverified |= !finding->checksummed;
}

static int verify(lua_State *L)
{
    const char *path = lk_check_path(L, 1);
    lk_options_check(L, 2, (const char *[]){"progress", NULL});
    ckpt_options options = lk_io_options(L, 2);
    struct summary summary = {0};
    lk_check(L, ckpt_verify(path, &options, count_finding, &summary, lk_error(L)));
    lua_pushboolean(L, summary.any && !summary.unverified);
    return 1;
}

const luaL_Reg lk_file_functions[] = {
    {"load", load}, {"load_file", load_file}, {"restore", lk_restore}, {"safe_open", lk_safe_open},
    {"save", save}, {"save_file", save_file}, {"verify", verify},      {0},
};
