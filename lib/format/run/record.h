/* What is written down about a file, so that it can be recognised later. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Nothing that stat gives shows a reflink, so a manifest has these two values of share_key. */
struct reflink {
    uint64_t own;    /* as if it were none; 0 if it is none */
    uint64_t origin; /* of the file that first had the bytes */
};

struct file_record {
    char *name; /* relative to the folder that the record is about */
    uint64_t size;
    uint32_t crc;
    bool tensors; /* a tensor file: `crc` is its header's, which covers every tensor's checksum */
    bool shared;  /* by the save in progress, with the previous checkpoint */
    struct reflink reflink;
};

/* Reads all but the name from a JSON object. False if that is no record. */
bool file_record_from_json(struct file_record *record, const json_t *object);

/* Writes all but the name into `object`, beside its other keys. False when memory is short. */
bool file_record_to_json(const struct file_record *record, json_t *object);

/* A list that owns its names; start from {0}. */
struct file_records {
    struct file_record *at;
    size_t count;
    size_t capacity;
};

/* Adds a copy of `record`. */
MUST_CHECK ckpt_status file_records_add(struct file_records *list, const struct file_record *record,
                                        ckpt_error *err);
bool file_records_contain(const struct file_records *list, const char *name);

/* The size of the tensor files, or else of the others. */
uint64_t file_records_bytes(const struct file_records *list, bool tensors);

void file_records_clear(struct file_records *list);
