/* What the unit tests share: scratch folders, assertions on statuses, and meddling with files. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "libckpt.h"

/* False on the POSIX layer, which has no direct I/O, rename flags, affinity or list of locks. */
#if defined(__linux__) && !defined(CKPT_OS_POSIX)
#define LINUX_LAYER true
#else
#define LINUX_LAYER false
#endif

/* The error that tests pass to the library, and that the two assertions below look at. */
extern ckpt_error err;

void check_status(ckpt_status got, ckpt_status wanted, const char *words, const char *file,
                  int line);

#define assert_ok(call) check_status((call), CKPT_OK, NULL, __FILE__, __LINE__)

/* The call fails with `status`, and its message contains `words`. */
#define assert_fails(call, status, words)                                                          \
    check_status((call), (status), (words), __FILE__, __LINE__)

/* A test that runs inside a new empty folder. The system-call table is put back after it. */
#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)
int enter_scratch(void **state);
int leave_scratch(void **state);

bool exists(const char *path);
uint64_t size_of(const char *path);
void put_file(const char *path, const void *bytes, size_t length);
void put_text(const char *path, const char *text);

/* The whole file with a NUL after it, to be freed with free(). `length` is optional. */
char *get_file(const char *path, size_t *length);

/* Flips one bit of the byte at `offset`, which counts from the end if it is negative. */
void flip_bit(const char *path, int64_t offset);

/* The sorted names in a folder, with spaces between them. Valid until the next call. */
const char *listing(const char *path);

/* Seeded pseudo-random numbers and bytes. */
uint64_t next_random(uint64_t *seed);
void fill_random(void *bytes, size_t length, uint64_t seed);
