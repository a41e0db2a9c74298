/* Trains steps 1 to 3 of the run that test_handover.py passes from language to language. */
#include <libckpt.h>
#include <stdio.h>
#include <stdlib.h>

static ckpt_error err = {.size = sizeof err};
static float weights[6] = {0, 1, 2, 3, 4, 5};
static double moment[2] = {1, -1};

static void check(ckpt_status status)
{
    if (status != CKPT_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

/* In Python's notation:
 * {"moments": {0: moment}, "betas": (0.9, None), "seed": 2**63 - 1, "trained_by": ["C"]} */
static ckpt_dict *nested_optimizer(void)
{
    const ckpt_tensor tensor = {sizeof tensor, .dtype = CKPT_F64, .rank = 1,
                                .shape = (uint64_t[]){2}, .data = moment};
    ckpt_node nodes[] = {
        {.kind = CKPT_NODE_DICT, .count = 4},
        {.kind = CKPT_NODE_DICT, .key = "moments", .key_kind = CKPT_NODE_TEXT, .count = 1},
        {.kind = CKPT_NODE_TENSOR, .key = "0", .key_kind = CKPT_NODE_INTEGER, .tensor = &tensor},
        {.kind = CKPT_NODE_TUPLE, .key = "betas", .key_kind = CKPT_NODE_TEXT, .count = 2},
        {.kind = CKPT_NODE_FLOAT, .number = 0.9},
        {.kind = CKPT_NODE_NONE},
        {.kind = CKPT_NODE_INTEGER,
         .key = "seed",
         .key_kind = CKPT_NODE_TEXT,
         .text = "9223372036854775807"},
        {.kind = CKPT_NODE_LIST, .key = "trained_by", .key_kind = CKPT_NODE_TEXT, .count = 1},
        {.kind = CKPT_NODE_TEXT, .text = "C"},
    };
    ckpt_tree *tree = ckpt_tree_new();
    for (size_t i = 0; i < sizeof nodes / sizeof *nodes; i++) {
        nodes[i].size = sizeof *nodes;
        check(ckpt_tree_add(tree, &nodes[i], &err));
    }
    ckpt_dict *dict;
    check(ckpt_tree_flatten(tree, &dict, &err));
    ckpt_tree_free(tree);
    return dict;
}

int main(void)
{
    ckpt_dict *model = ckpt_dict_new(), *optimizer = nested_optimizer();
    ckpt_state *state = ckpt_state_new();
    check(ckpt_dict_add(model, "weights", CKPT_F32, 2, (uint64_t[]){2, 3}, weights, &err));
    check(ckpt_state_add(state, "model", model, CKPT_ITEM_WEIGHTS, &err));
    check(ckpt_state_add(state, "optimizer", optimizer, CKPT_ITEM_TRAINING, &err));

    ckpt_run *run;
    ckpt_policy keep = {sizeof keep, .keep_last = 2, .keep_best = 1, .metric = "loss",
                        .mode = CKPT_MIN};
    ckpt_run_options options = {sizeof options, .policy = &keep};
    check(ckpt_run_open("run", &options, &run, &err));
    for (int step = 1; step <= 3; step++) {
        for (int i = 0; i < 6; i++)
            weights[i] += 0.25F;
        for (int i = 0; i < 2; i++)
            moment[i] /= 3;
        check(ckpt_state_set_metric(state, "loss", abs(step - 5), &err));
        check(ckpt_run_save(run, step, state, 0, &err));
    }

    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(optimizer);
    ckpt_dict_free(model);
    return 0;
}
