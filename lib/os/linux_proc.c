/* The part of the layer for Linux that reads /proc and /sys: CPUs, and the holders of locks. */
#include "os/platform.h"

#ifdef OS_LINUX

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/path.h"
#include "os/retry.h"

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

long platform_cpu_count(void)
{
    /* The quota costs several files to learn and seldom changes. Affinity is asked each time. */
    static _Atomic unsigned quota;
    if (quota == 0)
        quota = (unsigned)min_u64(cgroup1_limit(), cgroup2_limit());
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return count < 1 ? count : (long)min_u64((uint64_t)count, quota);
}

/* A holder's line is "1: FLOCK  ADVISORY  WRITE 1234 08:01:5678 0 EOF". A waiter's has "->". */
static long holder_in(const char *line, const char *file)
{
    const char *mode = strstr(line, " WRITE ");
    if (!mode || !strstr(line, ": FLOCK ") || !strstr(line, file))
        return 0;
    long process = strtol(mode + strlen(" WRITE "), NULL, 10);
    return process > 0 ? process : 0;
}

static long find_holder(int fd, const char *file)
{
    char text[1024];
    for (off_t offset = 0;;) {
        ssize_t got = RETRY(os_calls.pread(fd, text, sizeof text - 1, offset));
        text[got < 0 ? 0 : got] = '\0';
        char *line = text;
        for (char *end; (end = strchr(line, '\n')); line = end + 1) {
            *end = '\0';
            long process = holder_in(line, file);
            if (process)
                return process;
        }
        if (line == text)
            return 0;
        offset += line - text;
    }
}

long platform_lock_holder(const char *path)
{
    struct stat info;
    if (RETRY(os_calls.stat(path, &info)) != 0)
        return 0;
    char file[64];
    snprintf(file, sizeof file, " %02x:%02x:%llu ", major(info.st_dev), minor(info.st_dev),
             (unsigned long long)info.st_ino);
    int fd = RETRY(os_calls.open("/proc/locks", O_RDONLY | O_CLOEXEC, 0));
    if (fd < 0)
        return 0;
    long process = find_holder(fd, file);
    os_calls.close(fd);
    return process;
}

#endif
