/* What the benchmark's C programs share: they stop at any failure, and print what a job cost. */
#pragma once

#include <libckpt.h>
#include <stdbool.h>
#include <stddef.h>

/* For every call whose status goes to check(). */
extern ckpt_error error;

void check(ckpt_status status);
void check_system(bool succeeded, const char *what);

/* A positive argument. */
int64_t number(const char *text);

double now(void);
size_t bytes_read(void);

/* The most that was ever resident. Unlike getrusage(), it leaves out the parent's memory. */
size_t peak_memory(void);

/* Lowers that to what is resident now. */
void forget_peak_memory(void);

/* Prints the seconds since `start`, and the peak memory beyond the `own_bytes` of the tensors. */
void print_cost(double start, size_t own_bytes);
