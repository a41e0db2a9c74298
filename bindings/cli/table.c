/* Text in aligned columns. */
#include "table.h"

#include <stdlib.h>
#include <string.h>

#include "figures.h"
#include "text.h"

/* A wider cell pushes the rest of its own row aside, instead of widening every row. */
enum { MAX_WIDTH = 100, GAP = 2 };

/* An abridged table of more than MAX_ROWS shows this many at each end. */
enum { MAX_ROWS = 60, FIRST_ROWS = 20, LAST_ROWS = 5 };

void table_add_column(struct table *table, const char *heading, char alignment)
{
    size_t column = strlen(table->layout);
    table->layout[column] = alignment;
    table->headings[column] = heading;
}

void table_add(struct table *table, const char *format, ...)
{
    if (table->count == table->capacity) {
        table->capacity = 2 * table->capacity + TABLE_MAX_COLUMNS;
        table->cells = or_exit(realloc(table->cells, table->capacity * sizeof(char *)));
    }
    va_list arguments;
    va_start(arguments, format);
    table->cells[table->count++] = text_format(format, arguments);
    va_end(arguments);
}

void table_add_abridged(struct table *table, const char *text)
{
    enum { MAX_SHOWN = 120 };
    const char *end = text;
    for (int shown = 0; *end && shown < MAX_SHOWN; shown++)
        text_next_character(&end);
    if (*end)
        table_add(table, "%.*s... (%s in all; see --json)", (int)(end - text), text,
                  figure_bytes(strlen(text)).text);
    else
        table_add(table, "%s", text);
}

static void print_row(const char *layout, const size_t *widths, const char *const *cells)
{
    /* Spaces are held back until something follows them, so that no line ends in any. */
    size_t pending = 0;
    for (size_t i = 0; layout[i]; i++) {
        size_t width = text_write(NULL, cells[i]);
        size_t padding = width < widths[i] ? widths[i] - width : 0;
        size_t before = layout[i] == '>' ? padding : 0;
        pending += before;
        if (*cells[i]) {
            printf("%*s", (int)pending, "");
            text_write(stdout, cells[i]);
            pending = 0;
        }
        pending += padding - before + GAP;
    }
    putchar('\n');
}

static size_t column_width(const struct table *table, size_t column, size_t columns)
{
    size_t widest = text_write(NULL, table->headings[column]);
    for (size_t i = column; i < table->count; i += columns) {
        size_t width = text_write(NULL, table->cells[i]);
        if (width > widest && width <= MAX_WIDTH)
            widest = width;
    }
    return widest;
}

void table_finish(struct table *table)
{
    size_t columns = strlen(table->layout);
    if (!table->count || !columns)
        return;
    size_t widths[TABLE_MAX_COLUMNS] = {0};
    for (size_t i = 0; i < columns; i++)
        widths[i] = column_width(table, i, columns);

    print_row(table->layout, widths, table->headings);
    size_t rows = table->count / columns;
    for (size_t row = 0; row < rows; row++) {
        if (table->abridged && rows > MAX_ROWS && row == FIRST_ROWS) {
            row = rows - LAST_ROWS;
            say("... %s more; see --json", figure_count(row - FIRST_ROWS).text);
        }
        print_row(table->layout, widths, (const char *const *)table->cells + row * columns);
    }
    putchar('\n');

    for (size_t i = 0; i < table->count; i++)
        free(table->cells[i]);
    free(table->cells);
}
