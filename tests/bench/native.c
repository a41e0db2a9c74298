/* Runs one job of the benchmark, and prints its seconds and the extra bytes of memory it took.
 *
 * Usage: native JOB WORKLOAD PATH, where WORKLOAD is a safetensors file of the tensors to move;
 * native average DEST SRC...; or native sweep ROOT.
 * Each job has a process to itself, so that the peak memory is that job's. */
#include <err.h>
#include <fcntl.h>
#include <libckpt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "measure.h"

enum { PAGE = 4096, BARE_CHUNK = 4 << 20, BARE_THREADS = 4 };

/* Tensors start this far into the memory: frameworks align theirs to 64 bytes, and not to pages. */
enum { TENSOR_OFFSET = 64 };

/* Bare I/O moves `memory` whole, and libckpt moves the tensors that lie in it. */
struct workload {
    char *memory;
    size_t length;
    ckpt_dict *tensors;
};

/* Reads the tensors without the library, which would leave its mark on the peak memory. */
static void read_tail(const char *path, char *bytes, size_t length)
{
    FILE *file = fopen(path, "rb");
    check_system(file && fseeko(file, -(off_t)length, SEEK_END) == 0, path);
    check_system(fread(bytes, 1, length, file) == length, path);
    fclose(file);
}

static void workload_read(struct workload *work, const char *path)
{
    ckpt_reader *reader;
    check(ckpt_reader_open(path, NULL, &reader, &error));
    const ckpt_dict *contents = ckpt_reader_contents(reader);
    size_t total = 0;
    for (uint64_t i = 0; i < ckpt_dict_count(contents); i++)
        total += ckpt_dict_at(contents, i)->bytes;

    work->length = (TENSOR_OFFSET + total + PAGE - 1) / PAGE * PAGE;
    work->memory = aligned_alloc(PAGE, work->length);
    check_system(work->memory, "aligned_alloc");
    char *next = work->memory + TENSOR_OFFSET;
    read_tail(path, next, total);

    work->tensors = ckpt_dict_new();
    for (uint64_t i = 0; i < ckpt_dict_count(contents); i++) {
        const ckpt_tensor *t = ckpt_dict_at(contents, i);
        check(ckpt_dict_add(work->tensors, t->name, t->dtype, t->rank, t->shape, next, &error));
        next += t->bytes;
    }
    ckpt_reader_free(reader);
}

static void save(const struct workload *work, const char *path)
{
    check(ckpt_dict_save(work->tensors, path, NULL, &error));
}

static void load(const struct workload *work, const char *path)
{
    ckpt_reader *reader;
    check(ckpt_reader_open(path, NULL, &reader, &error));
    check(ckpt_reader_read(reader, work->tensors, &error));
    ckpt_reader_free(reader);
}

/* Makes `path` a run with one checkpoint, for export_latest(). */
static void commit(const struct workload *work, const char *path)
{
    ckpt_run *run;
    ckpt_state *state = ckpt_state_new();
    check(ckpt_state_add(state, "model", work->tensors, 0, &error));
    check(ckpt_run_open(path, NULL, &run, &error));
    check(ckpt_run_save(run, 1, state, 0, &error));
    ckpt_run_free(run);
    ckpt_state_free(state);
}

/* It casts, so that every byte passes through memory even where a file could be reflinked. */
static void export_latest(const struct workload *work, const char *path)
{
    (void)work;
    ckpt_run *run;
    ckpt_export_options options = {sizeof options, .dtype = CKPT_BF16};
    check_system(chdir(path) == 0, path);
    check(ckpt_run_open(".", NULL, &run, &error));
    check(ckpt_run_export(run, CKPT_LATEST, "../export", &options, &error));
    ckpt_run_free(run);
}

static void average(const char *destination, char **paths, size_t count)
{
    ckpt_reader **readers = (ckpt_reader **)calloc(count, sizeof(ckpt_reader *));
    check_system(readers, "calloc");
    for (size_t i = 0; i < count; i++)
        check(ckpt_reader_open(paths[i], NULL, &readers[i], &error));
    check(
        ckpt_average((const ckpt_reader *const *)readers, NULL, count, destination, NULL, &error));
    for (size_t i = 0; i < count; i++)
        ckpt_reader_free(readers[i]);
    free((void *)readers);
}

static void sweep(const char *root)
{
    ckpt_sweep_options options = {sizeof options, CKPT_SWEEP_DRY_RUN | CKPT_SWEEP_FINAL,
                                  .metric = "eval_loss", .mode = CKPT_MIN};
    ckpt_leaderboard *board;
    check(ckpt_sweep(root, &options, &board, &error));
    if (!board->count || board->trials[board->count - 1]->standing != CKPT_TRIAL_RANKED)
        errx(1, "%s: not every run was ranked", root);
    ckpt_leaderboard_free(board);
}

/*
 * Bare direct I/O: no format, no checksums and no copies, with several requests in flight. For the
 * device's limit, each thread instead moves one buffer of huge pages over and over.
 */
struct bare_io {
    const struct workload *work;
    int fd;
    bool writing;
    bool reusing;
    atomic_size_t next;
};

static void *move_chunks(void *argument)
{
    struct bare_io *io = argument;
    size_t at, end = io->work->length;
    char *buffer = aligned_alloc(BARE_CHUNK, BARE_CHUNK);
    check_system(buffer, "aligned_alloc");
    madvise(buffer, BARE_CHUNK, MADV_HUGEPAGE);
    memcpy(buffer, io->work->memory, end < BARE_CHUNK ? end : BARE_CHUNK);
    while ((at = atomic_fetch_add(&io->next, BARE_CHUNK)) < end) {
        char *bytes = io->reusing ? buffer : io->work->memory + at;
        size_t length = end - at < BARE_CHUNK ? end - at : BARE_CHUNK;
        ssize_t moved = io->writing ? pwrite(io->fd, bytes, length, (off_t)at)
                                    : pread(io->fd, bytes, length, (off_t)at);
        check_system(moved == (ssize_t)length, "direct I/O");
    }
    free(buffer);
    return NULL;
}

static void move_all(struct bare_io *io)
{
    pthread_t threads[BARE_THREADS];
    for (int i = 0; i < BARE_THREADS; i++)
        check_system(pthread_create(&threads[i], NULL, move_chunks, io) == 0, "pthread_create");
    for (int i = 0; i < BARE_THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void move_file(struct bare_io *io, const char *path)
{
    io->fd = open(path, O_DIRECT | (io->writing ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY), 0666);
    check_system(io->fd >= 0, path);
    check_system(!io->writing || fallocate(io->fd, 0, 0, (off_t)io->work->length) == 0, path);
    move_all(io);
    check_system((!io->writing || fsync(io->fd) == 0) && close(io->fd) == 0, path);
}

static void bare_save(const struct workload *work, const char *path)
{
    move_file(&(struct bare_io){.work = work, .writing = true}, path);
}

static void bare_load(const struct workload *work, const char *path)
{
    move_file(&(struct bare_io){.work = work}, path);
}

static void limit_save(const struct workload *work, const char *path)
{
    move_file(&(struct bare_io){.work = work, .writing = true, .reusing = true}, path);
}

static void limit_load(const struct workload *work, const char *path)
{
    move_file(&(struct bare_io){.work = work, .reusing = true}, path);
}

static const struct job {
    const char *name;
    void (*run)(const struct workload *work, const char *path);
} jobs[] = {
    {"save", save},
    {"load", load},
    {"commit", commit},
    {"export", export_latest},
    {"bare-save", bare_save},
    {"bare-load", bare_load},
    {"limit-save", limit_save},
    {"limit-load", limit_load},
};

int main(int argc, char **argv)
{
    const struct job *job = NULL;
    for (size_t i = 0; argc == 4 && i < sizeof jobs / sizeof *jobs; i++)
        if (strcmp(argv[1], jobs[i].name) == 0)
            job = &jobs[i];
    bool sweeping = argc == 3 && strcmp(argv[1], "sweep") == 0;
    if (!job && !sweeping && (argc < 4 || strcmp(argv[1], "average") != 0))
        errx(2, "usage: native JOB WORKLOAD PATH | average DEST SRC... | sweep ROOT");

    struct workload work = {0};
    if (job)
        workload_read(&work, argv[2]);
    double start = now();
    if (job)
        job->run(&work, argv[3]);
    else if (sweeping)
        sweep(argv[2]);
    else
        average(argv[2], argv + 3, (size_t)argc - 3);
    print_cost(start, work.length);
    ckpt_dict_free(work.tensors);
    free(work.memory);
    return 0;
}
