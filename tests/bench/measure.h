/* What the benchmark's C programs share: they stop at any failure, and print what a job cost. */
#pragma once

#include <libckpt.h>
#include <stdbool.h>
#include <stddef.h>

/* For every call whose status goes to check(). */
extern ckpt_error error;

void check(ckpt_status status);
void check_system(bool succeeded, const char *what);

double now(void);

/* Prints the seconds since `start`, and the peak memory beyond the `own_bytes` of the tensors. */
void print_cost(double start, size_t own_bytes);
