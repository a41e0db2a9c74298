/* All that libckpt needs beyond POSIX.1-2008 and flock. The check of the POSIX layer adds it. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

/* In POSIX.1-2024, as are getentropy and _SC_NPROCESSORS_ONLN, which glibc never hides. */
#define MAP_ANONYMOUS 0x20
int asprintf(char **string, const char *format, ...);
int vasprintf(char **string, const char *format, va_list arguments);
void *memmem(const void *bytes, size_t length, const void *wanted, size_t wanted_length);

/* In C23. */
struct tm;
long timegm(struct tm *time);
