/* Saves by a group in which one rank fails at each point in turn, and the order of their syncs. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "fault_support.h"
#include "group_saving.h"
#include "os/calls.h"

enum { RANKS = 3 };
enum fault { ALLOCATION, SYSTEM_CALL, ALLGATHER };

static struct os_calls real;
static struct {
    const struct rank *victim;
    enum fault kind;
    _Atomic int countdown;
} plan;

static bool strikes(enum fault kind)
{
    if (!this_rank || this_rank != plan.victim || kind != plan.kind ||
        atomic_fetch_sub(&plan.countdown, 1) != 1)
        return false;
    errno = EIO;
    return true;
}

static bool allocation_fails(void)
{
    return strikes(ALLOCATION);
}

#define FAULTY(type, name, failure, parameters, arguments)                                         \
    static type faulty_##name parameters                                                           \
    {                                                                                              \
        return strikes(SYSTEM_CALL) ? (failure) : real.name arguments;                             \
    }

FAULTY(int, open, -1, (const char *path, int flags, mode_t mode), (path, flags, mode))
FAULTY(ssize_t, pread, -1, (int fd, void *to, size_t length, off_t at), (fd, to, length, at))
FAULTY(ssize_t, pwrite, -1, (int fd, const void *from, size_t length, off_t at),
       (fd, from, length, at))
FAULTY(int, flock, -1, (int fd, int operation), (fd, operation))
FAULTY(int, fstat, -1, (int fd, struct stat *info), (fd, info))
FAULTY(int, stat, -1, (const char *path, struct stat *info), (path, info))
FAULTY(int, lstat, -1, (const char *path, struct stat *info), (path, info))
FAULTY(int, mkdir, -1, (const char *path, mode_t mode), (path, mode))
FAULTY(int, rename, -1, (const char *from, const char *to, unsigned flags), (from, to, flags))
FAULTY(DIR *, opendir, NULL, (const char *path), (path))

/* Thousands of saves need not wait for the disk. */
static int faulty_fsync(int fd)
{
    (void)fd;
    return strikes(SYSTEM_CALL) ? -1 : 0;
}

struct birth {
    struct rank *rank;
    void *(*run)(void *);
    void *argument;
};

static void *run_as_rank(void *argument)
{
    struct birth birth = *(struct birth *)argument;
    free(argument);
    this_rank = birth.rank;
    return birth.run(birth.argument);
}

/* The thread of a background save belongs to the rank that starts it. */
static int faulty_thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
    if (strikes(SYSTEM_CALL))
        return EAGAIN;
    struct birth *birth = malloc(sizeof *birth);
    *birth = (struct birth){this_rank, run, argument};
    return real.thread_create(thread, run_as_rank, birth);
}

static void install_faults(void)
{
    real = os_calls;
    os_calls.open = faulty_open;
    os_calls.pread = faulty_pread;
    os_calls.pwrite = faulty_pwrite;
    os_calls.flock = faulty_flock;
    os_calls.fstat = faulty_fstat;
    os_calls.stat = faulty_stat;
    os_calls.lstat = faulty_lstat;
    os_calls.mkdir = faulty_mkdir;
    os_calls.rename = faulty_rename;
    os_calls.opendir = faulty_opendir;
    os_calls.fsync = faulty_fsync;
    os_calls.thread_create = faulty_thread_create;
    mem_should_fail = allocation_fails;
}

/* Saves step 2 over step 1, and tells whether the fault was reached. */
static bool save_with_fault(ckpt_status (*way)(struct rank *), enum fault kind, uint32_t victim,
                            int nth)
{
    ckpt_run_options options = {.policy = POLICY(.keep_last = 2),
                                .io = &(ckpt_options){.io_mode = CKPT_IO_BUFFERED}};
    struct ranks *ranks = start_group(RANKS, &options);
    struct rank *rank = &ranks->at[victim];
    set_step(ranks, 2, 0);
    plan.victim = rank;
    plan.kind = kind;
    plan.countdown = nth;
    rank->failing_allgather = kind == ALLGATHER ? nth : 0;
    ckpt_status status = CKPT_IO;
    if (kind == ALLGATHER)
        ranks_try(ranks, way);
    else
        status = ranks_run(ranks, way);
    plan.victim = NULL;
    bool reached = kind == ALLGATHER ? rank->allgathers >= nth : plan.countdown <= 0;
    bool saved = exists("run/checkpoint-2");
    if (kind == ALLGATHER)
        assert_int_equal(rank->status, reached ? CKPT_IO : CKPT_OK);
    else
        assert_int_equal(saved, status == CKPT_OK || status == CKPT_NOT_DURABLE);
    assert_true(reached || saved);
    stop_group(ranks);
    if (saved) {
        assert_whole(2, RANKS);
        remove_tree("run/checkpoint-2");
    }
    assert_whole(1, RANKS);
    if (exists("run/.ckpt"))
        remove_tree("run/.ckpt");
    return reached;
}

static void sweep(enum fault kind)
{
    ckpt_status (*const ways[])(struct rank *) = {save_at_once, save_in_background, save_staged};
    install_faults();
    struct ranks *ranks = start_group(RANKS, NULL);
    assert_ok(ranks_run(ranks, save_at_once));
    stop_group(ranks);
    for (size_t way = 0; way < sizeof ways / sizeof *ways; way++) {
        for (uint32_t victim = 0; victim < RANKS; victim++) {
            int nth = 1;
            while (save_with_fault(ways[way], kind, victim, nth))
                nth++;
            assert_true(nth > 6);
        }
    }
    mem_should_fail = NULL;
}

static void any_allocation_may_fail_on_any_rank(void **unused)
{
    (void)unused;
    sweep(ALLOCATION);
}

static void any_system_call_may_fail_on_any_rank(void **unused)
{
    (void)unused;
    sweep(SYSTEM_CALL);
}

static void any_allgather_may_fail_on_any_rank(void **unused)
{
    (void)unused;
    sweep(ALLGATHER);
}

static void after_a_failed_allgather_a_rank_makes_no_more(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    ranks->at[1].failing_allgather = 3;
    ranks_try(ranks, save_at_once);
    assert_contains(ranks->at[1].err.message,
                    "rank 1 lost touch with its group: the channel is cut");
    assert_true(has_work_folder());
    ranks_try(ranks, save_at_once);
    assert_contains(ranks->at[1].err.message, "open the run again");
    assert_int_equal(ranks->at[1].allgathers, 3);
    stop_group(ranks);
}

static _Atomic bool folder_outlasted_writer;

/* Rank 0 fails at once. Rank 1 is still writing when rank 0 comes to its third exchange. */
static ckpt_status give_late(void *context, uint64_t offset, void *buffer, uint64_t length,
                             ckpt_error *error)
{
    (void)offset;
    if (this_rank->index == 0)
        return error_set(error, CKPT_CANCELLED, "stopped");
    const struct rank *first = context;
    while (__atomic_load_n(&first->allgathers, __ATOMIC_RELAXED) < 3)
        sched_yield();
    folder_outlasted_writer = has_work_folder();
    memset(buffer, 0, length);
    return CKPT_OK;
}

static void a_failed_save_is_removed_only_when_all_have_stopped_writing(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    ckpt_tensor late = {.name = "v", .source = give_late, .context = ranks->at};
    for (uint64_t rank = 0; rank < 2; rank++)
        add_rows(parts[rank].model, late, rank * 3, 3);
    assert_fails(ranks_run(ranks, save_at_once), CKPT_CANCELLED, "rank 0: ");
    assert_true(folder_outlasted_writer);
    assert_false(has_work_folder());
    stop_group(ranks);
}

/* What each rank has synced before the checkpoint appeared, in order. */
static char synced[RANKS][2048];

static int noted_fsync(int fd)
{
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0 && access("run/checkpoint-1", F_OK) != 0) {
        char *list = synced[this_rank->index];
        const char *name = path_name(path);
        size_t used = strlen(list);
        snprintf(list + used, sizeof *synced - used, "%.64s ",
                 strncmp(name, "work-", 5) == 0 ? "work" : name);
    }
    return 0;
}

static void every_rank_syncs_its_files_and_their_names_before_the_commit(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(RANKS, NULL);
    os_calls.fsync = noted_fsync;
    assert_ok(ranks_run(ranks, save_at_once));
    assert_contains(synced[0], "model.rank-00000.safetensors rng.rank-00000.safetensors "
                               "scheduler.safetensors ");
    assert_contains(synced[0], "ckpt.json work ");
    assert_string_equal(synced[1], "model.rank-00001.safetensors rng.rank-00001.safetensors work ");
    assert_string_equal(synced[2], "model.rank-00002.safetensors rng.rank-00002.safetensors work ");

    remove_tree("run/checkpoint-1");
    memset(synced, 0, sizeof synced);
    assert_ok(ranks_run(ranks, save_staged));
    assert_contains(synced[0], "log-0 log-1 log-2 ");
    stop_group(ranks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_allocation_may_fail_on_any_rank),
        TEST(any_system_call_may_fail_on_any_rank),
        TEST(any_allgather_may_fail_on_any_rank),
        TEST(after_a_failed_allgather_a_rank_makes_no_more),
        TEST(a_failed_save_is_removed_only_when_all_have_stopped_writing),
        TEST(every_rank_syncs_its_files_and_their_names_before_the_commit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
