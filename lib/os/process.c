/* CPUs, clocks, randomness and variables. */
#include "os/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/calls.h"
#include "os/platform.h"
#include "os/retry.h"

unsigned os_cpu_count(void)
{
    long count = platform_cpu_count();
    return count < 1 ? 1 : (unsigned)count;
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
