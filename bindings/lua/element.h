/* The elements of a tensor, as Lua values. A `position` counts them from 0 in row-major order. */
#pragma once

#include "call.h"

uint64_t lk_element_count(const ckpt_tensor *view);

/* The address of an element of whole bytes. */
char *lk_element_at(const ckpt_tensor *view, uint64_t position);

/* Whether the stretches of memory from the first to the last byte of each have any in common. */
bool lk_may_overlap(const ckpt_tensor *a, const ckpt_tensor *b);

void lk_element_push(lua_State *L, const ckpt_tensor *view, uint64_t position);

/* Pops a value into an element. Raises, and changes nothing, if it does not fit the dtype. */
void lk_element_pop(lua_State *L, const ckpt_tensor *view, uint64_t position);

/* The same, into every element. */
void lk_element_pop_to_all(lua_State *L, const ckpt_tensor *view);

/* Pushes all the elements, as tables nested by dimension. */
void lk_elements_push(lua_State *L, const ckpt_tensor *view);

/* Pops a table, flat or nested by dimension, into all the elements. */
void lk_elements_pop(lua_State *L, const ckpt_tensor *view);
