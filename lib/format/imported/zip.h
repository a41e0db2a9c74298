/* The directory of a zip archive, and its members as storages. */
#pragma once

#include "format/imported/storage.h"
#include "tensor/arena.h"
#include "tensor/names.h"

#define ZIP_MAGIC "PK\3\4"
#define ZIP_MAX_DIRECTORY (256u << 20)

struct zip_member {
    const char *name;
    uint64_t header_at, stored_size, size;
    uint32_t crc;
    uint16_t flags, method;
    struct storage *storage; /* once zip_open has given it */
};

/* Start from {0}. */
struct zip {
    const struct input *input;
    struct zip_member *members;
    size_t count;
    struct names by_name; /* of several with one name, the last */
    struct arena arena;
    bool checksummed; /* torch.save can be told to leave every CRC zero */
};

/* Clear `zip` whether or not this succeeds. */
MUST_CHECK ckpt_status zip_parse(const struct input *input, struct zip *zip, ckpt_error *err);
void zip_clear(struct zip *zip);

/* The member called `name`, or NULL. */
struct zip_member *zip_find(const struct zip *zip, const char *name);

/* Sets member->storage, which lasts as long as `zip`. */
MUST_CHECK ckpt_status zip_open(struct zip *zip, struct zip_member *member, ckpt_error *err);

/* Checks the CRC of a member. Threads may call it at once. */
MUST_CHECK ckpt_status zip_check(const struct zip *zip, const struct zip_member *member,
                                 ckpt_error *err);
