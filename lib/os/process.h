/* What the process has around it: threads, CPUs, clocks, randomness and variables. */
#pragma once

#include "base/error.h"
#include "os/thread.h"

/* The CPUs that the process may use, on Linux by its affinity and its cgroup. At least 1. */
unsigned os_cpu_count(void);

long os_process_id(void);

double os_time(void);           /* seconds since 1970 */
double os_monotonic_time(void); /* seconds */

/* Sleeps for under a second, or until a signal comes. */
void os_sleep(double seconds);

/* 32 random hexadecimal digits. */
struct os_id {
    char text[33];
};

MUST_CHECK ckpt_status os_random_id(struct os_id *id, ckpt_error *err);

/* The value of an environment variable; NULL if it is unset or empty. */
const char *os_variable(const char *name);
