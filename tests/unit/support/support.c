/* What the unit tests share. */
#include "support.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "os/calls.h"
#include "os/folder.h"

ckpt_error err = {.size = sizeof err};

static struct os_calls real_calls;
static struct path home;
static struct path scratch;

void check_status(ckpt_status got, ckpt_status wanted, const char *words, const char *file,
                  int line)
{
    if (got == wanted && (!words || (strstr(err.message, words) && err.status == wanted)))
        return;
    print_error("wanted %s \"%s\", got %s \"%s\"\n", ckpt_status_name(wanted), words ? words : "",
                ckpt_status_name(got), got == CKPT_OK ? "" : err.message);
    _fail(file, line);
}

int enter_scratch(void **state)
{
    (void)state;
    real_calls = os_calls;
    umask(022);
    if (!*home.text && !getcwd(home.text, sizeof home.text))
        return -1;
    /* By default in the build folder, since a temporary filesystem may lack direct I/O. */
    const char *given = getenv("CKPT_SCRATCH");
    if (path_join(&scratch, given ? given : home.text, "scratch-XXXXXX", NULL) != CKPT_OK ||
        !mkdtemp(scratch.text))
        return -1;
    return chdir(scratch.text);
}

int leave_scratch(void **state)
{
    (void)state;
    os_calls = real_calls;
    mem_should_fail = NULL;
    return chdir(home.text) == 0 && os_remove_recursively(scratch.text, NULL) == CKPT_OK ? 0 : -1;
}

bool exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

uint64_t size_of(const char *path)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return (uint64_t)info.st_size;
}

void put_file(const char *path, const void *bytes, size_t length)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    assert_int_equal(write(fd, bytes, length), length);
    close(fd);
}

void put_text(const char *path, const char *text)
{
    put_file(path, text, strlen(text));
}

char *get_file(const char *path, size_t *length)
{
    size_t size = size_of(path);
    char *bytes = calloc(size + 1, 1);
    int fd = open(path, O_RDONLY);
    assert_int_equal(read(fd, bytes, size), size);
    close(fd);
    if (length)
        *length = size;
    return bytes;
}

void flip_bit(const char *path, int64_t offset)
{
    off_t at = offset < 0 ? (off_t)size_of(path) + offset : offset;
    unsigned char byte = 0;
    int fd = open(path, O_RDWR);
    assert_int_equal(pread(fd, &byte, 1, at), 1);
    byte ^= 1;
    assert_int_equal(pwrite(fd, &byte, 1, at), 1);
    close(fd);
}

const char *listing(const char *path)
{
    static char joined[16384];
    struct strings names = {0};
    assert_ok(os_list(path, &names, &err));
    joined[0] = '\0';
    for (size_t i = 0; i < names.count; i++) {
        size_t used = strlen(joined);
        snprintf(joined + used, sizeof joined - used, "%s%s", i ? " " : "", names.at[i]);
    }
    strings_clear(&names);
    return joined;
}

uint64_t next_random(uint64_t *seed)
{
    /* A 64-bit linear congruence, with its better half folded over the other. */
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return *seed ^ *seed >> 32;
}

void fill_random(void *bytes, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i += 8) {
        uint64_t word = next_random(&seed);
        memcpy((char *)bytes + i, &word, length - i < 8 ? length - i : 8);
    }
}
