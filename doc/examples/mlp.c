/* The data, the forward and backward passes, and the optimizer of the example network. */
#include "mlp.h"

#include <math.h>

enum { TRAINING_POINTS = 300, VALIDATION_POINTS = 600, BATCH = 32 };

/* The layers as the optimizer sees them. */
union parameters {
    struct layers layers;
    float flat[PARAMETERS];
};

/* One point, and what each layer makes of it. */
struct pass {
    int label;
    float point[INPUTS], first[HIDDEN], second[HIDDEN], odds[CLASSES];
};

/* A number in [0, 1) from SplitMix64. */
static float uniform(uint64_t *rng)
{
    uint64_t z = *rng += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (float)(z >> 40) * 0x1p-24F;
}

/* The data set is a function of the index. Its spirals overlap, so a network can overfit it. */
static struct pass data_point(int index)
{
    uint64_t rng = (uint64_t)index;
    int label = index % CLASSES;
    float radius = 2 * sqrtf(uniform(&rng));
    float noise = uniform(&rng);
    noise -= uniform(&rng);
    float angle = 6.2832F * (float)label / CLASSES + 3 * radius + 1.3F * noise;
    return (struct pass){.label = label, .point = {radius * cosf(angle), radius * sinf(angle)}};
}

static float unit(const float *row, const float *in, int count)
{
    float sum = row[count];
    for (int i = 0; i < count; i++)
        sum += row[i] * in[i];
    return sum;
}

static float relu(float x)
{
    return x > 0 ? x : 0;
}

static void forward(const struct layers *weights, struct pass *pass)
{
    for (int i = 0; i < HIDDEN; i++)
        pass->first[i] = relu(unit(weights->input[i], pass->point, INPUTS));
    for (int i = 0; i < HIDDEN; i++)
        pass->second[i] = relu(unit(weights->hidden[i], pass->first, HIDDEN));

    float total = 0;
    for (int i = 0; i < CLASSES; i++) {
        pass->odds[i] = expf(unit(weights->output[i], pass->second, HIDDEN));
        total += pass->odds[i];
    }
    for (int i = 0; i < CLASSES; i++)
        pass->odds[i] /= total;
}

/* Adds one unit's share to the gradient of its row, and to the errors of its inputs. */
static void blame(float error, const float *row, const float *in, int count, float *gradient,
                  float *in_errors)
{
    for (int i = 0; i < count; i++) {
        gradient[i] += error * in[i];
        in_errors[i] += error * row[i];
    }
    gradient[count] += error;
}

static void backward(const struct layers *weights, const struct pass *pass, struct layers *gradient)
{
    float second[HIDDEN] = {0}, first[HIDDEN] = {0}, point[INPUTS] = {0};
    for (int i = 0; i < CLASSES; i++) {
        float error = (pass->odds[i] - (float)(i == pass->label)) / BATCH;
        blame(error, weights->output[i], pass->second, HIDDEN, gradient->output[i], second);
    }
    for (int i = 0; i < HIDDEN; i++)
        if (pass->second[i] > 0)
            blame(second[i], weights->hidden[i], pass->first, HIDDEN, gradient->hidden[i], first);
    for (int i = 0; i < HIDDEN; i++)
        if (pass->first[i] > 0)
            blame(first[i], weights->input[i], pass->point, INPUTS, gradient->input[i], point);
}

static void adam(struct mlp *net, const float *gradient)
{
    const float rate = 0.003F, beta1 = 0.9F, beta2 = 0.999F, epsilon = 1e-8F;
    net->step++;
    float bias1 = 1 - powf(beta1, (float)net->step);
    float bias2 = 1 - powf(beta2, (float)net->step);
    union parameters weights = {net->weights};
    for (int i = 0; i < PARAMETERS; i++) {
        net->mean[i] = beta1 * net->mean[i] + (1 - beta1) * gradient[i];
        net->variance[i] = beta2 * net->variance[i] + (1 - beta2) * gradient[i] * gradient[i];
        weights.flat[i] -=
            rate / bias1 * net->mean[i] / (sqrtf(net->variance[i] / bias2) + epsilon);
    }
    net->weights = weights.layers;
}

void mlp_init(struct mlp *net)
{
    *net = (struct mlp){.rng = 2024};
    union parameters weights;
    for (int i = 0; i < PARAMETERS; i++)
        weights.flat[i] = 0.6F * uniform(&net->rng) - 0.3F;
    net->weights = weights.layers;
}

void mlp_train_step(struct mlp *net)
{
    union parameters gradient = {.flat = {0}};
    for (int i = 0; i < BATCH; i++) {
        struct pass pass = data_point((int)(uniform(&net->rng) * TRAINING_POINTS));
        forward(&net->weights, &pass);
        backward(&net->weights, &pass, &gradient.layers);
    }
    adam(net, gradient.flat);
}

double mlp_validation_loss(const struct mlp *net)
{
    double loss = 0;
    for (int i = 0; i < VALIDATION_POINTS; i++) {
        struct pass pass = data_point(TRAINING_POINTS + i);
        forward(&net->weights, &pass);
        loss -= logf(pass.odds[pass.label]);
    }
    return loss / VALIDATION_POINTS;
}
