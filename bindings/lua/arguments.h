/* Lua's spellings of steps, scores, names and retention rules, as the values that C takes. */
#pragma once

#include "call.h"

/* The option keys that lk_policy and lk_export_options read. */
#define LK_POLICY_KEYS                                                                             \
    "keep_last", "keep_best", "metric", "mode", "also", "keep_every", "keep_hours",                \
        "keep_training", "max_bytes", "unscored"
#define LK_EXPORT_KEYS "item", "dtype", "max_shard_size", "exclude", "progress"

/* The words for ckpt_mode and ckpt_unscored, in the order of their values. */
extern const char *const lk_modes[], *const lk_unscored[];

int64_t lk_check_step(lua_State *L, int index);

/* A step, "best" or "latest". */
int64_t lk_check_step_choice(lua_State *L, int index);
int64_t lk_option_step_choice(lua_State *L, int index, int64_t otherwise);

/* More than zero, or 0 if the option is not set. */
int64_t lk_option_count(lua_State *L, int index, const char *key);
double lk_option_duration(lua_State *L, int index, const char *key);

/* Pushes a name or a list of names as a set and gives true, if the option is set. */
bool lk_option_names(lua_State *L, int index, const char *key);

/* Whether the table at `index` has a value for `name`. */
bool lk_has_name(lua_State *L, int index, const char *name);

/* Pushes that value. */
void lk_push_named(lua_State *L, int index, const char *name);

/* Unlike the length of the table at `index`, this overlooks no key and no hole. */
size_t lk_count_keys(lua_State *L, int index);

/* By their bytes, whatever the locale. */
void lk_sort(const char **names, size_t count);

void lk_push_list(lua_State *L, const char *const *names, size_t count);

/* The keys of the table at `index`, sorted and NULL-ended. Raises unless they are all text. */
const char **lk_sorted_keys(lua_State *L, int index, const char *what);

/* The metrics in the table at `index`, all checked. */
struct lk_scores {
    const char **names;
    double *values;
    uint32_t count;
};
struct lk_scores lk_check_scores(lua_State *L, int index);

/* The rules of a run, or the overrides of a prune, in which an amount may be "off". */
ckpt_policy lk_policy(lua_State *L, int index, bool overriding);

ckpt_export_options lk_export_options(lua_State *L, int index);
