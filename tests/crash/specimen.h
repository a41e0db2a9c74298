/* Tiny states whose every value follows from a version: a step and a generation, such as "3a". */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/path.h"

#define FOREIGN_NAME "notes.txt"
#define FOREIGN_TEXT "Not libckpt's to touch.\n"

enum { SPECIMEN_LENGTH = 64, SPECIMEN_TENSOR_BYTES = SPECIMEN_LENGTH * sizeof(float) };

/* Its dicts point into it, so it must not move. */
struct specimen {
    float values[3][SPECIMEN_LENGTH]; /* two tensors of the model, and one of the optimizer */
    ckpt_dict *model;
    ckpt_dict *optimizer;
    ckpt_state *state; /* also "config.json", and the metric "loss", which falls with the step */
};

struct words {
    char text[1200];
};

PRINTF_LIKE(1, 2) struct words words_of(const char *format, ...);

/* Close it after a failure too. */
MUST_CHECK ckpt_status specimen_open(struct specimen *specimen, const char *version,
                                     ckpt_error *err);
void specimen_close(struct specimen *specimen);

int64_t specimen_step(const char *version);
double specimen_loss(const char *version);
struct words specimen_config(const char *version);

/*
 * The model's first tensor is always marked as frozen. In the steps from 10 to 99 it really is, and
 * the state has a "vocab.txt" too. The generations of each differ only in one bit near the end.
 */
bool specimen_is_frozen(const char *version);
struct words specimen_vocabulary(const char *version);

/* The version that the first `tensors` tensors all hold, or "wrong values". */
struct words specimen_version(const struct specimen *specimen, int tensors);

/* These abort on failure. */
struct path path_in(const char *folder, const char *name);
void must(ckpt_status status, const ckpt_error *err);
