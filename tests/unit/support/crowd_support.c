/* What one of very many ranks holds: a tiny block of each of many tensors. */
#include "crowd_support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "support.h"

static void add_item(struct member *member, const char *item, size_t first, size_t count,
                     ckpt_tensor tensor)
{
    char name[64];
    ckpt_dict *dict = ckpt_dict_new();
    tensor.name = name;
    for (size_t i = 0; i < count; i++) {
        snprintf(name, sizeof name, "model.layers.%zu.mlp.proj_%zu.weight", i / 9, i % 9);
        tensor.data = member->rows[first + i];
        assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    }
    const uint32_t flags = tensor.whole_shape ? 0 : CKPT_ITEM_PER_RANK;
    assert_ok(ckpt_state_add(member->state, item, dict, flags, &err));
    ckpt_dict_free(dict);
}

struct member member_new(uint32_t rank, uint32_t ranks, size_t weights, bool empty)
{
    struct member member = {.count = 3 * weights, .state = ckpt_state_new()};
    member.rows = calloc(member.count + 1, sizeof *member.rows);
    for (size_t i = 0; !empty && i <= member.count; i++)
        for (size_t column = 0; column < MEMBER_COLUMNS; column++)
            member.rows[i][column] = (float)rank + 1;
    ckpt_tensor row = {
        .size = sizeof row, .dtype = CKPT_F32, .rank = 2, .shape = (uint64_t[]){1, MEMBER_COLUMNS}};
    add_item(&member, "rng", member.count, 1, row);
    row.whole_shape = (uint64_t[]){ranks, MEMBER_COLUMNS};
    row.start = (uint64_t[]){rank, 0};
    add_item(&member, "model", 0, weights, row);
    add_item(&member, "optimizer", weights, 2 * weights, row);
    return member;
}

bool member_is(const struct member *member, uint32_t rank)
{
    for (size_t i = 0; i < member->count; i++)
        for (size_t column = 0; column < MEMBER_COLUMNS; column++)
            if (member->rows[i][column] != (float)rank + 1)
                return false;
    return true;
}

void member_free(struct member *member)
{
    ckpt_state_free(member->state);
    free(member->rows);
}

void allow_many_descriptors(void)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}
