/* What the tests of group saves share: each rank's part of a trainer, and the three ways to save.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/checkpoint.h"
#include "group_support.h"

enum { MOST_RANKS = 6, ROWS = 6, COLUMNS = 4 };

/* Some rows of "w" and all of "bias" in "model", the per-rank "rng", and the plain "scheduler". */
struct part {
    float w[ROWS * COLUMNS];
    float bias;
    int64_t seed;
    int64_t epoch;
    uint64_t first_row, rows;
    int64_t step;
    uint32_t flags;
    ckpt_dict *model;
    ckpt_state *state;
    ckpt_staging *staging;
};

static struct part parts[MOST_RANKS];

static inline float weight_at(int64_t step, uint64_t index)
{
    return (float)(step * 100) + (float)index;
}

static inline void add_scalar_item(ckpt_state *state, const char *item, int64_t *value,
                                   uint32_t flags)
{
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "value", CKPT_I64, 0, NULL, value, &err));
    assert_ok(ckpt_state_add(state, item, dict, flags, &err));
    ckpt_dict_free(dict);
}

/* Rows of a tensor of ROWS by COLUMNS. `where` has its name, flags, and data or source. */
static inline void add_rows(ckpt_dict *dict, ckpt_tensor where, uint64_t first, uint64_t rows)
{
    where.size = sizeof where;
    where.dtype = CKPT_F32;
    where.rank = 2;
    where.shape = (uint64_t[]){rows, COLUMNS};
    where.whole_shape = (uint64_t[]){ROWS, COLUMNS};
    where.start = (uint64_t[]){first, 0};
    assert_ok(ckpt_dict_add_tensor(dict, &where, &err));
}

static inline void set_step(const struct ranks *ranks, int64_t step, uint32_t flags)
{
    for (uint32_t rank = 0; rank < ranks->count; rank++) {
        struct part *part = &parts[rank];
        part->step = step;
        part->flags = flags;
        part->seed = step * 10 + rank;
        part->epoch = rank ? -1 : step;
        part->bias = rank ? -1 : (float)step;
        for (uint64_t i = 0; i < part->rows * COLUMNS; i++)
            part->w[i] = weight_at(step, part->first_row * COLUMNS + i);
    }
}

/* `count` ranks at step 1, with the run "run". */
static inline struct ranks *start_group(uint32_t count, const ckpt_run_options *options)
{
    struct ranks *ranks = ranks_new(count);
    ranks_open(ranks, "run", options);
    for (uint32_t rank = 0; rank < count; rank++) {
        struct part *part = &parts[rank];
        *part = (struct part){.first_row = rank * ROWS / count,
                              .rows = (rank + 1) * ROWS / count - rank * ROWS / count,
                              .model = ckpt_dict_new(),
                              .state = ckpt_state_new()};
        add_rows(part->model, (ckpt_tensor){.name = "w", .data = part->w}, part->first_row,
                 part->rows);
        assert_ok(ckpt_dict_add(part->model, "bias", CKPT_F32, 0, NULL, &part->bias, &err));
        assert_ok(ckpt_state_add(part->state, "model", part->model, 0, &err));
        add_scalar_item(part->state, "rng", &part->seed, CKPT_ITEM_PER_RANK);
        add_scalar_item(part->state, "scheduler", &part->epoch, 0);
    }
    set_step(ranks, 1, 0);
    return ranks;
}

static inline void stop_group(struct ranks *ranks)
{
    uint32_t count = ranks->count;
    ranks_free(ranks);
    for (uint32_t rank = 0; rank < count; rank++) {
        ckpt_state_free(parts[rank].state);
        ckpt_dict_free(parts[rank].model);
    }
}

static inline ckpt_status save_at_once(struct rank *rank)
{
    struct part *part = &parts[rank->index];
    return ckpt_run_save(rank->run, part->step, part->state, part->flags, &rank->err);
}

static inline ckpt_status start_saving(struct rank *rank)
{
    struct part *part = &parts[rank->index];
    return ckpt_run_start_save(rank->run, part->step, part->state, part->flags, NULL, &rank->err);
}

static inline ckpt_status wait_for_save(struct rank *rank)
{
    return ckpt_run_wait(rank->run, &rank->err);
}

static inline ckpt_status save_in_background(struct rank *rank)
{
    ckpt_status status = start_saving(rank);
    return status == CKPT_OK ? wait_for_save(rank) : status;
}

/* Each rank also writes a file "log-R" of its own. */
static inline ckpt_status begin_staging(struct rank *rank)
{
    struct part *part = &parts[rank->index];
    ckpt_status status =
        ckpt_run_begin(rank->run, part->step, part->flags, &part->staging, &rank->err);
    if (status != CKPT_OK)
        return status;
    char path[4200];
    snprintf(path, sizeof path, "%s/log-%u", ckpt_staging_path(part->staging), rank->index);
    FILE *file = fopen(path, "w");
    if (!file || fputs("notes", file) < 0 || fclose(file) != 0)
        abort();
    return CKPT_OK;
}

static inline ckpt_status save_staged(struct rank *rank)
{
    struct part *part = &parts[rank->index];
    ckpt_status status = begin_staging(rank);
    if (status == CKPT_OK)
        status = ckpt_staging_commit(part->staging, part->state, &rank->err);
    ckpt_staging_free(part->staging);
    return status;
}

static inline ckpt_dict *load_item(const ckpt_checkpoint *checkpoint, const char *item)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_ok(ckpt_checkpoint_open_item(checkpoint, item, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    ckpt_reader_free(reader);
    return dict;
}

static inline void assert_scalar_item(const ckpt_checkpoint *checkpoint, const char *item,
                                      int64_t value)
{
    ckpt_dict *dict = load_item(checkpoint, item);
    assert_memory_equal(ckpt_dict_find(dict, "value")->data, &value, sizeof value);
    ckpt_dict_free(dict);
}

static inline ckpt_status verify_all(const ckpt_checkpoint *checkpoint)
{
    struct io io = io_start(&checkpoint->options);
    return checkpoint_verify(checkpoint, &io, &err);
}

/* Reads all that `count` ranks have saved at `step`, from one process. */
static inline void assert_whole(int64_t step, uint32_t count)
{
    char name[64];
    ckpt_checkpoint *checkpoint;
    snprintf(name, sizeof name, "run/checkpoint-%d", (int)step);
    assert_ok(ckpt_checkpoint_open(name, NULL, &checkpoint, &err));
    assert_int_equal(ckpt_checkpoint_describe(checkpoint)->ranks, count);
    assert_ok(verify_all(checkpoint));
    ckpt_dict *model = load_item(checkpoint, "model");
    const ckpt_tensor *w = ckpt_dict_find(model, "w");
    assert_int_equal(w->bytes, sizeof parts->w);
    for (uint64_t i = 0; i < (uint64_t)ROWS * COLUMNS; i++)
        assert_true(((const float *)w->data)[i] == weight_at(step, i));
    assert_true(*(const float *)ckpt_dict_find(model, "bias")->data == (float)step);
    ckpt_dict_free(model);
    assert_scalar_item(checkpoint, "scheduler", step);
    for (uint32_t rank = 0; rank < count; rank++) {
        snprintf(name, sizeof name, "rng.rank-%05u", rank);
        assert_scalar_item(checkpoint, count > 1 ? name : "rng", step * 10 + rank);
    }
    ckpt_checkpoint_free(checkpoint);
}

static inline bool has_work_folder(void)
{
    return exists("run/.ckpt") && strstr(listing("run/.ckpt"), "work-") != NULL;
}
