/* Runs one job at a size that the caller chooses, and prints its seconds and extra bytes of memory.
 *
 * Usage: scaling save|load TENSORS BYTES FILE, for that many F32 tensors of that many bytes each;
 * scaling fill COUNT RUN; or scaling first-save|next-save STEP RUN. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "measure.h"

enum { PATTERN_VALUES = 1 << 18, NAME_SIZE = 64 };

/* Every tensor repeats these values, so that a file of any size needs no more memory. */
static float pattern[PATTERN_VALUES];

/* A sum of uniform values is bell-shaped, and so compresses as weights do. */
static void make_pattern(void)
{
    unsigned short seed[3] = {0};
    for (size_t i = 0; i < PATTERN_VALUES; i++)
        pattern[i] = (float)(0.02 * (erand48(seed) + erand48(seed) + erand48(seed) - 1.5));
}

/* The pattern's bytes at `offset` of a tensor. It shortens `length` to what lies together. */
static const char *pattern_at(uint64_t offset, uint64_t *length)
{
    uint64_t start = offset % sizeof pattern;
    if (*length > sizeof pattern - start)
        *length = sizeof pattern - start;
    return (const char *)pattern + start;
}

static ckpt_status give(void *context, uint64_t offset, void *buffer, uint64_t length,
                        ckpt_error *failure)
{
    (void)context, (void)failure;
    for (uint64_t done = 0, part; (part = length - done); done += part) {
        const char *bytes = pattern_at(offset + done, &part);
        memcpy((char *)buffer + done, bytes, part);
    }
    return CKPT_OK;
}

static ckpt_status compare(void *context, uint64_t offset, void *buffer, uint64_t length,
                           ckpt_error *failure)
{
    (void)context, (void)failure;
    for (uint64_t done = 0, part; (part = length - done); done += part) {
        const char *bytes = pattern_at(offset + done, &part);
        if (memcmp((char *)buffer + done, bytes, part) != 0)
            errx(1, "a load gave other bytes than were saved");
    }
    return CKPT_OK;
}

static ckpt_dict *patterned_tensors(int64_t count, int64_t bytes)
{
    char name[NAME_SIZE];
    uint64_t values = (uint64_t)bytes / sizeof(float);
    ckpt_tensor tensor = {sizeof tensor, CKPT_TENSOR_CONCURRENT, name,           CKPT_F32,
                          .rank = 1,     .shape = &values,       .source = give, .sink = compare};
    ckpt_dict *tensors = ckpt_dict_new();
    for (int64_t i = 0; i < count; i++) {
        snprintf(name, sizeof name, "model.layers.%" PRId64 ".weight", i);
        check(ckpt_dict_add_tensor(tensors, &tensor, &error));
    }
    return tensors;
}

static void move_tensors(bool saving, int64_t count, int64_t bytes, const char *path)
{
    ckpt_dict *tensors = patterned_tensors(count, bytes);
    double start = now();
    if (saving) {
        check(ckpt_dict_save(tensors, path, NULL, &error));
    } else {
        ckpt_reader *reader;
        check(ckpt_reader_open(path, NULL, &reader, &error));
        check(ckpt_reader_read(reader, tensors, &error));
        ckpt_reader_free(reader);
    }
    print_cost(start, sizeof pattern);
    ckpt_dict_free(tensors);
}

static void save_tiny_state(ckpt_run *run, int64_t step)
{
    ckpt_dict *tensors = patterned_tensors(1, 256);
    ckpt_state *state = ckpt_state_new();
    check(ckpt_state_add(state, "model", tensors, 0, &error));
    check(ckpt_run_save(run, step, state, 0, &error));
    ckpt_state_free(state);
    ckpt_dict_free(tensors);
}

/* Each is saved into an empty run and moved up, which spares listing all those before it. */
static void fill(int64_t count, const char *path)
{
    ckpt_run *run;
    ckpt_options io = {sizeof io, .flags = CKPT_NO_SYNC};
    ckpt_run_options options = {sizeof options, .io = &io};
    double start = now();
    check_system(mkdir(path, 0777) == 0 && chdir(path) == 0, path);
    check(ckpt_run_open("empty", &options, &run, &error));
    for (int64_t step = 1; step <= count; step++) {
        char saved[NAME_SIZE];
        snprintf(saved, sizeof saved, "empty/checkpoint-%" PRId64, step);
        save_tiny_state(run, step);
        check_system(rename(saved, saved + strlen("empty/")) == 0, saved);
    }
    print_cost(start, sizeof pattern);
    ckpt_run_free(run);
}

/* The rule keeps them all, but makes each save judge every checkpoint. */
static void save_into_run(bool first, int64_t step, const char *path)
{
    ckpt_run *run;
    ckpt_policy policy = {sizeof policy, .keep_every = 1};
    ckpt_run_options options = {sizeof options, .policy = &policy};
    check(ckpt_run_open(path, &options, &run, &error));
    if (!first)
        save_tiny_state(run, step - 1);
    double start = now();
    save_tiny_state(run, step);
    print_cost(start, sizeof pattern);
    ckpt_run_free(run);
}

int main(int argc, char **argv)
{
    const char *job = argc > 1 ? argv[1] : "";
    bool saving = strcmp(job, "save") == 0, first = strcmp(job, "first-save") == 0;
    make_pattern();
    if (argc == 5 && (saving || strcmp(job, "load") == 0))
        move_tensors(saving, number(argv[2]), number(argv[3]), argv[4]);
    else if (argc == 4 && strcmp(job, "fill") == 0)
        fill(number(argv[2]), argv[3]);
    else if (argc == 4 && (first || strcmp(job, "next-save") == 0))
        save_into_run(first, number(argv[2]), argv[3]);
    else
        errx(2, "usage: scaling save|load TENSORS BYTES FILE | fill COUNT RUN"
                " | first-save|next-save STEP RUN");
    return 0;
}
