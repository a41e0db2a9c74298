/* The states of the ranks in test_group_resume.c, whose values all derive from a step. */
#pragma once

#include <string.h>

#include "group_support.h"

enum { ROWS = 24, COLUMNS = 4096, WHOLE_BYTES = ROWS * COLUMNS * 4, MOST_RANKS = 6, UNSET = -1 };

/* One rank's state: "model" is on all, "optimizer" is split by rows, and "rng" is its own. */
struct member {
    int64_t weight, generator;
    int32_t moments[ROWS * COLUMNS];
    uint64_t first, rows;
    ckpt_dict *optimizer, *rng;
    ckpt_state *state;
    int64_t step, found;
    uint64_t bytes_read, done, total;
    unsigned opened_rank_files; /* a bit for each rank whose file of "optimizer" it has opened */
    bool opened_attached, cancels;
};

static struct ranks *ranks;
static struct member members[MOST_RANKS], *end;

static inline int32_t moment_at(int64_t step, uint64_t index)
{
    return step == UNSET ? 0 : (int32_t)(step * 100000 + (int64_t)index);
}

static inline int64_t generator_at(int64_t step, const struct member *member)
{
    return step == UNSET ? UNSET : step * 10 + (member - members);
}

static inline void set_values(int64_t step)
{
    for (struct member *member = members; member < end; member++) {
        member->weight = step;
        member->generator = generator_at(step, member);
        for (uint64_t i = 0; i < member->rows * COLUMNS; i++)
            member->moments[i] = moment_at(step, member->first * COLUMNS + i);
    }
}

static inline bool holds_rows(const struct member *member, const int32_t *moments, int64_t step)
{
    for (uint64_t i = 0; i < member->rows * COLUMNS; i++)
        if (moments[i] != moment_at(step, member->first * COLUMNS + i))
            return false;
    return true;
}

static inline void assert_all_at(int64_t step)
{
    for (struct member *member = members; member < end; member++) {
        assert_int_equal(member->weight, step);
        assert_int_equal(member->generator, generator_at(step, member));
        assert_true(holds_rows(member, member->moments, step));
    }
}

static inline ckpt_dict *add_item(struct member *member, const char *name, uint32_t flags)
{
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_state_add(member->state, name, dict, flags, &err));
    ckpt_dict_free(dict);
    return dict;
}

static inline void add_scalar(ckpt_dict *dict, const char *name, int64_t *value)
{
    assert_ok(ckpt_dict_add(dict, name, CKPT_I64, 0, NULL, value, &err));
}

static inline void describe(struct member *member, uint32_t optimizer_flags, uint32_t rng_flags)
{
    member->state = ckpt_state_new();
    add_scalar(add_item(member, "model", 0), "w", &member->weight);
    member->optimizer = add_item(member, "optimizer", optimizer_flags);
    member->rng = add_item(member, "rng", rng_flags);
    add_scalar(member->rng, "x", &member->generator);
    ckpt_tensor block = {.size = sizeof block,
                         .name = "m",
                         .dtype = CKPT_I32,
                         .rank = 2,
                         .shape = (uint64_t[]){member->rows, COLUMNS},
                         .data = member->moments,
                         .whole_shape = (uint64_t[]){ROWS, COLUMNS},
                         .start = (uint64_t[]){member->first, 0}};
    if (!(optimizer_flags & (CKPT_ITEM_ALLOCATE | CKPT_ITEM_GROW))) {
        assert_ok(ckpt_dict_add_tensor(member->optimizer, &block, &err));
        add_scalar(member->optimizer, "step", &member->weight);
    }
    assert_ok(ckpt_state_attach_bytes(member->state, "notes.txt", "notes", 5, 0, &err));
}

static inline void disband(void)
{
    if (!ranks)
        return;
    for (struct member *member = members; member < end; member++)
        ckpt_state_free(member->state);
    ranks_free(ranks);
    ranks = NULL;
}

/* With one thread each, all of a rank's reads are made by the thread that stands for it. */
static inline void form_with(uint32_t count, uint32_t optimizer_flags, uint32_t rng_flags)
{
    disband();
    ranks = ranks_new(count);
    ranks_open(ranks, "run", &(ckpt_run_options){.io = &(ckpt_options){.threads = 1}});
    memset(members, 0, sizeof members);
    end = members + count;
    for (uint32_t i = 0; i < count; i++) {
        members[i].first = ROWS * i / count;
        members[i].rows = ROWS * (i + 1) / count - members[i].first;
        describe(&members[i], optimizer_flags, rng_flags);
    }
    set_values(UNSET);
}

static inline void form(uint32_t count)
{
    form_with(count, 0, CKPT_ITEM_PER_RANK);
}
