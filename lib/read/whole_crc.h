/* The CRC-32 that all the bytes of a recorded file should have, so that a copy can check them. */
#pragma once

#include "format/run/record.h"

/* Of a tensor file it reads only the header, which is CKPT_DAMAGED unless it is as recorded. */
MUST_CHECK ckpt_status whole_crc(const char *path, const struct file_record *record, uint32_t *crc,
                                 ckpt_error *err);
