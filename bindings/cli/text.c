/* Printing text that came from files and arguments, so that it cannot drive the terminal. */
#include "text.h"

#include <langinfo.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

bool text_is_unicode(void)
{
    return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

int32_t text_next_character(const char **text)
{
    static const int32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)(*text)++;
    if (bytes[0] < 0x80)
        return bytes[0];
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4)
        return -bytes[0];

    int more = 1 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    int32_t character = bytes[0] & (0x3F >> more);
    for (int i = 1; i <= more; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return -bytes[0];
        character = character << 6 | (bytes[i] & 0x3F);
    }
    bool overlong = character < smallest[more] && !(more == 1 && character == 0);
    if (overlong || character > 0x10FFFF || (character >= 0xD800 && character <= 0xDFFF))
        return -bytes[0];
    *text += more;
    return character;
}

bool text_is_control(int32_t character)
{
    return character < 0x20 || (character >= 0x7F && character <= 0x9F) ||
           (character >= 0x2028 && character <= 0x202E) || /* line breaks and bidi overrides */
           (character >= 0x2066 && character <= 0x2069);   /* bidi isolates */
}

static int write_escape(int32_t character, char *escape, size_t capacity)
{
    if (character == '\n' || character == '\t')
        return snprintf(escape, capacity, "\\%c", character == '\n' ? 'n' : 't');
    if (character < 0x80)
        return snprintf(escape, capacity, "\\x%02x", (unsigned)abs(character));
    if (character <= 0xFFFF)
        return snprintf(escape, capacity, "\\u%04x", (unsigned)character);
    return snprintf(escape, capacity, "\\U%08x", (unsigned)character);
}

size_t text_write(FILE *out, const char *text)
{
    size_t columns = 0;
    while (*text) {
        const char *shown = text;
        int32_t character = text_next_character(&text);
        size_t length = (size_t)(text - shown);
        bool printable = !text_is_control(character) && (character < 0x80 || text_is_unicode());
        int width = printable ? wcwidth((wchar_t)character) : -1;

        char escape[16];
        if (width < 0) {
            length = width = write_escape(character, escape, sizeof escape);
            shown = escape;
        }
        if (out)
            fwrite(shown, 1, length, out);
        columns += width;
    }
    return columns;
}

void *or_exit(void *memory)
{
    if (memory)
        return memory;
    fputs("ckpt: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

char *text_format(const char *format, va_list arguments)
{
    char *text = NULL;
    return or_exit(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *text_join(const char *folder, const char *name)
{
    const char *slash = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
    char *text = NULL;
    return or_exit(asprintf(&text, "%s%s%s", folder, slash, name) < 0 ? NULL : text);
}

PRINTF_LIKE(2, 0) static void print_line(FILE *out, const char *format, va_list arguments)
{
    char *line = text_format(format, arguments);
    text_write(out, line);
    fputc('\n', out);
    free(line);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stdout, format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...)
{
    /* Keeps the two streams in order when they go to one place. */
    fflush(stdout);
    fputs("ckpt: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, format, arguments);
    va_end(arguments);
}
