/* Printing text that came from files and arguments, so that it cannot drive the terminal. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "failure.h"

/* Whether the locale can show more than ASCII. */
bool text_is_unicode(void);

/*
 * Takes one character from `*text`, with C0 80 as U+0000. A byte that starts no character is taken
 * alone, and returned negated.
 */
int32_t text_next_character(const char **text);

/* Whether `character` is a control, or otherwise moves the text around it. */
bool text_is_control(int32_t character);

/* Writes `text` with escapes to `out` (optional), and returns the columns that it takes. */
size_t text_write(FILE *out, const char *text);

/* Formats a new string. Without memory for it, the program ends. */
PRINTF_LIKE(1, 0) char *text_format(const char *format, va_list arguments);

/* Likewise, `folder`, one slash and `name`. */
char *text_join(const char *folder, const char *name);

/* Prints one line, with escapes: on stdout, or on stderr after "ckpt: ". */
PRINTF_LIKE(1, 2) void say(const char *format, ...);
PRINTF_LIKE(1, 2) void complain(const char *format, ...);

/* For memory that only printing needs: returns it, or ends the program if it is NULL. */
void *or_exit(void *memory);
