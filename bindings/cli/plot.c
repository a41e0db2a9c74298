/* A small plot of one metric over a run's whole history. */
#include "plot.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "figures.h"
#include "text.h"

enum { ROWS = 8, COLUMNS = 60 };
enum glyph { BLANK, LINE, SCORE, AXIS, TICK, CORNER, BASE, GLYPHS };

static const char *const ascii_glyphs[GLYPHS] = {" ", ".", "o", "|", "+", "+", "-"};
static const char *const unicode_glyphs[GLYPHS] = {" ", "·", "●", "│", "┤", "└", "─"};

struct point {
    int64_t step;
    size_t order; /* in the history */
    double value;
};

struct series {
    const char *metric;
    struct point *points;
    size_t count;
    size_t capacity;
};

struct canvas {
    int64_t first_step, last_step;
    double low, high;
    unsigned char cells[ROWS][COLUMNS]; /* each an enum glyph; row 0 is the lowest */
};

static void on_score(void *context, const ckpt_score *score)
{
    struct series *series = context;
    if (strcmp(score->metric, series->metric) != 0)
        return;
    if (series->count == series->capacity) {
        series->capacity = 2 * series->capacity + COLUMNS;
        series->points = or_exit(realloc(series->points, series->capacity * sizeof(struct point)));
    }
    series->points[series->count] = (struct point){score->step, series->count, score->value};
    series->count++;
}

static int compare_points(const void *left, const void *right)
{
    const struct point *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

/* Leaves the last score of each step, by rising step, where it is finite. */
static void keep_last_finite(struct series *series)
{
    struct point *points = series->points;
    if (!points)
        return;
    qsort(points, series->count, sizeof *points, compare_points);
    size_t kept = 0;
    for (size_t i = 0; i < series->count; i++) {
        bool replaced = i + 1 < series->count && points[i + 1].step == points[i].step;
        if (!replaced && isfinite(points[i].value))
            points[kept++] = points[i];
    }
    series->count = kept;
}

/* Where `value` lies from `low` (0) to `high` (1). Halving keeps the differences finite. */
static double position(double value, double low, double high)
{
    double range = high / 2 - low / 2;
    return range > 0 ? (value / 2 - low / 2) / range : 0;
}

static int nearest_cell(double at, int cells)
{
    return (int)lround(at * (cells - 1));
}

static void draw(struct canvas *canvas, const struct point *points, size_t count)
{
    *canvas = (struct canvas){.first_step = points[0].step,
                              .last_step = points[count - 1].step,
                              .low = INFINITY,
                              .high = -INFINITY};
    for (size_t i = 0; i < count; i++) {
        canvas->low = fmin(canvas->low, points[i].value);
        canvas->high = fmax(canvas->high, points[i].value);
    }

    int last_column = 0;
    double last_height = 0;
    for (size_t i = 0; i < count; i++) {
        int column = nearest_cell(
            position((double)points[i].step, (double)canvas->first_step, (double)canvas->last_step),
            COLUMNS);
        double height = position(points[i].value, canvas->low, canvas->high);
        for (int between = last_column + 1; between < column; between++) {
            double along = position(between, last_column, column);
            canvas
                ->cells[nearest_cell(last_height + along * (height - last_height), ROWS)][between] =
                LINE;
        }
        canvas->cells[nearest_cell(height, ROWS)][column] = SCORE;
        last_column = column;
        last_height = height;
    }
}

static void print_canvas(const struct canvas *canvas, const char *metric)
{
    const char *const *glyphs = text_is_unicode() ? unicode_glyphs : ascii_glyphs;
    struct figure low = figure_score(canvas->low), high = figure_score(canvas->high);
    int margin = (int)(strlen(low.text) > strlen(high.text) ? strlen(low.text) : strlen(high.text));
    int top = canvas->high > canvas->low ? ROWS - 1 : 0;

    say("%*s %s", margin, "", metric);
    for (int row = top; row >= 0; row--) {
        const char *label = row == top ? high.text : row == 0 ? low.text : "";
        printf("%*s %s", margin, label, glyphs[*label ? TICK : AXIS]);
        int end = COLUMNS;
        while (end > 0 && canvas->cells[row][end - 1] == BLANK)
            end--;
        for (int column = 0; column < end; column++)
            fputs(glyphs[canvas->cells[row][column]], stdout);
        putchar('\n');
    }

    printf("%*s %s", margin, "", glyphs[CORNER]);
    for (int column = 0; column < COLUMNS; column++)
        fputs(glyphs[BASE], stdout);
    printf("\n%*s  %-*" PRId64 "%*" PRId64 "\n\n", margin, "", COLUMNS / 2, canvas->first_step,
           COLUMNS / 2, canvas->last_step);
}

ckpt_status plot_history(ckpt_run *run, const char *metric, ckpt_error *err)
{
    struct series series = {.metric = metric};
    ckpt_status status = ckpt_run_history(run, on_score, &series, err);
    keep_last_finite(&series);
    if (status == CKPT_OK && series.count >= 2) {
        struct canvas canvas;
        draw(&canvas, series.points, series.count);
        print_canvas(&canvas, series.metric);
    }
    free(series.points);
    return status;
}
