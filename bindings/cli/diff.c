/* ckpt diff: how the tensors and metadata of two models differ. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "figures.h"
#include "progress.h"
#include "report.h"
#include "table.h"
#include "text.h"

static const char *const change_names[] = {
    [CKPT_DIFF_SAME] = "same",
    [CKPT_DIFF_CHANGED] = "changed",
    [CKPT_DIFF_ADDED] = "added",
    [CKPT_DIFF_REMOVED] = "removed",
};

struct comparison {
    struct json *json; /* or else the tables */
    struct table tensors, metadata;
    uint64_t counts[CKPT_DIFF_REMOVED + 1]; /* by change */
    uint64_t keys_differing;
    bool nested_differs;
};

static const char *name_of(const ckpt_difference *difference)
{
    return (difference->change == CKPT_DIFF_ADDED ? difference->after : difference->before)->name;
}

static void report_side(struct json *json, const ckpt_tensor *tensor, const char *dtype,
                        const char *shape)
{
    if (tensor) {
        report_dtype_and_shape(json, tensor, dtype, shape);
    } else {
        json_put_null(json, dtype);
        json_put_null(json, shape);
    }
}

static void report_difference(struct json *json, const ckpt_difference *difference)
{
    json_open_object(json, NULL);
    json_put_text(json, "name", name_of(difference));
    json_put_text(json, "change", change_names[difference->change]);
    report_side(json, difference->before, "dtype_before", "shape_before");
    report_side(json, difference->after, "dtype_after", "shape_after");
    json_put_count(json, "nans_before", difference->nans_before);
    json_put_count(json, "nans_after", difference->nans_after);
    if (isnan(difference->largest)) {
        json_put_null(json, "largest");
        json_put_null(json, "differing");
    } else {
        json_put_real(json, "largest", difference->largest);
        json_put_count(json, "differing", difference->differing);
    }
    json_close(json);
}

static void add_transition(struct table *table, const char *before, const char *after)
{
    if (strcmp(before, after) == 0)
        table_add(table, "%s", before);
    else
        table_add(table, "%s -> %s", before, after);
}

static void add_difference(struct table *table, const ckpt_difference *difference)
{
    /* The one side of an added or removed tensor stands for both. */
    bool added = difference->change == CKPT_DIFF_ADDED,
         removed = difference->change == CKPT_DIFF_REMOVED;
    const ckpt_tensor *before = added ? difference->after : difference->before;
    const ckpt_tensor *after = removed ? difference->before : difference->after;
    uint64_t nans_before = added ? difference->nans_after : difference->nans_before;
    uint64_t nans_after = removed ? difference->nans_before : difference->nans_after;
    bool measured = difference->change == CKPT_DIFF_CHANGED && !isnan(difference->largest);
    char *shapes[] = {format_shape(before), format_shape(after)};

    table_add(table, "%s", *before->name ? before->name : "\"\"");
    table_add(table, "%s", change_names[difference->change]);
    add_transition(table, ckpt_dtype_name(before->dtype), ckpt_dtype_name(after->dtype));
    add_transition(table, shapes[0], shapes[1]);
    table_add(table, "%s", measured ? figure_count(difference->differing).text : "-");
    table_add(table, "%s", measured ? figure_score(difference->largest).text : "-");
    add_transition(table, figure_count(nans_before).text, figure_count(nans_after).text);
    free(shapes[0]);
    free(shapes[1]);
}

static void on_difference(void *context, const ckpt_difference *difference)
{
    struct comparison *comparison = context;
    comparison->counts[difference->change]++;
    if (difference->change == CKPT_DIFF_SAME && !difference->nans_before)
        return;
    if (comparison->json)
        report_difference(comparison->json, difference);
    else
        add_difference(&comparison->tensors, difference);
}

static bool is_same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void add_differing_key(struct comparison *comparison, const char *key, const char *before,
                              const char *after)
{
    comparison->keys_differing++;
    if (comparison->json) {
        json_open_object(comparison->json, key);
        json_put_text(comparison->json, "before", before);
        json_put_text(comparison->json, "after", after);
        json_close(comparison->json);
    } else {
        table_add(&comparison->metadata, "%s", key);
        table_add_abridged(&comparison->metadata, before ? before : "(none)");
        table_add_abridged(&comparison->metadata, after ? after : "(none)");
    }
}

/* The library writes "format: pt" where the caller gave no format, and hides it again. */
static const char *stored_metadata(const ckpt_dict *dict, const char *key)
{
    const char *value = ckpt_dict_metadata(dict, key);
    return !value && strcmp(key, "format") == 0 ? "pt" : value;
}

static void compare_metadata(struct comparison *comparison, const ckpt_dict *a, const ckpt_dict *b)
{
    const char *key = NULL;
    for (uint64_t i = 0; (key = ckpt_dict_metadata_key(a, i)); i++)
        if (!is_same_text(stored_metadata(a, key), stored_metadata(b, key)))
            add_differing_key(comparison, key, ckpt_dict_metadata(a, key),
                              ckpt_dict_metadata(b, key));
    for (uint64_t i = 0; (key = ckpt_dict_metadata_key(b, i)); i++)
        if (!ckpt_dict_metadata(a, key) &&
            !is_same_text(stored_metadata(a, key), stored_metadata(b, key)))
            add_differing_key(comparison, key, NULL, ckpt_dict_metadata(b, key));
}

/* A tensor's `text` only tells which framework saved it. */
static bool is_same_node(const ckpt_node *a, const ckpt_node *b)
{
    return a->kind == b->kind && a->key_kind == b->key_kind && is_same_text(a->key, b->key) &&
           a->truth == b->truth && a->count == b->count &&
           (a->number == b->number || (isnan(a->number) && isnan(b->number))) &&
           (a->kind == CKPT_NODE_TENSOR || is_same_text(a->text, b->text));
}

/* A nested state also has values that are not tensors, such as an optimizer's learning rate. */
static ckpt_status compare_nested(const ckpt_dict *a, const ckpt_dict *b, bool *differs,
                                  ckpt_error *err)
{
    int32_t nested[2] = {0};
    TRY(ckpt_dict_structure(a, &nested[0], NULL, err));
    TRY(ckpt_dict_structure(b, &nested[1], NULL, err));
    *differs = nested[0] != nested[1];
    if (!nested[0] || !nested[1])
        return CKPT_OK;

    ckpt_tree *trees[2] = {NULL};
    ckpt_status status = ckpt_dict_unflatten(a, &trees[0], err);
    if (status == CKPT_OK)
        status = ckpt_dict_unflatten(b, &trees[1], err);
    /* While the nodes agree in their counts of children, the trees end together. */
    for (uint64_t i = 0; status == CKPT_OK && !*differs && ckpt_tree_at(trees[0], i); i++)
        *differs = !is_same_node(ckpt_tree_at(trees[0], i), ckpt_tree_at(trees[1], i));
    ckpt_tree_free(trees[0]);
    ckpt_tree_free(trees[1]);
    return status;
}

static bool is_identical(const struct comparison *comparison)
{
    const uint64_t *counts = comparison->counts;
    return !counts[CKPT_DIFF_CHANGED] && !counts[CKPT_DIFF_ADDED] && !counts[CKPT_DIFF_REMOVED] &&
           !comparison->keys_differing && !comparison->nested_differs;
}

static ckpt_status report_comparison(struct comparison *comparison, ckpt_reader *const *readers,
                                     ckpt_error *err)
{
    struct json *json = comparison->json;
    json_open_array(json, "tensors");
    TRY(ckpt_diff(readers[0], readers[1], on_difference, comparison, err));
    json_close(json);
    json_open_object(json, "metadata");
    compare_metadata(comparison, ckpt_reader_contents(readers[0]),
                     ckpt_reader_contents(readers[1]));
    json_close(json);
    for (int32_t change = CKPT_DIFF_SAME; change <= CKPT_DIFF_REMOVED; change++)
        json_put_count(json, change_names[change], comparison->counts[change]);
    json_put_bool(json, "nested_differs", comparison->nested_differs);
    json_put_bool(json, "identical", is_identical(comparison));
    return CKPT_OK;
}

static ckpt_status print_comparison(struct comparison *comparison, ckpt_reader *const *readers,
                                    ckpt_error *err)
{
    const uint64_t *counts = comparison->counts;
    TRY(ckpt_diff(readers[0], readers[1], on_difference, comparison, err));
    compare_metadata(comparison, ckpt_reader_contents(readers[0]),
                     ckpt_reader_contents(readers[1]));
    progress_erase();
    table_finish(&comparison->tensors);
    table_finish(&comparison->metadata);
    if (comparison->nested_differs)
        say("The nested state differs in its structure, or in values that are not tensors");
    if (is_identical(comparison))
        say("Identical: %s", figure_count_of(counts[CKPT_DIFF_SAME], "tensor").text);
    else
        say("Tensors: %s changed, %s added, %s removed, %s the same",
            figure_count(counts[CKPT_DIFF_CHANGED]).text,
            figure_count(counts[CKPT_DIFF_ADDED]).text,
            figure_count(counts[CKPT_DIFF_REMOVED]).text,
            figure_count(counts[CKPT_DIFF_SAME]).text);
    return CKPT_OK;
}

static ckpt_status compare(struct call *call, ckpt_reader **readers, ckpt_reader **weights,
                           ckpt_error *err)
{
    struct comparison comparison = {
        .json = call->json,
        .tensors = {.layout = "<<<<>>>",
                    .headings = {"TENSOR", "CHANGE", "DTYPE", "SHAPE", "DIFFERING", "LARGEST",
                                 "NANS"}},
        .metadata = {.layout = "<<<", .headings = {"METADATA", "BEFORE", "AFTER"}},
    };
    for (int i = 0; i < 2; i++)
        TRY(ckpt_reader_open_item(call->operands[i], call->settings.export.item, &call->settings.io,
                                  &readers[i], err));
    /* The nested state is compared for the same part of each file as the tensors are. */
    ckpt_reader *compared[2];
    for (int i = 0; i < 2; i++) {
        TRY(ckpt_reader_open_weights(readers[i], ckpt_reader_contents(readers[1 - i]), NULL,
                                     &weights[i], err));
        compared[i] = weights[i] ? weights[i] : readers[i];
    }
    TRY(compare_nested(ckpt_reader_contents(compared[0]), ckpt_reader_contents(compared[1]),
                       &comparison.nested_differs, err));
    TRY((call->json ? report_comparison : print_comparison)(&comparison, compared, err));
    call->exit_failure = !is_identical(&comparison);
    return CKPT_OK;
}

static ckpt_status diff(struct call *call, ckpt_error *err)
{
    ckpt_reader *readers[2] = {NULL}, *weights[2] = {NULL};
    ckpt_status status = compare(call, readers, weights, err);
    for (int i = 0; i < 2; i++) {
        ckpt_reader_free(weights[i]);
        ckpt_reader_free(readers[i]);
    }
    return status;
}

const struct command diff_command = {
    .name = "diff",
    .operands = {"A", "B"},
    .summary = "compare two files, models or checkpoints",
    .description =
        "Lists the tensors that were added, removed or changed from A to B, with their\n"
        "largest difference; any tensor that holds NaNs; and the metadata that differs.\n"
        "It verifies both on the way. The exit status is 1 if a tensor, the metadata or a\n"
        "value of a nested state differs.\n",
    .examples = "  ckpt diff out/checkpoint-1200 out/checkpoint-1200/model.safetensors\n"
                "  ckpt diff model.safetensors model.safetensors --json\n",
    .options = {OPTION_ITEM, OPTION_THREADS, OPTION_IO},
    .activity = "comparing",
    .run = diff,
};
