/* The checksum record: sealing a header, and telling a damaged one from another tool's rewrite. */
#include "format/safetensors/checksums.h"

#include <stdlib.h>
#include <string.h>

#include "base/crc32.h"

#define VERSION 1
#define BLANK "00000000"
#define BLANK_FIELDS "1:" BLANK ":" BLANK ":"

/* Each number has a fixed width, and each field a fixed place in the file. */
enum {
    DIGITS = sizeof BLANK - 1,
    RECORD_AT = HEADER_PREFIX_BYTES + sizeof CHECKSUMS_OPENING - 1,
    LENGTH_AT = RECORD_AT + 2,
    CRC_AT = LENGTH_AT + DIGITS + 1,
    LIST_AT = CRC_AT + DIGITS + 1,
};

static const char hex_digits[] = "0123456789abcdef";

static void put_hex(char *out, uint32_t number)
{
    for (int i = DIGITS; i-- > 0; number >>= 4)
        out[i] = hex_digits[number & 15];
}

static bool get_hex(const char *in, uint32_t *number)
{
    *number = 0;
    for (int i = 0; i < DIGITS; i++) {
        /* Without a branch on letter or digit, which no processor could predict. */
        uint32_t digit = ((in[i] & 15) + 9 * (in[i] >> 6 & 1)) & 15;
        if (in[i] != hex_digits[digit])
            return false;
        *number = *number << 4 | digit;
    }
    return true;
}

void checksums_leave_room(struct text *out, size_t count)
{
    text_add(out, CHECKSUMS_OPENING BLANK_FIELDS);
    for (size_t i = 0; i < count; i++)
        text_add_bytes(out, BLANK, DIGITS);
    text_add(out, "\"");
}

/* Makes the `opening` that this header has if it is sealed, whatever it has now. Returns its CRC.
 */
static uint32_t derive_opening(char opening[LIST_AT], const char *bytes, uint64_t data_start)
{
    static const char blank[] = CHECKSUMS_OPENING BLANK_FIELDS;
    memcpy(opening, bytes, HEADER_PREFIX_BYTES);
    memcpy(opening + HEADER_PREFIX_BYTES, blank, sizeof blank - 1);
    put_hex(opening + LENGTH_AT, (uint32_t)(data_start - HEADER_PREFIX_BYTES));
    uint32_t crc = crc32_update(0, opening, LIST_AT);
    crc = crc32_update(crc, bytes + LIST_AT, data_start - LIST_AT);
    put_hex(opening + CRC_AT, crc);
    return crc;
}

uint32_t header_seal(struct header_draft *draft, const uint32_t *crcs)
{
    if (!draft->checksummed)
        return crc32_update(0, draft->bytes, draft->data_start);
    for (size_t i = 0; i < draft->count; i++)
        put_hex(draft->bytes + LIST_AT + i * DIGITS, crcs[i]);
    char opening[LIST_AT];
    uint32_t crc = derive_opening(opening, draft->bytes, draft->data_start);
    memcpy(draft->bytes, opening, LIST_AT);
    return crc;
}

bool header_draft_resembles(const struct header_draft *draft, const char *bytes)
{
    size_t skipped = draft->checksummed ? LIST_AT + draft->count * DIGITS : 0;
    return memcmp(draft->bytes + skipped, bytes + skipped, draft->data_start - skipped) == 0;
}

static bool is_padded_as_ours(const char *bytes, uint64_t data_start)
{
    size_t length = strlen(HEADER_PADDING);
    return data_start % HEADER_ALIGNMENT == 0 &&
           memcmp(bytes + data_start - length, HEADER_PADDING, length) == 0;
}

ckpt_status checksums_check_header(const char *bytes, struct header *header, ckpt_error *err)
{
    if (is_padded_as_ours(bytes, header->data_start)) {
        char opening[LIST_AT];
        header->crc = derive_opening(opening, bytes, header->data_start);
        header->checksummed = memcmp(bytes, opening, LIST_AT) == 0;
        if (header->checksummed)
            return CKPT_OK;
        /* Either half of the opening shows that the header was sealed, so that damage to the other
         * cannot pass the file off as one without checksums, or as a later version. */
        if (memcmp(bytes, opening, CRC_AT) == 0 ||
            memcmp(bytes + CRC_AT, opening + CRC_AT, DIGITS) == 0)
            return error_set(err, CKPT_DAMAGED, "the header fails its checksum");
    }
    header->crc = crc32_update(0, bytes, header->data_start);
    return CKPT_OK;
}

ckpt_status checksums_check_version(const char *record, const struct header *header,
                                    ckpt_error *err)
{
    char *rest = NULL;
    long version = record ? strtol(record, &rest, 10) : 0;
    if (version <= VERSION)
        return CKPT_OK;
    uint32_t length = 0;
    bool stale = *rest == ':' && get_hex(rest + 1, &length) &&
                 length != header->data_start - HEADER_PREFIX_BYTES;
    if (stale)
        return CKPT_OK;
    return error_set(err, CKPT_TOO_NEW, "its checksums have version %ld; use a later libckpt",
                     version);
}

ckpt_status checksums_read(const char *record, struct header *header, ckpt_error *err)
{
    const size_t fields = strlen(BLANK_FIELDS);
    bool sound = record && strlen(record) == fields + header->stored * DIGITS;
    for (size_t i = 0; sound && i < header->stored; i++)
        sound = get_hex(record + fields + i * DIGITS, &header->extents[i].crc);
    if (!sound)
        return error_set(err, CKPT_DAMAGED,
                         "the header does not have one checksum for each tensor");
    return CKPT_OK;
}
