/* Deflating bytes that do not repeat, with Huffman codes alone. */
#pragma once

#include <stdint.h>

/*
 * Writes `size` bytes, at least one, as a raw deflate stream, and returns its length. `stream` has
 * room for `size` bytes. Returns `size` and writes nothing if they would not shrink by over eight.
 */
uint32_t huffman_deflate(const unsigned char *bytes, uint32_t size, unsigned char *stream);
