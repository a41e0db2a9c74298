/* What the tests of incremental saves share: a model with a frozen base and a head that is tuned.
 */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/calls.h"
#include "run_support.h"

#define BASE_FILE "model-00001-of-00002.safetensors"
#define HEAD_FILE "model-00002-of-00002.safetensors"

enum { BASE_BYTES = 100000, HEAD_BYTES = 64 };

/* The item "model", with "head" and the frozen "base". The base is random, from the seed 1. */
struct tuning {
    unsigned char *base;
    uint64_t base_bytes;
    unsigned char head[HEAD_BYTES];
    ckpt_dict *model;
    ckpt_state *state;
};

static inline void add_bytes(ckpt_dict *dict, const char *name, void *data, uint64_t bytes,
                             uint32_t flags)
{
    ckpt_tensor tensor = {sizeof tensor, flags, name, CKPT_U8, 1, &bytes, .data = data};
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
}

/* The caller adds "base". */
static inline void tuning_start_bare(struct tuning *tuning, uint64_t base_bytes)
{
    *tuning = (struct tuning){.base = malloc(base_bytes),
                              .base_bytes = base_bytes,
                              .model = ckpt_dict_new(),
                              .state = ckpt_state_new()};
    fill_random(tuning->base, base_bytes, 1);
    add_bytes(tuning->model, "head", tuning->head, HEAD_BYTES, 0);
    assert_ok(ckpt_state_add(tuning->state, "model", tuning->model, 0, &err));
}

static inline void tuning_start(struct tuning *tuning, uint64_t base_bytes)
{
    tuning_start_bare(tuning, base_bytes);
    add_bytes(tuning->model, "base", tuning->base, base_bytes, CKPT_TENSOR_FROZEN);
}

static inline void tuning_stop(struct tuning *tuning)
{
    ckpt_state_free(tuning->state);
    ckpt_dict_free(tuning->model);
    free(tuning->base);
}

static inline void tune_with(ckpt_run *run, struct tuning *tuning, int64_t step, uint32_t flags)
{
    tuning->head[0]++;
    assert_ok(ckpt_run_save(run, step, tuning->state, flags, &err));
}

/* Changes the head and saves, at each step from `first` to `last`. */
static inline void tune(ckpt_run *run, struct tuning *tuning, int64_t first, int64_t last)
{
    for (int64_t step = first; step <= last; step++)
        tune_with(run, tuning, step, 0);
}

/* Opens a run with the log of open_run. */
static inline ckpt_run *open_incremental_with(const char *path, const ckpt_policy *policy,
                                              ckpt_options io)
{
    ckpt_run *plain = open_run_with(path, policy, io), *run = NULL;
    ckpt_run_options options = *ckpt_run_describe(plain);
    options.flags |= CKPT_RUN_INCREMENTAL;
    assert_ok(ckpt_run_open(path, &options, &run, &err));
    ckpt_run_free(plain);
    return run;
}

static inline ckpt_run *open_incremental(const char *path, const ckpt_policy *policy)
{
    return open_incremental_with(path, policy, (ckpt_options){0});
}

/* The path of a file in the run "out". Valid for the next three calls. */
static inline const char *file_at(int step, const char *name)
{
    static char paths[4][128];
    static int next;
    char *path = paths[next++ % 4];
    snprintf(path, sizeof *paths, "out/checkpoint-%d/%s", step, name);
    return path;
}

static inline struct stat stat_of(const char *path)
{
    struct stat info;
    assert_int_equal(lstat(path, &info), 0);
    return info;
}

static inline bool is_linked(int step, int other, const char *name)
{
    return stat_of(file_at(step, name)).st_ino == stat_of(file_at(other, name)).st_ino;
}

static inline int refuse_reflink(int to, int from)
{
    (void)to;
    (void)from;
    errno = EOPNOTSUPP;
    return -1;
}

/* To its callers a reflink is a copy. */
static inline int imitate_reflink(int to, int from)
{
    char block[4096];
    ssize_t got;
    for (off_t at = 0; (got = pread(from, block, sizeof block, at)) > 0; at += got)
        if (pwrite(to, block, (size_t)got, at) != got)
            return -1;
    return (int)got;
}

static inline int skip_sync(int fd)
{
    (void)fd;
    return 0;
}

/* Like TEST, but files are shared by hard links on any filesystem, and no sync takes time. */
#define LINK_TEST(name) cmocka_unit_test_setup_teardown(name, enter_without_reflinks, leave_scratch)

static inline int enter_without_reflinks(void **state)
{
    int failure = enter_scratch(state);
    os_calls.reflink = refuse_reflink;
    os_calls.fsync = skip_sync;
    return failure;
}
