/* A report as a short table: by prefixes that tell the outcomes apart, layer numbers as "*". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "transform/report.h"

#define MAX_ROWS 20
#define MAX_DEPTH 6
#define MAX_UNMATCHED 10

/* Text that is safe to print, cut short if need be. Start from {0}. */
struct label {
    char text[80];
    size_t length;
    size_t width;
    bool full;
};

struct row {
    struct label prefix;
    const char *outcome;
    uint64_t tensors;
    uint64_t parameters;
};

struct table {
    struct row rows[MAX_ROWS];
    size_t count;
    struct row others[OUTCOMES]; /* what found no room among the rows */
    struct row totals[OUTCOMES];
    bool overflowed;
};

static const char *const outcome_words[OUTCOMES] = {"loaded",  "missing", "unexpected",
                                                    "skipped", "resized", "cast"};

static void label_put(struct label *label, const char *bytes, size_t length, size_t width)
{
    if (label->full)
        return;
    label->full = label->length + length + sizeof "..." > sizeof label->text;
    if (label->full) {
        bytes = "...";
        length = width = strlen(bytes);
    }
    memcpy(label->text + label->length, bytes, length);
    label->length += length;
    label->width += width;
}

/* The code of the control character that `bytes` start with, or -1. */
static int control_code(const unsigned char *bytes)
{
    if (bytes[0] < 0x20 || bytes[0] == 0x7F)
        return bytes[0];
    if (bytes[0] == 0xC2 && bytes[1] < 0xA0)
        return bytes[1];
    return bytes[0] == 0xC0 ? 0 : -1;
}

static void label_add(struct label *label, const char *text, size_t length)
{
    for (size_t at = 0, size = 0; at < length && !label->full; at += size) {
        size = max_u64(utf8_character_length(text + at, length - at), text[at] == '\xC0' ? 2 : 1);
        int code = control_code((const unsigned char *)text + at);
        char escape[16];
        if (code < 0) {
            label_put(label, text + at, size, 1);
        } else {
            size_t width = (size_t)snprintf(escape, sizeof escape, "\\x%02x", (unsigned)code);
            label_put(label, escape, width, width);
        }
    }
}

static struct label label_of(const char *text)
{
    struct label label = {0};
    label_add(&label, text, strlen(text));
    return label;
}

static struct label prefix_of(const char *name, unsigned depth)
{
    struct label label = {0};
    for (;;) {
        size_t length = strcspn(name, "./");
        bool number = length && strspn(name, "0123456789") == length;
        label_add(&label, number ? "*" : name, number ? 1 : length);
        name += length;
        if (!*name || !--depth)
            return label;
        label_add(&label, name++, 1);
    }
}

static const char *describe(const ckpt_report *report, int32_t outcome, const char *name)
{
    bool resized = ckpt_dict_find(ckpt_report_tensors(report, CKPT_OUTCOME_RESIZED), name);
    if (ckpt_dict_find(ckpt_report_tensors(report, CKPT_OUTCOME_CAST), name))
        return resized ? "loaded, resized, cast" : "loaded, cast";
    return resized ? "loaded, resized" : outcome_words[outcome - 1];
}

static void count_in(struct row *row, const ckpt_tensor *tensor)
{
    uint64_t elements = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        elements *= tensor->shape[i];
    row->tensors++;
    row->parameters += elements;
}

static int by_prefix(const void *left, const void *right)
{
    const struct row *a = left;
    const struct row *b = right;
    int order = strcmp(a->prefix.text, b->prefix.text);
    return order ? order : strcmp(a->outcome, b->outcome);
}

/* The row like `wanted`, which is added if there is room; or NULL. */
static struct row *find_row(struct table *table, const struct row *wanted)
{
    for (size_t i = 0; i < table->count; i++)
        if (by_prefix(&table->rows[i], wanted) == 0)
            return &table->rows[i];
    table->overflowed |= table->count == MAX_ROWS;
    if (table->overflowed)
        return NULL;
    table->rows[table->count] = *wanted;
    return &table->rows[table->count++];
}

static void group(struct table *table, const ckpt_report *report, unsigned depth)
{
    /* Problems come first, in case the rows run out. */
    static const int32_t order[OUTCOMES] = {CKPT_OUTCOME_MISSING, CKPT_OUTCOME_UNEXPECTED,
                                            CKPT_OUTCOME_SKIPPED, CKPT_OUTCOME_LOADED,
                                            CKPT_OUTCOME_RESIZED, CKPT_OUTCOME_CAST};
    *table = (struct table){0};
    for (size_t k = 0; k < OUTCOMES; k++) {
        size_t index = (size_t)order[k] - 1;
        const ckpt_dict *tensors = report->tensors[index];
        table->others[index] = (struct row){label_of("(others)"), outcome_words[index], 0, 0};
        table->totals[index] = (struct row){label_of("(total)"), outcome_words[index], 0, 0};
        for (size_t i = 0; i < ckpt_dict_count(tensors); i++) {
            const ckpt_tensor *tensor = ckpt_dict_at(tensors, i);
            count_in(&table->totals[index], tensor);
            if (order[k] > CKPT_OUTCOME_SKIPPED)
                continue;
            struct row *row =
                find_row(table, &(struct row){.prefix = prefix_of(tensor->name, depth),
                                              .outcome = describe(report, order[k], tensor->name)});
            count_in(row ? row : &table->others[index], tensor);
        }
    }
    qsort(table->rows, table->count, sizeof *table->rows, by_prefix);
}

/* "1,234,567", written backwards into the end of `buffer`. */
static const char *with_commas(char (*buffer)[32], uint64_t number)
{
    char *at = *buffer + sizeof *buffer;
    *--at = '\0';
    for (unsigned digits = 0; !digits || number; digits++, number /= 10) {
        if (digits && digits % 3 == 0)
            *--at = ',';
        *--at = (char)('0' + number % 10);
    }
    return at;
}

struct widths {
    int prefix, outcome;
};

static void print_rows(struct text *out, const struct row *rows, size_t count, struct widths widths)
{
    char tensors[32];
    char parameters[32];
    for (const struct row *row = rows; row < rows + count; row++)
        if (row->tensors)
            text_format(out, "\n%s%*s  %-*s  %7s  %15s", row->prefix.text,
                        widths.prefix - (int)row->prefix.width, "", widths.outcome, row->outcome,
                        with_commas(&tensors, row->tensors),
                        with_commas(&parameters, row->parameters));
}

static void print_table(struct text *out, const struct table *table)
{
    struct widths widths = {sizeof "(others)" - 1, sizeof "unexpected" - 1};
    for (const struct row *row = table->rows; row < table->rows + table->count; row++) {
        widths.prefix = (int)max_u64((uint64_t)widths.prefix, row->prefix.width);
        widths.outcome = (int)max_u64((uint64_t)widths.outcome, strlen(row->outcome));
    }
    text_format(out, "%-*s  %-*s  %7s  %15s", widths.prefix, "prefix", widths.outcome, "outcome",
                "tensors", "parameters");
    print_rows(out, table->rows, table->count, widths);
    print_rows(out, table->others, OUTCOMES, widths);
    print_rows(out, table->totals, OUTCOMES, widths);
}

static void print_unmatched(struct text *out, const struct strings *patterns)
{
    for (size_t i = 0; i < patterns->count && i < MAX_UNMATCHED; i++)
        text_format(out, "%s\"%s\"",
                    i ? ", " : "\nunmatched patterns: ", label_of(patterns->at[i]).text);
    if (patterns->count > MAX_UNMATCHED)
        text_format(out, " and %zu more", patterns->count - MAX_UNMATCHED);
}

static bool has_mixed_prefix(const struct table *table)
{
    for (size_t i = 1; i < table->count; i++)
        if (strcmp(table->rows[i - 1].prefix.text, table->rows[i].prefix.text) == 0)
            return true;
    return false;
}

char *report_tabulate(const ckpt_report *report)
{
    struct table table;
    struct table deeper;
    group(&table, report, 1);
    for (unsigned depth = 2; depth <= MAX_DEPTH && !table.overflowed; depth++) {
        group(&deeper, report, depth);
        if (deeper.overflowed)
            break;
        table = deeper;
        if (!has_mixed_prefix(&table))
            break;
    }
    struct text out = {0};
    print_table(&out, &table);
    print_unmatched(&out, &report->unmatched);
    char *text = NULL;
    return text_finish(&out, &text, NULL) == CKPT_OK ? text : NULL;
}
