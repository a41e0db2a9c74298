/* Maps of files and of plain memory. */
#include <sys/mman.h>

#include "base/checked.h"
#include "os/calls.h"
#include "os/file.h"
#include "os/platform.h"
#include "os/process.h"

/* A multiple of every page size in use. */
enum { LARGEST_PAGE = 65536, CACHE_SAMPLES = 16 };

static bool seems_resident(const struct os_file *file, uint64_t offset, uint64_t length)
{
    uint64_t start = offset - offset % LARGEST_PAGE;
    size_t span = offset + length - start;
    char *pages = os_calls.mmap(NULL, span, PROT_READ, MAP_SHARED, file->fd, (off_t)start);
    if (pages == MAP_FAILED)
        return true;
    unsigned cached = 0;
    for (unsigned i = 0; i < CACHE_SAMPLES; i++) {
        size_t at = span / CACHE_SAMPLES * i + span / CACHE_SAMPLES / 2;
        unsigned char resident = 1;
        os_calls.mincore(pages + at - at % LARGEST_PAGE, 1, &resident);
        cached += resident & 1;
    }
    os_calls.munmap(pages, span);
    return cached > CACHE_SAMPLES / 2;
}

/* A miss brings its page in, so each call looks at others. */
static bool reads_without_waiting(const struct os_file *file, uint64_t offset, uint64_t length)
{
    uint64_t step = length / CACHE_SAMPLES;
    uint64_t at = offset + (uint64_t)(os_monotonic_time() * 1e6) * OS_BLOCK % max_u64(step, 1);
    unsigned missed = 0;
    for (unsigned i = 0; i < CACHE_SAMPLES; i++, at += step) {
        char byte;
        missed += os_calls.pread_cached(file->fd, &byte, 1, (off_t)at) < 0 && errno == EAGAIN;
    }
    return missed < CACHE_SAMPLES / 2;
}

bool os_is_cached(const struct os_file *file, uint64_t offset, uint64_t length)
{
    /* mincore says yes of every file that the caller neither owns nor may write. */
    return seems_resident(file, offset, length) && reads_without_waiting(file, offset, length);
}

ckpt_status os_map(const struct os_file *file, void **address, ckpt_error *err)
{
    void *pages =
        os_calls.mmap(NULL, file->size, PROT_READ | PROT_WRITE, platform_private_map, file->fd, 0);
    *address = pages == MAP_FAILED ? NULL : pages;
    return *address ? CKPT_OK : error_from_os(err, errno, "%s: cannot map it", file->path);
}

ckpt_status os_map_memory(size_t length, void **address, ckpt_error *err)
{
    void *pages = os_calls.mmap(NULL, max_u64(length, 1), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *address = pages == MAP_FAILED ? NULL : pages;
    if (!*address)
        return error_set(err, CKPT_NO_MEMORY, "out of memory for %zu bytes", length);
    os_calls.madvise(pages, length, OS_HUGE_PAGES);
    return CKPT_OK;
}

void os_hide_from_forks(void *address, size_t length)
{
    os_calls.madvise(address, length, OS_WIPE_ON_FORK);
}

void os_unmap(void *address, size_t length)
{
    if (address)
        os_calls.munmap(address, max_u64(length, 1));
}
