/* A small network that learns to tell three noisy spirals apart. It has no checkpoint code. */
#pragma once

#include <stdint.h>

enum { INPUTS = 2, HIDDEN = 48, CLASSES = 3 };

/* In each layer, a row is one unit: a weight for each input, and then its bias. */
struct layers {
    float input[HIDDEN][INPUTS + 1];
    float hidden[HIDDEN][HIDDEN + 1];
    float output[CLASSES][HIDDEN + 1];
};

enum { PARAMETERS = sizeof(struct layers) / sizeof(float) };

/* All that training changes. */
struct mlp {
    struct layers weights;
    float mean[PARAMETERS], variance[PARAMETERS]; /* Adam's moments. */
    int64_t step;
    uint64_t rng; /* Draws the minibatches. */
};

/* Gives `net` its random weights, the same every time. */
void mlp_init(struct mlp *net);

/* Takes one step of Adam on a random minibatch. */
void mlp_train_step(struct mlp *net);

/* The mean cross-entropy on points that training never sees. */
double mlp_validation_loss(const struct mlp *net);
