/* The elements of any dtype as numbers, for comparing them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "libckpt.h"

/* Whether it is a real float, of any width. */
bool elements_are_floats(ckpt_dtype dtype);

/* Gives the exact values of `count` real floats. Packed ones start at the low bits of a byte. */
void elements_to_doubles(double *to, const void *from, ckpt_dtype dtype, size_t count);

/* The integer or boolean at `index`, offset so that signed ones keep their order and distances. */
uint64_t elements_ordinal(const void *from, ckpt_dtype dtype, size_t index);
