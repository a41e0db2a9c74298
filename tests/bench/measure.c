/* Checks, the clock and the peak memory of the benchmark's C programs. */
#include "measure.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

ckpt_error error = {.size = sizeof error};

void check(ckpt_status status)
{
    if (status != CKPT_OK)
        errx(1, "%s", error.message);
}

void check_system(bool succeeded, const char *what)
{
    if (!succeeded)
        err(1, "%s", what);
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The most that was ever resident. Unlike getrusage(), it leaves out the parent's memory. */
static size_t peak_memory(void)
{
    char line[256];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    check_system(status, "/proc/self/status");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmHWM:", 6) == 0)
            kib = strtoul(line + 6, NULL, 10);
    fclose(status);
    if (kib == 0)
        errx(1, "this kernel does not report peak memory");
    return kib * 1024;
}

void print_cost(double start, size_t own_bytes)
{
    double seconds = now() - start;
    printf("%.6f %zu\n", seconds, peak_memory() - own_bytes);
}
