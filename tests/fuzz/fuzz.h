/* What a fuzz target provides, and what the targets share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libckpt.h"

/* Each target defines these two. The first runs once, and makes its seeds with the real writers. */
void fuzz_start(void);

/* `bytes` is a block of exactly `size`, so that ASan sees any read past it. */
void fuzz_one(const char *bytes, size_t size);

/* A target that takes several kinds of input tells them apart by the first byte. */
void seed_of_kind(char kind, const void *bytes, size_t size);
void seed(const char *text);

/* The error that targets pass to the library. */
extern ckpt_error err;

_Noreturn void fuzz_fail(const char *what, const char *file, int line);

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
#define CHECK_OK(call) CHECK((call) == CKPT_OK)

/* Whether `status` is CKPT_OK. A refusal must have a message, and blame the input. */
bool accepted(ckpt_status status);

/* A block of `size` + `spare` bytes that starts with `bytes`, and goes on with zeros. */
char *copy_of(const void *bytes, size_t size, size_t spare);

/* Puts after `opening` the eight digits of the CRC-32 of all that follows them, if there is room.
 */
void repair_checksum(char *bytes, size_t size, const char *opening);

/* NULL equals NULL, and NaN equals NaN. */
bool same_text(const char *a, const char *b);
bool same_number(double a, double b);

/* In dtype, shape and bytes. */
bool same_tensor(const ckpt_tensor *a, const ckpt_tensor *b);

/* Adds a tensor that the dict owns. Its bytes follow from its name, and compress. */
void add_sample(ckpt_dict *dict, const char *name, ckpt_dtype dtype, uint64_t rows,
                uint64_t columns);

/* The bytes of `dict` as a file, to be freed with free(). */
char *serialized(const ckpt_dict *dict, uint32_t flags, size_t *size);

/* The number at the start of a safetensors file. */
uint64_t header_length(const char *file);
void set_header_length(char *file, uint64_t length);

#define OPTIONS(bits) (&(ckpt_options){.size = sizeof(ckpt_options), .flags = (bits), .threads = 1})

/* libFuzzer's side. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned choice);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
