/*
 * Data-parallel training that can be killed, and run again on any number of ranks:
 *
 *     mpirun -n 4 mpi FOLDER LAST_STEP
 *
 * Every rank has all the weights, one slice of the optimizer's state, and its own random numbers.
 */
#include <inttypes.h>
#include <libckpt.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 1000, BATCH = 16, MAX_RANKS = 64 };

static ckpt_error err = {.size = sizeof err};
static int rank, ranks;
static int starts[MAX_RANKS], counts[MAX_RANKS]; /* the slice that each rank optimizes */

static float weights[WIDTH];
static float momentum[WIDTH]; /* only the first counts[rank] are used */
static uint64_t generator;

static void check(ckpt_status status)
{
    if (status != CKPT_OK) {
        fprintf(stderr, "%s\n", err.message);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* All that libckpt needs of MPI, which by default ends the job if a rank dies. */
static ckpt_status allgather(void *communicator, const void *mine, void *all, uint64_t length,
                             ckpt_error *error)
{
    (void)error;
    int result = MPI_Allgather(mine, (int)length, MPI_BYTE, all, (int)length, MPI_BYTE,
                               *(MPI_Comm *)communicator);
    return result == MPI_SUCCESS ? CKPT_OK : CKPT_IO;
}

static ckpt_state *describe_state(void)
{
    ckpt_dict *model = ckpt_dict_new(), *optimizer = ckpt_dict_new(), *rng = ckpt_dict_new();
    ckpt_tensor slice = {sizeof slice,
                         .name = "momentum",
                         .dtype = CKPT_F32,
                         .rank = 1,
                         .shape = (uint64_t[]){counts[rank]},
                         .data = momentum,
                         .whole_shape = (uint64_t[]){WIDTH},
                         .start = (uint64_t[]){starts[rank]}};
    check(ckpt_dict_add(model, "weights", CKPT_F32, 1, (uint64_t[]){WIDTH}, weights, &err));
    check(ckpt_dict_add_tensor(optimizer, &slice, &err));
    check(ckpt_dict_add(rng, "generator", CKPT_U64, 0, NULL, &generator, &err));

    ckpt_state *state = ckpt_state_new();
    check(ckpt_state_add(state, "model", model, 0, &err));
    check(ckpt_state_add(state, "optimizer", optimizer, 0, &err));
    check(ckpt_state_add(state, "rng", rng, CKPT_ITEM_PER_RANK, &err));
    ckpt_dict_free(model);
    ckpt_dict_free(optimizer);
    ckpt_dict_free(rng);
    return state;
}

/* Uniform between -1 and 1. */
static float draw(void)
{
    generator = generator * 6364136223846793005U + 1442695040888963407U;
    return (float)(generator >> 40) / (1 << 23) - 1;
}

/* How far weight `i` is from the linear function that is to be learned. */
static float miss(int i)
{
    return weights[i] - (float)(i % 7);
}

static void train_step(void)
{
    float gradient[WIDTH] = {0}, summed[WIDTH], input[WIDTH];
    for (int example = 0; example < BATCH; example++) {
        float residual = 0;
        for (int i = 0; i < WIDTH; i++) {
            input[i] = draw();
            residual += miss(i) * input[i];
        }
        for (int i = 0; i < WIDTH; i++)
            gradient[i] += residual * input[i] / (float)(BATCH * ranks);
    }
    MPI_Reduce_scatter(gradient, summed, counts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < counts[rank]; i++) {
        momentum[i] = 0.9F * momentum[i] + summed[i];
        weights[starts[rank] + i] -= 0.005F * momentum[i];
    }
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, weights, counts, starts, MPI_FLOAT, MPI_COMM_WORLD);
}

static void report(const char *what, int64_t step)
{
    double mine[2] = {0}, squares[2];
    for (int i = 0; i < counts[rank]; i++) {
        mine[0] += miss(starts[rank] + i) * miss(starts[rank] + i);
        mine[1] += momentum[i] * momentum[i];
    }
    MPI_Reduce(mine, squares, 2, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%s step %" PRId64 ": error %g, momentum %g\n", what, step, squares[0], squares[1]);
}

static void train(const char *folder, int64_t last)
{
    MPI_Comm world = MPI_COMM_WORLD;
    ckpt_group group = {sizeof group, .rank = rank, .ranks = ranks, .allgather = allgather,
                        .context = &world};
    ckpt_policy keep = {sizeof keep, .keep_last = 2};
    ckpt_options io = {sizeof io, .log = ckpt_log_stderr};
    ckpt_run_options options = {sizeof options, .policy = &keep, .io = &io, .save_every_steps = 20,
                                .group = &group};
    ckpt_state *state = describe_state();
    ckpt_run *run;
    check(ckpt_run_open(folder, &options, &run, &err));
    check(ckpt_run_resume(run, CKPT_LATEST, state, NULL, &err));
    int64_t done = ckpt_run_first_step(run, 1) - 1;
    if (!ckpt_state_was_loaded(state, "rng"))
        generator = (uint64_t)(done * MAX_RANKS + rank);
    report("starting from", done);

    for (int64_t step = done + 1; step <= last; step++) {
        train_step();
        if (ckpt_run_should_save(run, step) || step == last) {
            check(ckpt_run_save(run, step, state, 0, &err));
            report("saved", step);
        }
    }
    ckpt_run_free(run);
    ckpt_state_free(state);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3 || ranks > MAX_RANKS) {
        fprintf(stderr, "usage: mpirun -n 1..%d mpi FOLDER LAST_STEP\n", MAX_RANKS);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    for (int i = 0; i < ranks; i++) {
        starts[i] = WIDTH * i / ranks;
        counts[i] = WIDTH * (i + 1) / ranks - starts[i];
    }
    train(argv[1], strtoll(argv[2], NULL, 10));
    MPI_Finalize();
    return 0;
}
