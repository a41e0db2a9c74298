/* The ready-made log, which is the only place where the library prints. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* Besides C0 and C1, these are the line separators and the characters that reorder text. */
static bool is_control(uint32_t point)
{
    return point < 0x20 || (point >= 0x7F && point <= 0x9F) ||
           (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
}

static uint32_t decode(const char *character, size_t length)
{
    uint32_t point = (unsigned char)character[0] & (length == 1 ? 0x7FU : 0x7FU >> length);
    for (size_t i = 1; i < length; i++)
        point = point << 6 | ((unsigned char)character[i] & 0x3F);
    return point;
}

/* Writes the character that starts `text`, or an escape for it, and gives its length. */
static size_t write_character(const char *text, size_t available, char *out, size_t *used)
{
    enum { ROOM = sizeof "\\u0000" };
    size_t length = utf8_character_length(text, available);
    if (length == 0) {
        *used += (size_t)snprintf(out + *used, ROOM, "\\x%02x", (unsigned char)*text);
        return 1;
    }
    uint32_t point = decode(text, length);
    if (is_control(point)) {
        *used += (size_t)snprintf(out + *used, ROOM, point < 0x80 ? "\\x%02x" : "\\u%04x",
                                  (unsigned)(uint16_t)point);
    } else {
        memcpy(out + *used, text, length);
        *used += length;
    }
    return length;
}

void ckpt_log_stderr(void *context, int32_t level, const char *message)
{
    (void)context;
    if (level < CKPT_LOG_WARNING || !message)
        return;
    /* A line goes out in one write if it fits, so that the lines of several ranks do not mix. */
    char line[4096] = "ckpt: warning: ";
    size_t used = strlen(line);
    for (const char *end = message + strlen(message); message < end;) {
        if (used > sizeof line - 16) {
            (void)fwrite(line, 1, used, stderr);
            used = 0;
        }
        message += write_character(message, (size_t)(end - message), line, &used);
    }
    line[used++] = '\n';
    (void)fwrite(line, 1, used, stderr);
}
