/* SHA-256 and its HMAC, for signatures. It is not tuned, since large bodies go unsigned. */
#pragma once

#include <stddef.h>

struct digest {
    unsigned char bytes[32];
};

struct hex_digest {
    char text[65];
};

struct digest sha256(const void *bytes, size_t length);
struct digest sha256_hmac(const void *key, size_t key_length, const char *message);
struct hex_digest digest_in_hex(struct digest digest);
