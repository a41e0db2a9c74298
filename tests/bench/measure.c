/* Checks, the clock and the peak memory of the benchmark's C programs. */
#include "measure.h"

#include <err.h>
#include <malloc.h>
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

int64_t number(const char *text)
{
    char *end;
    int64_t value = strtoll(text, &end, 10);
    if (*end || value < 1)
        errx(2, "%s is not a positive number", text);
    return value;
}

static size_t figure_in(const char *path, const char *label)
{
    char line[256];
    size_t figure = 0;
    FILE *file = fopen(path, "r");
    check_system(file, path);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0)
            figure = strtoul(line + strlen(label), NULL, 10);
    fclose(file);
    if (figure == 0)
        errx(1, "this kernel does not report %s in %s", label, path);
    return figure;
}

size_t bytes_read(void)
{
    return figure_in("/proc/self/io", "rchar:");
}

size_t peak_memory(void)
{
    return figure_in("/proc/self/status", "VmHWM:") * 1024;
}

void forget_peak_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0); /* or the next job would reuse freed memory unseen */
#endif
    FILE *file = fopen("/proc/self/clear_refs", "w");
    check_system(file && fputs("5", file) >= 0 && fclose(file) == 0, "/proc/self/clear_refs");
}

void print_cost(double start, size_t own_bytes)
{
    double seconds = now() - start;
    printf("%.6f %zu\n", seconds, peak_memory() - own_bytes);
}
