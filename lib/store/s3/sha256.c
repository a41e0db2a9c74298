/* SHA-256 (FIPS 180-4) and its HMAC (RFC 2104). */
#include "store/s3/sha256.h"

#include <stdint.h>
#include <string.h>

enum { BLOCK = 64, ROUNDS = 64 };

/* The fractions of the cube roots, and of the square roots, of the first primes. */
static const uint32_t round_constants[ROUNDS] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};
static const uint32_t first_state[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                        0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

static uint32_t rotate(uint32_t word, int bits)
{
    return word >> bits | word << (32 - bits);
}

static void mix_block(uint32_t state[8], const unsigned char *block)
{
    uint32_t w[ROUNDS];
    for (size_t i = 0; i < 16; i++, block += 4)
        w[i] = (uint32_t)block[0] << 24 | block[1] << 16 | block[2] << 8 | block[3];
    for (size_t i = 16; i < ROUNDS; i++)
        w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
               w[i - 7] + (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);

    uint32_t v[8];
    memcpy(v, state, sizeof v);
    for (size_t i = 0; i < ROUNDS; i++) {
        uint32_t a = v[0], e = v[4];
        uint32_t choice = (e & v[5]) ^ (~e & v[6]);
        uint32_t majority = (a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]);
        uint32_t sum = v[7] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + choice +
                       round_constants[i] + w[i];
        for (size_t j = 7; j > 0; j--)
            v[j] = v[j - 1];
        v[4] += sum;
        v[0] = sum + (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + majority;
    }
    for (size_t i = 0; i < 8; i++)
        state[i] += v[i];
}

/* The digest of the block `opening`, if there is one, followed by `bytes`. */
static struct digest hash(const unsigned char *opening, const unsigned char *bytes, size_t length)
{
    uint32_t state[8];
    memcpy(state, first_state, sizeof state);
    uint64_t bits = 8 * ((uint64_t)length + (opening ? BLOCK : 0));
    if (opening)
        mix_block(state, opening);
    for (; length >= BLOCK; length -= BLOCK, bytes += BLOCK)
        mix_block(state, bytes);

    unsigned char tail[2 * BLOCK] = {0};
    size_t tail_length = length + 1 + sizeof bits <= BLOCK ? BLOCK : 2 * BLOCK;
    if (length)
        memcpy(tail, bytes, length);
    tail[length] = 0x80;
    for (size_t i = 0; i < sizeof bits; i++)
        tail[tail_length - 1 - i] = (unsigned char)(bits >> 8 * i);
    for (size_t at = 0; at < tail_length; at += BLOCK)
        mix_block(state, tail + at);

    struct digest digest;
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        digest.bytes[i] = (unsigned char)(state[i / 4] >> (24 - 8 * (i % 4)));
    return digest;
}

struct digest sha256(const void *bytes, size_t length)
{
    return hash(NULL, bytes, length);
}

struct digest sha256_hmac(const void *key, size_t key_length, const char *message)
{
    unsigned char inner[BLOCK] = {0}, outer[BLOCK];
    if (key_length > BLOCK) {
        struct digest shortened = sha256(key, key_length);
        memcpy(inner, shortened.bytes, sizeof shortened.bytes);
    } else {
        memcpy(inner, key, key_length);
    }
    for (size_t i = 0; i < BLOCK; i++) {
        outer[i] = inner[i] ^ 0x5c;
        inner[i] ^= 0x36;
    }
    struct digest first = hash(inner, (const unsigned char *)message, strlen(message));
    return hash(outer, first.bytes, sizeof first.bytes);
}

struct hex_digest digest_in_hex(struct digest digest)
{
    struct hex_digest hex = {0};
    for (size_t i = 0; i < 2 * sizeof digest.bytes; i++)
        hex.text[i] = "0123456789abcdef"[digest.bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return hex;
}
