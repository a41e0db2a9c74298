/* Numbers as people read them. Use a result in place: say("%s", figure_bytes(n).text). */
#pragma once

#include <stdint.h>

struct figure {
    char text[64];
};

struct figure figure_count(uint64_t count);                      /* 81,912,576 */
struct figure figure_count_of(uint64_t count, const char *noun); /* 1 tensor, 2 tensors */
struct figure figure_bytes(uint64_t bytes);                      /* 352.8 MB */
struct figure figure_score(double score);                        /* 0.312457 */
struct figure figure_exact(double number); /* the fewest digits that read back the same */

/* Both take seconds since 1970, or 0 if unknown. */
struct figure figure_age(double then);  /* 5m */
struct figure figure_date(double then); /* 2026-03-01 14:05:09 UTC */
