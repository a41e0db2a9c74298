/* A small folder held in memory. */
#include "image.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "specimen.h"

static void require(bool done, const char *path)
{
    if (done)
        return;
    perror(path);
    abort();
}

static uint64_t mix(uint64_t hash, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + i, min_u64(sizeof word, length - i));
        hash = (hash ^ word) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 32;
    }
    return hash + length;
}

static void add_entry(struct image *image, const char *path, bool is_folder)
{
    require(image->count < COUNT_OF(image->entries), path);
    struct image_entry *entry = &image->entries[image->count++];
    *entry = (struct image_entry){.path = mem_string(path)};
    if (!is_folder) {
        static char bytes[1 << 16];
        struct stat info;
        int fd = open(path, O_RDONLY);
        require(fd >= 0 && fstat(fd, &info) == 0, path);
        entry->mode = info.st_mode & 07777;
        entry->inode = info.st_ino;
        ssize_t length = read(fd, bytes, sizeof bytes);
        require(length >= 0 && (size_t)length < sizeof bytes && close(fd) == 0, path);
        entry->length = (size_t)length;
        entry->bytes = mem_copy(bytes, entry->length);
    }
    entry->hash = mix(mix(entry->mode, path, strlen(path)), entry->bytes, entry->length);
    image->hash += entry->hash;
}

static void add_contents(struct image *image, const char *folder)
{
    DIR *dir = opendir(folder);
    require(dir, folder);
    for (const struct dirent *found; (found = readdir(dir));) {
        if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0)
            continue;
        struct path path = path_in(folder, found->d_name);
        add_entry(image, path.text, found->d_type == DT_DIR);
        if (found->d_type == DT_DIR)
            add_contents(image, path.text);
    }
    closedir(dir);
}

void image_take(struct image *image, const char *folder)
{
    *image = (struct image){0};
    add_contents(image, folder);
}

static bool holds(const struct image *image, const struct image_entry *entry)
{
    for (size_t i = 0; i < image->count; i++)
        if (image->entries[i].hash == entry->hash)
            return true;
    return false;
}

static bool make(const struct image *image, const struct image_entry *entry)
{
    if (!entry->bytes)
        return mkdir(entry->path, 0777) == 0;
    for (const struct image_entry *other = image->entries; other < image->entries + image->count;
         other++)
        if (other != entry && other->inode == entry->inode && link(other->path, entry->path) == 0)
            return true;
    int fd = open(entry->path, O_WRONLY | O_CREAT | O_EXCL, entry->mode);
    return fd >= 0 && write(fd, entry->bytes, entry->length) == (ssize_t)entry->length &&
           close(fd) == 0;
}

void image_restore(const struct image *wanted, const struct image *present)
{
    for (size_t i = present->count; i-- > 0;)
        if (!holds(wanted, &present->entries[i]))
            require(remove(present->entries[i].path) == 0, present->entries[i].path);
    for (size_t i = 0; i < wanted->count; i++)
        if (!holds(present, &wanted->entries[i]))
            require(make(wanted, &wanted->entries[i]), wanted->entries[i].path);
}

void image_clear(struct image *image)
{
    for (size_t i = 0; i < image->count; i++) {
        mem_free(image->entries[i].path);
        mem_free(image->entries[i].bytes);
    }
    image->count = 0;
}
