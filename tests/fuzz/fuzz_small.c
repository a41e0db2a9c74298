/* The small parsers: a sweep's ledger, an export's marker, the history, a model's config, sizes. */
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "format/foreign/model_config.h"
#include "format/json/json.h"
#include "format/run/ledger.h"
#include "format/run/marker.h"
#include "fuzz.h"
#include "os/file.h"
#include "os/folder.h"

enum { LEDGER, MARKER, HISTORY, CONFIG, SIZE, KINDS };

#define LINE_OPENING "{\"checksum\":\""

static struct manifest checkpoint = {"0123456789abcdef0123456789abcdef", .step = 20};

/* A run without checkpoints, its open history, and a line to put after the input. */
static char folder[] = "scratch-XXXXXX";
static ckpt_run *run;
static int history;
static const char last_line[] =
    "\n" LINE_OPENING
    "00000000\",\"step\":7,\"id\":\"appended\",\"time\":1,\"metrics\":{\"last\":0.25}}\n";

static void seed_text(char kind, char *text)
{
    seed_of_kind(kind, text, strlen(text));
    mem_free(text);
}

static void seed_ledger(void)
{
    struct ledger ledger;
    char *text;
    CHECK_OK(ledger_start(&ledger, &err));
    for (int restarted = 0; restarted < 2; restarted++) {
        CHECK_OK(ledger_record_run(&ledger, "run", "{\"rate\":0.5}", restarted, &err));
        CHECK_OK(ledger_record_checkpoint(&ledger, "run", &checkpoint, &err));
        CHECK_OK(json_to_text(ledger.root, JSON_COMPACT, &text, &err));
        seed_text(LEDGER, text);
    }
    ledger_clear(&ledger);
}

static const ckpt_export_options exported = {sizeof exported, CKPT_BF16, .max_shard_size = 100,
                                             .exclude = (const char *[]){"*.md", NULL}};

static void seed_marker(void)
{
    struct file_record files[] = {{"model.safetensors", 9, 1, .tensors = true},
                                  {"a/b", 7, .crc = 3}};
    char *text;
    CHECK_OK(marker_to_text(&checkpoint, "model", &exported, &(struct file_records){files, 2, 2},
                            &text, &err));
    seed_text(MARKER, text);
}

static void remove_folder(void)
{
    CHECK_OK(os_remove_recursively(folder, &err));
}

static void seed_history(void)
{
    CHECK(mkdtemp(folder) && atexit(remove_folder) == 0);
    CHECK_OK(ckpt_run_open(folder, NULL, &run, &err));
    ckpt_state *state = ckpt_state_new();
    CHECK_OK(ckpt_state_attach_bytes(state, "file", "x", 1, 0, &err));
    struct path path;
    for (int step = 1; step <= 2; step++) {
        CHECK_OK(ckpt_state_set_metric(state, "loss", step == 1 ? 0.5 : INFINITY, &err));
        CHECK_OK(ckpt_run_save(run, step, state, 0, &err));
        CHECK_OK(path_format(&path, &err, "%s/checkpoint-%d", folder, step));
        CHECK_OK(os_remove_recursively(path.text, &err));
    }
    ckpt_state_free(state);
    char *text;
    size_t size;
    CHECK_OK(path_join(&path, folder, ".ckpt/history.jsonl", &err));
    CHECK_OK(os_read_whole(path.text, JSON_MAX_BYTES, &text, &size, &err));
    seed_of_kind(HISTORY, text, size);
    mem_free(text);
    history = open(path.text, O_WRONLY);
}

void fuzz_start(void)
{
    CHECK_OK(manifest_set_metric(&checkpoint, "loss", 0.125, &err));
    seed_ledger();
    seed_marker();
    seed_history();
    seed_text(CONFIG, mem_string("{\"dtype\": \"float32\", \"note\": \"\\\"dtype\\\"\", \"text\":"
                                 " {\"torch_dtype\": \"float16\", \"n\": [\"float64\", 1]}}"));
    seed_text(SIZE, mem_string("1.5 GiB"));
    seed_text(SIZE, mem_string("18446744073709551615"));
}

struct scores {
    bool has_own; /* that of `checkpoint` */
    bool ends_with_last;
};

static void take_score(void *context, const ckpt_score *score)
{
    struct scores *scores = context;
    scores->has_own |= score->value == 0.125;
    scores->ends_with_last = score->step == 7 && same_text(score->metric, "last") &&
                             score->value == 0.25 && score->time == 1;
}

/* Whatever it held, it takes a new score, and has that when it is read again. */
static void try_ledger(const char *bytes, size_t size)
{
    struct ledger ledger, again;
    if (accepted(ledger_parse(bytes, size, "fuzz", &ledger, &err))) {
        char *text;
        CHECK_OK(ledger_parameters(&ledger, "run", &text, &err));
        mem_free(text);
        bool restarted = ledger_contradicts(&ledger, "run", &checkpoint);
        CHECK_OK(ledger_record_run(&ledger, "run", "{\"rate\":0.5}", restarted, &err));
        CHECK_OK(ledger_record_checkpoint(&ledger, "run", &checkpoint, &err));
        CHECK_OK(json_to_text(ledger.root, JSON_COMPACT, &text, &err));
        CHECK_OK(ledger_parse(text, strlen(text), "again", &again, &err));
        struct scores scores = {0};
        ledger_scores(&again, "run", "loss", take_score, &scores);
        CHECK(scores.has_own && json_equal(ledger.root, again.root));
        ledger_clear(&again);
        mem_free(text);
    }
    ledger_clear(&ledger);
}

static void try_marker(const char *bytes, size_t size)
{
    struct marker marker = {0}, again = {0};
    if (accepted(marker_parse(bytes, size, "fuzz", &marker, &err))) {
        char *text;
        double score;
        bool current = marker_is_of(&marker, &checkpoint) &&
                       marker_has_options(&marker, "model", &exported) &&
                       marker_score(&marker, "loss", &score);
        CHECK_OK(marker_to_text(current ? &checkpoint : NULL, "model", &exported, &marker.files,
                                &text, &err));
        CHECK_OK(marker_parse(text, strlen(text), "again", &again, &err));
        CHECK(marker_is_of(&again, &checkpoint) == current);
        CHECK(marker.files.count == again.files.count);
        for (size_t i = 0; i < marker.files.count; i++) {
            const struct file_record *a = &marker.files.at[i], *b = &again.files.at[i];
            CHECK(same_text(a->name, b->name) && a->size == b->size);
            CHECK(a->crc == b->crc && a->tensors == b->tensors);
        }
        mem_free(text);
    }
    marker_clear(&marker);
    marker_clear(&again);
}

/* Unless it is of a later version, no line makes the history unreadable, or hides the next. */
static void try_history(const char *bytes, size_t size)
{
    size_t total = size + strlen(last_line);
    char *text = copy_of(bytes, size, sizeof last_line);
    memcpy(text + size, last_line, sizeof last_line);
    for (char *line = text, *end; (end = memchr(line, '\n', total - (size_t)(line - text)));
         line = end + 1)
        repair_checksum(line, (size_t)(end - line), LINE_OPENING);
    CHECK(pwrite(history, text, total, 0) == (ssize_t)total);
    CHECK(ftruncate(history, (off_t)total) == 0);
    free(text);
    struct scores scores = {0};
    ckpt_status status = ckpt_run_history(run, take_score, &scores, &err);
    if (status == CKPT_TOO_NEW)
        return;
    CHECK_OK(status);
    /* The fuzzer can learn the id, and a score that is repeated is rightly left out. */
    CHECK(scores.ends_with_last || memmem(bytes, size, "appended", strlen("appended")));
}

static void set_dtypes(json_t *value)
{
    static const char *const keys[] = {"dtype", "torch_dtype", NULL};
    static const char *const floats[] = {"float16", "bfloat16", "float32", "float64", NULL};
    for (size_t i = 0; i < json_array_size(value); i++)
        set_dtypes(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        json_t *member = json_object_iter_value(at);
        if (json_find_word(keys, json_object_iter_key(at)) && json_is_string(member) &&
            json_find_word(floats, json_string_value(member)))
            json_string_set(member, "bfloat16");
        set_dtypes(member);
    }
}

/* Editing the text equals editing the tree, unless a letter is escaped, which no writer does. */
static void try_config(const char *bytes, size_t size)
{
    struct text edited = {0};
    model_config_set_dtype(bytes, size, CKPT_BF16, &edited);
    json_t *expected = memmem(bytes, size, "\\u00", 4) ? NULL : json_loadb(bytes, size, 0, NULL);
    if (expected) {
        json_t *got = json_loadb(edited.bytes, edited.length, 0, NULL);
        set_dtypes(expected);
        CHECK(json_equal(expected, got));
        json_decref(got);
    }
    json_decref(expected);
    text_clear(&edited);
}

static void try_size(const char *bytes, size_t size)
{
    char *text = copy_of(bytes, size, 1);
    uint64_t parsed, unit;
    if (accepted(ckpt_size_parse(text, &parsed, &err))) {
        char *one = mem_format("1%s", text + strspn(text, "0123456789."));
        CHECK_OK(ckpt_size_parse(one, &unit, &err));
        long double exact = strtold(text, NULL) * unit;
        CHECK(fabsl(exact - parsed) <= 1 + exact * 1e-18L);
        mem_free(one);
    }
    ckpt_dtype dtype;
    if (accepted(ckpt_dtype_parse(text, &dtype, &err)))
        CHECK(ckpt_dtype_name(dtype));
    free(text);
}

void fuzz_one(const char *bytes, size_t size)
{
    static void (*const parsers[KINDS])(const char *, size_t) = {try_ledger, try_marker,
                                                                 try_history, try_config, try_size};
    parsers[(unsigned char)*bytes % KINDS](bytes + 1, size - 1);
}
