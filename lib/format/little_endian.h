/* The numbers of binary formats, which may lie at any address. */
#pragma once

#include <stdint.h>

static inline uint16_t le16_get(const unsigned char *at)
{
    return (uint16_t)(at[0] | at[1] << 8);
}

static inline uint32_t le32_get(const unsigned char *at)
{
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline uint64_t le64_get(const unsigned char *at)
{
    return le32_get(at) | (uint64_t)le32_get(at + 4) << 32;
}

static inline void le32_put(unsigned char *at, uint32_t value)
{
    for (int i = 0; i < 4; i++)
        at[i] = (unsigned char)(value >> 8 * i);
}
