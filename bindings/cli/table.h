/* Text in aligned columns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "failure.h"

enum { TABLE_MAX_COLUMNS = 12 };

/* Set `layout`, `headings` and perhaps `abridged`, and leave the rest zero. */
struct table {
    char layout[TABLE_MAX_COLUMNS + 1]; /* for each column, '<' aligns left and '>' right */
    const char *headings[TABLE_MAX_COLUMNS];
    bool abridged; /* if there are very many rows, show only the first and the last */
    char **cells;
    size_t count;
    size_t capacity;
};

/* For a table whose columns vary, before its first cell. */
void table_add_column(struct table *table, const char *heading, char alignment);

/* Adds the next cell, row by row. */
PRINTF_LIKE(2, 3) void table_add(struct table *table, const char *format, ...);

/* Adds a text that may be very long, cut short. */
void table_add_abridged(struct table *table, const char *text);

/* Prints the table with escapes and a blank line after it, unless it has no rows, and frees it. */
void table_finish(struct table *table);
