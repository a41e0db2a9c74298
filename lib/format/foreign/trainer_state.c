/* Reading trainer_state.json: JSON with bare NaN and Infinity, and numbers of any size. */
#include "format/foreign/trainer_state.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/json/json.h"
#include "format/json/scanner.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* Of the text of "trial_params", the one part that becomes a tree in memory. */
#define PARAMETERS_MAX_BYTES (256 << 10)

/* A number as it stands in the text. Converting is slow, so few are. */
struct number {
    const char *key;
    const char *text; /* NULL if the value is no number */
    size_t length;
};

struct trainer_parser {
    struct trainer_state *state;
    struct manifest *manifest;
    struct number *logged; /* those of the log entry in hand, whose step may come last */
    size_t logged_count, logged_capacity;
    int64_t logged_step;
};

static size_t count_digits(const char *text)
{
    size_t count = 0;
    while (text[count] >= '0' && text[count] <= '9')
        count++;
    return count;
}

/* The length of the number that starts `text`, or 0. */
static size_t measure_number(const char *text)
{
    const char *at = text + (*text == '-');
    if (!count_digits(at)) {
        if (text_starts_with(at, "Infinity"))
            return (size_t)(at - text) + strlen("Infinity");
        return text_starts_with(text, "NaN") ? strlen("NaN") : 0;
    }
    at += count_digits(at);
    if (*at == '.' && count_digits(at + 1))
        at += 1 + count_digits(at + 1);
    if (*at == 'e' || *at == 'E') {
        const char *exponent = at + 1 + (at[1] == '-' || at[1] == '+');
        at = count_digits(exponent) ? exponent + count_digits(exponent) : at;
    }
    return (size_t)(at - text);
}

static struct number next_number(struct scanner *in)
{
    scanner_peek(in);
    size_t length = measure_number(in->at);
    struct number number = {.text = length ? in->at : NULL, .length = length};
    in->at += length;
    return number;
}

static bool to_integer(struct number number, int64_t *integer)
{
    size_t sign = number.text && *number.text == '-';
    if (!number.text || sign + count_digits(number.text + sign) != number.length)
        return false;
    errno = 0;
    *integer = strtoll(number.text, NULL, 10);
    return errno == 0;
}

static ckpt_status skip(struct scanner *in, const char *key, void *context)
{
    (void)key;
    char next = scanner_peek(in);
    if (next == '{' || next == '[')
        return (next == '{' ? scanner_object : scanner_array)(in, skip, context);
    return next_number(in).text ? CKPT_OK : scanner_skip(in);
}

/* Consumes a value of any kind. */
static ckpt_status read_number(struct scanner *in, struct number *number)
{
    *number = next_number(in);
    return number->text ? CKPT_OK : skip(in, NULL, NULL);
}

static ckpt_status read_step(struct scanner *in, const char *key, int64_t *step)
{
    *step = -1;
    if (scanner_accept(in, "null") || (to_integer(next_number(in), step) && *step >= 0))
        return CKPT_OK;
    return error_set(in->err, CKPT_DAMAGED, "\"%s\" is not a step", key);
}

static ckpt_status read_logged(struct scanner *in, const char *key, void *context)
{
    struct trainer_parser *parser = context;
    struct number number;
    TRY(read_number(in, &number));
    if (strcmp(key, "step") == 0) {
        if (!to_integer(number, &parser->logged_step))
            parser->logged_step = -1;
    } else if (number.text) {
        number.key = key;
        TRY(MEM_RESERVE(parser->logged, parser->logged_capacity, parser->logged_count + 1,
                        in->err));
        parser->logged[parser->logged_count++] = number;
    }
    return CKPT_OK;
}

static ckpt_status keep_logged(struct manifest *manifest, struct number number, ckpt_error *err)
{
    double value;
    if (manifest_check_name(number.key, "a metric", NULL) != CKPT_OK)
        return CKPT_OK;
    if (manifest->metric_count == TRAINER_MAX_METRICS)
        return error_set(err, CKPT_LIMIT, "logs more metrics than the limit of %d",
                         TRAINER_MAX_METRICS);
    TRY(json_read_double(number.text, &value, err));
    return manifest_set_metric(manifest, number.key, value, err);
}

static ckpt_status read_log_entry(struct scanner *in, const char *key, void *context)
{
    struct trainer_parser *parser = context;
    if (scanner_peek(in) != '{')
        return skip(in, key, NULL);
    parser->logged_count = 0;
    parser->logged_step = -1;
    TRY(scanner_object(in, read_logged, parser));
    if (parser->logged_step != parser->manifest->step)
        return CKPT_OK;
    for (size_t i = 0; i < parser->logged_count; i++)
        TRY(keep_logged(parser->manifest, parser->logged[i], in->err));
    return CKPT_OK;
}

/* NULL for a scalar that is none of JSON's three words. */
static json_t *next_word(struct scanner *in)
{
    if (scanner_accept(in, "true"))
        return json_true();
    if (scanner_accept(in, "false"))
        return json_false();
    return scanner_accept(in, "null") ? json_null() : NULL;
}

/* `value` is NULL without memory. Text that holds U+0000 becomes a null. */
static ckpt_status read_scalar(struct scanner *in, json_t **value)
{
    const char *string;
    int64_t integer;
    double real;
    struct number number = next_number(in);
    if (to_integer(number, &integer)) {
        *value = json_integer(integer);
    } else if (number.text) {
        TRY(json_read_double(number.text, &real, in->err));
        *value = json_from_score(real);
    } else if (!(*value = next_word(in))) {
        TRY(scanner_string(in, &string));
        *value = text_holds_nul(string) ? json_null() : json_string(string);
    }
    return CKPT_OK;
}

struct container {
    json_t *json;
    const char *start; /* of the outermost one's text */
};

/* Adds a value to a container. */
static ckpt_status read_into(struct scanner *in, const char *key, void *context)
{
    const struct container *container = context;
    json_t *parent = container->json;
    if (in->at - container->start > PARAMETERS_MAX_BYTES)
        return error_set(in->err, CKPT_LIMIT, "\"trial_params\" is over the limit of %d bytes",
                         PARAMETERS_MAX_BYTES);
    if (key && text_holds_nul(key))
        return skip(in, key, NULL);
    char next = scanner_peek(in);
    json_t *value = NULL;
    if (next == '{' || next == '[')
        value = next == '{' ? json_object() : json_array();
    else
        TRY(read_scalar(in, &value));
    if ((key ? json_object_set_new(parent, key, value) : json_array_append_new(parent, value)) != 0)
        return error_no_memory(in->err);
    struct container inner = {value, container->start};
    if (next == '{' || next == '[')
        return (next == '{' ? scanner_object : scanner_array)(in, read_into, &inner);
    return CKPT_OK;
}

static ckpt_status read_parameters(struct scanner *in, char **parameters)
{
    mem_free(*parameters);
    *parameters = NULL;
    if (scanner_peek(in) != '{')
        return skip(in, NULL, NULL);
    json_t *object = json_object();
    struct container root = {object, in->at};
    ckpt_status status = object ? scanner_object(in, read_into, &root) : error_no_memory(in->err);
    if (status == CKPT_OK)
        status = json_to_text(object, JSON_COMPACT, parameters, in->err);
    json_decref(object);
    if (status == CKPT_OK)
        (*parameters)[strcspn(*parameters, "\n")] = '\0';
    return status;
}

static bool is_separator(char c)
{
    return c == '/' || c == '\\';
}

/* The rest of the path is as the trainer saw it, perhaps on another machine. */
static ckpt_status read_last_component(struct scanner *in, char **name)
{
    const char *path;
    mem_free(*name);
    *name = NULL;
    if (scanner_peek(in) != '"')
        return skip(in, NULL, NULL);
    TRY(scanner_string(in, &path));
    size_t end = strlen(path);
    while (end && is_separator(path[end - 1]))
        end--;
    size_t start = end;
    while (start && !is_separator(path[start - 1]))
        start--;
    *name = mem_format("%.*s", (int)(end - start), path + start);
    return *name ? CKPT_OK : error_no_memory(in->err);
}

static ckpt_status read_best_score(struct scanner *in, struct trainer_best *best)
{
    struct number number;
    TRY(read_number(in, &number));
    best->scored = number.text != NULL;
    return best->scored ? json_read_double(number.text, &best->score, in->err) : CKPT_OK;
}

static ckpt_status read_member(struct scanner *in, const char *key, void *context)
{
    struct trainer_parser *parser = context;
    struct trainer_state *state = parser->state;
    if (strcmp(key, "global_step") == 0)
        return read_step(in, key, &state->step);
    if (strcmp(key, "best_global_step") == 0)
        return read_step(in, key, &state->best.step);
    if (strcmp(key, "best_metric") == 0)
        return read_best_score(in, &state->best);
    if (strcmp(key, "best_model_checkpoint") == 0)
        return read_last_component(in, &state->best.folder);
    if (strcmp(key, "trial_params") == 0)
        return read_parameters(in, &state->parameters);
    if (strcmp(key, "log_history") != 0)
        return skip(in, key, NULL);
    manifest_forget_metrics(parser->manifest); /* of a key that comes twice, the last counts */
    return scanner_peek(in) == '[' ? scanner_array(in, read_log_entry, parser)
                                   : skip(in, key, NULL);
}

static double *find_metric(const struct manifest *manifest, const char *name)
{
    for (size_t i = 0; i < manifest->metric_count; i++)
        if (strcmp(manifest->metric_names[i], name) == 0)
            return &manifest->metric_values[i];
    return NULL;
}

/* Trainer leaves NaN out of the mean that it logs, so a run that has diverged looks perfect. */
static void unmask_divergence(const struct manifest *manifest)
{
    double *loss = find_metric(manifest, "loss"), *norm = find_metric(manifest, "grad_norm");
    if (loss && *loss == 0 && norm && isnan(*norm))
        *loss = NAN;
}

ckpt_status trainer_state_parse(const char *bytes, size_t length, const char *path,
                                struct trainer_state *state, struct manifest *manifest,
                                ckpt_error *err)
{
    *state = (struct trainer_state){.step = -1, .best.step = -1};
    struct trainer_parser parser = {.state = state, .manifest = manifest};
    struct scanner in;
    TRY(scanner_init(&in, bytes, length, err));
    in.document = "file";
    in.original = bytes;
    scanner_accept(&in, BYTE_ORDER_MARK);
    ckpt_status status = scanner_object(&in, read_member, &parser);
    if (status == CKPT_OK)
        status = scanner_end(&in);
    unmask_divergence(manifest);
    scanner_clear(&in);
    mem_free(parser.logged);
    return status == CKPT_OK ? status : error_prepend(err, status, "%s: ", path);
}
