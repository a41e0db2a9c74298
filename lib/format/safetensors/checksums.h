/* The checksum record that opens a header: "version:header length:header CRC:tensor CRCs". */
#pragma once

#include "base/text.h"
#include "format/safetensors/header.h"
#include "tensor/dict.h"

/* The bytes of a file that give the length of its header. */
#define HEADER_PREFIX_BYTES 8

/* How every header that libckpt writes begins, and how it goes on if it has checksums. */
#define HEADER_OPENING "{\"" METADATA_NAME "\":{"
#define CHECKSUMS_OPENING HEADER_OPENING "\"" KEY_CHECKSUMS "\":\""

/* The least that it ends with. Other writers pad with less, which tells their files from ours. */
#define HEADER_PADDING "        "

/* Writes the start of a header, up to the end of a record that header_seal will fill in. */
void checksums_leave_room(struct text *out, size_t count);

/* Sets `checksummed` and `crc`, given `data_start`. Fails if the header is not as it was sealed. */
MUST_CHECK ckpt_status checksums_check_header(const char *bytes, struct header *header,
                                              ckpt_error *err);

/* Fails if a later libckpt made `record`, which may be NULL, for this header. */
MUST_CHECK ckpt_status checksums_check_version(const char *record, const struct header *header,
                                               ckpt_error *err);

/* Gives each stored tensor of a checksummed header its CRC. */
MUST_CHECK ckpt_status checksums_read(const char *record, struct header *header, ckpt_error *err);
