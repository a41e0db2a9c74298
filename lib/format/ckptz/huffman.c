/*
 * A deflate stream (RFC 1951) of one block that holds only literals. zlib can write the like, but
 * takes each byte through its machinery for matches, which is several times slower.
 */
#include "format/ckptz/huffman.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "format/ckptz/deflate.h"

#define SYMBOLS 257

/* Four codes and an unfinished byte then fit a word. */
#define LONGEST_CODE 14

/* The header's symbol for a run of unused literals, and the runs that it can stand for. */
#define ZERO_RUN 18
#define SHORTEST_RUN 11
#define LONGEST_RUN 138

/* 74 bits, at most four for each length, and the word that a flush stores. */
#define HEADER_ROOM 160

struct huffman_code {
    uint32_t counts[SYMBOLS];
    uint32_t bits[SYMBOLS]; /* in the order of writing */
    uint8_t lengths[SYMBOLS];
};

struct bit_writer {
    unsigned char *at;
    uint64_t pending;
    unsigned filled;
};

static void count_symbols(struct huffman_code *code, const unsigned char *bytes, size_t size)
{
    /* In one table, each count of a common value would wait for the one before. */
    uint32_t tables[4][256] = {{0}};
    size_t i = 0;
    for (; i + 4 <= size; i += 4) {
        tables[0][bytes[i]]++;
        tables[1][bytes[i + 1]]++;
        tables[2][bytes[i + 2]]++;
        tables[3][bytes[i + 3]]++;
    }
    for (; i < size; i++)
        tables[0][bytes[i]]++;
    for (i = 0; i < 256; i++)
        code->counts[i] = tables[0][i] + tables[1][i] + tables[2][i] + tables[3][i];
    code->counts[DEFLATE_END_OF_BLOCK] = 1;
}

struct huffman_node {
    uint32_t weight;
    uint16_t symbol;
    uint16_t parent;
};

/* No two compare equal, so the code is the same with every qsort. */
static int by_weight(const void *a, const void *b)
{
    const struct huffman_node *left = a, *right = b;
    if (left->weight != right->weight)
        return left->weight < right->weight ? -1 : 1;
    return left->symbol - right->symbol;
}

/* Joins sorted leaves into a tree, whose other nodes follow them. False if it is too deep. */
static bool build_tree(struct huffman_node *nodes, size_t leaves, uint8_t *lengths)
{
    const size_t root = 2 * leaves - 2;
    /* Inner nodes are made in order of weight, so the lightest node heads one of two queues. */
    for (size_t leaf = 0, inner = leaves, next = leaves; next <= root; next++) {
        nodes[next].weight = 0;
        for (int side = 0; side < 2; side++) {
            bool is_leaf =
                leaf < leaves && (inner == next || nodes[leaf].weight <= nodes[inner].weight);
            struct huffman_node *child = &nodes[is_leaf ? leaf++ : inner++];
            child->parent = (uint16_t)next;
            nodes[next].weight += child->weight;
        }
    }
    for (size_t leaf = 0; leaf < leaves; leaf++) {
        uint8_t depth = 0;
        for (size_t at = leaf; at != root; at = nodes[at].parent)
            depth++;
        if (depth > LONGEST_CODE)
            return false;
        lengths[nodes[leaf].symbol] = depth;
    }
    return true;
}

static void choose_lengths(struct huffman_code *code)
{
    struct huffman_node nodes[2 * SYMBOLS] = {{0}};
    size_t leaves = 0;
    for (uint16_t symbol = 0; symbol < SYMBOLS; symbol++)
        if (code->counts[symbol])
            nodes[leaves++] =
                (struct huffman_node){.weight = code->counts[symbol], .symbol = symbol};
    qsort(nodes, leaves, sizeof *nodes, by_weight);
    /* Counting the rarest symbols as more common flattens the tree, at a cost of a few bits. */
    for (uint32_t least = 2; !build_tree(nodes, leaves, code->lengths); least *= 2)
        for (size_t i = 0; i < leaves && nodes[i].weight < least; i++)
            nodes[i].weight = least;
}

/* The lengths imply the codes, which count upwards by length and then by symbol. */
static void assign_bits(struct huffman_code *code)
{
    uint32_t of_length[LONGEST_CODE + 1] = {0}, next[LONGEST_CODE + 1] = {0};
    for (size_t symbol = 0; symbol < SYMBOLS; symbol++)
        of_length[code->lengths[symbol]]++;
    for (size_t length = 1; length < LONGEST_CODE; length++)
        next[length + 1] = (next[length] + of_length[length]) << 1;
    for (size_t symbol = 0; symbol < SYMBOLS; symbol++)
        code->bits[symbol] = deflate_reversed(next[code->lengths[symbol]]++, code->lengths[symbol]);
}

/* Stores a whole word, which like every tensor here is little-endian, to spare a branch. */
static inline void put(struct bit_writer *writer, uint64_t bits, unsigned length)
{
    writer->pending |= bits << writer->filled;
    writer->filled += length;
    memcpy(writer->at, &writer->pending, sizeof writer->pending);
    writer->at += writer->filled / 8;
    writer->pending >>= writer->filled & ~7U;
    writer->filled %= 8;
}

/* The header has a code of its own: four bits for each length up to 14, and 15 for ZERO_RUN. */
static void put_header(struct bit_writer *writer, const uint8_t *lengths)
{
    const uint8_t *order = deflate_header_order;
    put(writer, 1, 1); /* the last block, */
    put(writer, 2, 2); /* with its own codes: */
    put(writer, SYMBOLS - 257, 5);
    put(writer, 1, 5); /* two distances, unused, as some decoders want a complete code */
    put(writer, sizeof deflate_header_order - 4, 4);
    for (size_t i = 0; i < sizeof deflate_header_order; i++)
        put(writer, order[i] <= LONGEST_CODE || order[i] == ZERO_RUN ? 4 : 0, 3);

    for (size_t symbol = 0; symbol < SYMBOLS;) {
        size_t run = 0;
        while (run < LONGEST_RUN && lengths[symbol + run] == 0) /* the end of the block stops it */
            run++;
        if (run >= SHORTEST_RUN) {
            put(writer, 15 | (run - SHORTEST_RUN) << 4, 4 + 7);
            symbol += run;
        } else {
            put(writer, deflate_reversed(lengths[symbol++], 4), 4);
        }
    }
    for (int distance = 0; distance < 2; distance++)
        put(writer, deflate_reversed(1, 4), 4);
}

static void put_literals(struct bit_writer writer, const struct huffman_code *code,
                         const unsigned char *bytes, size_t size)
{
    size_t i = 0;
    for (; i + 4 <= size; i += 4) {
        const unsigned a = bytes[i], b = bytes[i + 1], c = bytes[i + 2], d = bytes[i + 3];
        uint64_t low = code->bits[a] | code->bits[b] << code->lengths[a];
        uint64_t high = code->bits[c] | code->bits[d] << code->lengths[c];
        unsigned low_length = code->lengths[a] + code->lengths[b];
        put(&writer, low | high << low_length, low_length + code->lengths[c] + code->lengths[d]);
    }
    for (; i < size; i++)
        put(&writer, code->bits[bytes[i]], code->lengths[bytes[i]]);
    put(&writer, code->bits[DEFLATE_END_OF_BLOCK], code->lengths[DEFLATE_END_OF_BLOCK]);
}

uint32_t huffman_deflate(const unsigned char *bytes, uint32_t size, unsigned char *stream)
{
    struct huffman_code code = {0};
    count_symbols(&code, bytes, size);
    choose_lengths(&code);

    unsigned char header[HEADER_ROOM];
    struct bit_writer writer = {.at = header};
    put_header(&writer, code.lengths);
    size_t header_bytes = (size_t)(writer.at - header);
    uint64_t bits = writer.filled;
    for (size_t symbol = 0; symbol < SYMBOLS; symbol++)
        bits += (uint64_t)code.counts[symbol] * code.lengths[symbol];
    uint64_t length = header_bytes + (bits + 7) / 8;
    if (length + sizeof writer.pending >= size)
        return size;

    assign_bits(&code);
    memcpy(stream, header, header_bytes);
    writer.at = stream + header_bytes;
    put_literals(writer, &code, bytes, size);
    return (uint32_t)length;
}
