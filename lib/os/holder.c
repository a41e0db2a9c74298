/* Who holds a file lock, by the kernel's list of them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "os/calls.h"
#include "os/lock.h"
#include "os/retry.h"

/* A holder's line is "1: FLOCK  ADVISORY  WRITE 1234 08:01:5678 0 EOF". A waiter's has "->". */
static long holder_in(const char *line, const char *file)
{
    const char *mode = strstr(line, " WRITE ");
    if (!mode || !strstr(line, ": FLOCK ") || !strstr(line, file))
        return 0;
    long process = strtol(mode + strlen(" WRITE "), NULL, 10);
    return process > 0 ? process : 0;
}

static long search(int fd, const char *file)
{
    char text[1024];
    for (off_t offset = 0;;) {
        ssize_t got = RETRY(os_calls.pread(fd, text, sizeof text - 1, offset));
        text[got < 0 ? 0 : got] = '\0';
        char *line = text;
        for (char *end; (end = strchr(line, '\n')); line = end + 1) {
            *end = '\0';
            long process = holder_in(line, file);
            if (process)
                return process;
        }
        if (line == text)
            return 0;
        offset += line - text;
    }
}

long os_lock_holder(const char *path)
{
    struct stat info;
    if (RETRY(os_calls.stat(path, &info)) != 0)
        return 0;
    char file[64];
    snprintf(file, sizeof file, " %02x:%02x:%llu ", major(info.st_dev), minor(info.st_dev),
             (unsigned long long)info.st_ino);
    int fd = RETRY(os_calls.open("/proc/locks", O_RDONLY | O_CLOEXEC, 0));
    if (fd < 0)
        return 0;
    long process = search(fd, file);
    os_calls.close(fd);
    return process;
}
