/* Simulates a job of many ranks, and prints what its checkpoint costs, as JSON.
 *
 * Usage: crowd save|resume|resize RANKS WEIGHTS RUN. All ranks save, as threads. Only the last
 * resumes: in a group of that size, or for `resize` without a group, as at any other size. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "crowd_support.h"
#include "group_support.h"
#include "measure.h"

struct usage {
    double seconds, cpu;
    size_t bytes_read, resident;
};

/* Rank 0 commits from this exchange to its last. Any between tell the others that it is busy. */
enum { EXCHANGES_BEFORE_COMMIT = 7 };

static struct {
    ckpt_allgather_fn allgather;
    int exchanges;
    uint64_t bytes_sent;
    struct usage start, cost;
} first;

static void insist(bool truth, const char *complaint)
{
    if (truth)
        return;
    fprintf(stderr, "crowd: %s\n", complaint);
    exit(1);
}

static struct usage start_usage(void)
{
    forget_peak_memory();
    return (struct usage){now(), (double)clock() / CLOCKS_PER_SEC, bytes_read(), peak_memory()};
}

static struct usage usage_since(struct usage start)
{
    return (struct usage){now() - start.seconds, (double)clock() / CLOCKS_PER_SEC - start.cpu,
                          bytes_read() - start.bytes_read, peak_memory() - start.resident};
}

static void print_usage(struct usage cost)
{
    printf("\"seconds\": %.6f, \"cpu\": %.6f, \"bytes_read\": %zu, \"extra_bytes\": %zu}\n",
           cost.seconds, cost.cpu, cost.bytes_read, cost.resident);
}

static ckpt_status watch_allgather(void *context, const void *mine, void *all, uint64_t length,
                                   ckpt_error *failure)
{
    first.cost = usage_since(first.start);
    first.bytes_sent += length;
    ckpt_status status = first.allgather(context, mine, all, length, failure);
    if (++first.exchanges == EXCHANGES_BEFORE_COMMIT)
        first.start = start_usage();
    return status;
}

static ckpt_status save(struct rank *rank)
{
    const struct member *member = rank->context;
    return ckpt_run_save(rank->run, 1, member->state, 0, &rank->err);
}

static void save_by_all(uint32_t count, size_t weights, const char *path)
{
    allow_many_descriptors();
    struct ranks *ranks = ranks_new(count);
    struct member *members = calloc(count, sizeof *members);
    insist(members, "out of memory");
    for (uint32_t i = 0; i < count; i++) {
        members[i] = member_new(i, count, weights, false);
        ranks->at[i].context = &members[i];
    }
    first.allgather = ranks->at[0].group.allgather;
    ranks->at[0].group.allgather = watch_allgather;
    ranks_open(ranks, path, NULL);
    insist(ranks_run(ranks, save) == CKPT_OK, err.message);
    insist(first.exchanges > EXCHANGES_BEFORE_COMMIT, "a save takes fewer exchanges than it did");
    printf("{\"exchanges\": %d, \"bytes_sent\": %" PRIu64 ", ", ranks->at[0].allgathers,
           first.bytes_sent);
    print_usage(first.cost);
    ranks_free(ranks);
    for (uint32_t i = 0; i < count; i++)
        member_free(&members[i]);
    free(members);
}

/* From rank 0, a child process, to the last rank. */
static int line[2];

/* Every rank says what rank 0 does, but for its number, with which a rank's bytes begin. */
static ckpt_status echo_first(void *context, const void *mine, void *all, uint64_t length,
                              ckpt_error *failure)
{
    (void)failure;
    const ckpt_group *group = context;
    memcpy(all, mine, length);
    ssize_t moved = group->rank ? read(line[0], all, length) : write(line[1], all, length);
    insist(moved == (ssize_t)length, "rank 0 and the last rank are out of step");
    for (uint32_t rank = 1; rank < group->ranks; rank++)
        memcpy(memcpy((char *)all + rank * length, all, length), &rank, sizeof rank);
    return CKPT_OK;
}

static struct usage resume_one(uint32_t rank, uint32_t count, bool grouped, size_t weights,
                               const char *path)
{
    ckpt_run *run;
    struct member member = member_new(rank, count, weights, true);
    ckpt_group group = {.size = sizeof group,
                        .rank = rank,
                        .ranks = count,
                        .allgather = echo_first,
                        .context = &group};
    ckpt_run_options options = {.size = sizeof options, .group = grouped ? &group : NULL};
    check(ckpt_run_open(path, &options, &run, &error));
    struct usage start = start_usage();
    check(ckpt_run_resume(run, CKPT_LATEST, member.state, NULL, &error));
    struct usage cost = usage_since(start);
    insist(member_is(&member, rank), "a resume gave other values than were saved");
    ckpt_run_free(run);
    member_free(&member);
    return cost;
}

static void resume_last(uint32_t count, bool grouped, size_t weights, const char *path)
{
    if (grouped) {
        insist(pipe(line) == 0, "cannot make a pipe");
        if (fork() == 0) {
            (void)resume_one(0, count, true, weights, path);
            _exit(0);
        }
        int status = 0;
        insist(wait(&status) > 0 && status == 0, "rank 0 did not resume");
        close(line[1]);
    }
    struct usage cost = resume_one(count - 1, count, grouped, weights, path);
    printf("{");
    print_usage(cost);
}

int main(int argc, char **argv)
{
    insist(argc == 5 && (strcmp(argv[1], "save") == 0 || strcmp(argv[1], "resume") == 0 ||
                         strcmp(argv[1], "resize") == 0),
           "usage: crowd save|resume|resize RANKS WEIGHTS RUN");
    const uint32_t count = (uint32_t)number(argv[2]);
    if (strcmp(argv[1], "save") == 0)
        save_by_all(count, (size_t)number(argv[3]), argv[4]);
    else
        resume_last(count, strcmp(argv[1], "resume") == 0, (size_t)number(argv[3]), argv[4]);
    return 0;
}
