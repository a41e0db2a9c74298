/* Threads, CPUs, clocks, randomness and variables. */
#include "os/process.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/path.h"
#include "os/calls.h"
#include "os/retry.h"

bool os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = os_calls.thread_create(thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure == 0;
}

void os_thread_join(pthread_t thread)
{
    pthread_join(thread, NULL);
}

/* Reads one of the kernel's small files, which report no size. "" if that fails. */
static void read_kernel_file(const char *path, char *text, size_t size)
{
    int fd = RETRY(os_calls.open(path, O_RDONLY | O_CLOEXEC, 0));
    ssize_t got = fd < 0 ? 0 : RETRY(os_calls.pread(fd, text, size - 1, 0));
    text[got < 0 ? 0 : got] = '\0';
    if (fd >= 0)
        os_calls.close(fd);
}

/* The CPUs that a quota and a period come to. "max" and "-1" mean no limit. */
static uint64_t cpus_of_quota(const char *quota_text, const char *period_text)
{
    long long quota = strtoll(quota_text, NULL, 10);
    long long period = strtoll(period_text, NULL, 10);
    return quota > 0 && period > 0 ? (uint64_t)((quota - 1) / period + 1) : UINT_MAX;
}

static uint64_t cgroup1_limit(void)
{
    char quota[32];
    char period[32];
    read_kernel_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota, sizeof quota);
    read_kernel_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period, sizeof period);
    return cpus_of_quota(quota, period);
}

/* The tightest quota of this process's group and of those above it. */
static uint64_t cgroup2_limit(void)
{
    char groups[4096];
    read_kernel_file("/proc/self/cgroup", groups, sizeof groups);
    char *group = strstr(groups, "0::/");
    if (!group)
        return UINT_MAX;
    group += strlen("0::");
    group[strcspn(group, "\n")] = '\0';
    uint64_t limit = UINT_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        struct path path;
        char line[64] = "";
        *end = '\0';
        if (path_format(&path, NULL, "/sys/fs/cgroup%s/cpu.max", group) == CKPT_OK)
            read_kernel_file(path.text, line, sizeof line);
        limit = min_u64(limit, cpus_of_quota(line, line + strcspn(line, " ")));
    }
    return limit;
}

unsigned os_cpu_count(void)
{
    /* The quota costs several files to learn and seldom changes. Affinity is asked each time. */
    static _Atomic unsigned quota;
    if (quota == 0)
        quota = (unsigned)min_u64(cgroup1_limit(), cgroup2_limit());
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return count < 1 ? 1 : (unsigned)min_u64((uint64_t)count, quota);
}

static double seconds_on(clockid_t clock)
{
    struct timespec now = {0};
    os_calls.clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double os_time(void)
{
    return seconds_on(CLOCK_REALTIME);
}

double os_monotonic_time(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

void os_sleep(double seconds)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

ckpt_status os_random_id(struct os_id *id, ckpt_error *err)
{
    unsigned char bytes[sizeof id->text / 2];
    if (RETRY(os_calls.getentropy(bytes, sizeof bytes)) != 0)
        return error_from_os(err, errno, "cannot get random bytes");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(id->text + 2 * i, 3, "%02x", bytes[i]);
    return CKPT_OK;
}

long os_process_id(void)
{
    return getpid();
}

const char *os_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
