/* Filling the model of a disk: from a folder, and from the calls that pass through os_calls. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "disk_model.h"
#include "os/calls.h"

static struct {
    struct disk *disk;
    struct path root;
    struct os_calls inner;
    bool names_are_durable;
    char paths[DISK_NODES][DISK_PATH]; /* by which each node was last opened */
} recorder;

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

/* The number of a deleted inode may be used again, so the newest node is the one. */
static int node_of(const struct disk *disk, ino_t inode)
{
    for (int node = disk->node_count; node-- > 0;)
        if (disk->nodes[node].inode == inode)
            return node;
    return NO_NODE;
}

static int add_node(struct disk *disk, const struct stat *info)
{
    disk_require(disk->node_count < DISK_NODES, "room for a node");
    disk->nodes[disk->node_count] = (struct node){info->st_mode, info->st_ino};
    return disk->node_count++;
}

static int slot_of(struct disk *disk, int folder, const char *name)
{
    for (int slot = 0; slot < disk->slot_count; slot++)
        if (disk->slots[slot].folder == folder && strcmp(disk->slots[slot].name, name) == 0)
            return slot;
    disk_require(disk->slot_count < DISK_SLOTS && strlen(name) < DISK_NAME, "room for a name");
    disk->slots[disk->slot_count].folder = folder;
    memcpy(disk->slots[disk->slot_count].name, name, strlen(name) + 1);
    return disk->slot_count++;
}

static struct event *add_event(struct disk *disk, enum event_kind kind, const char *call,
                               const char *path)
{
    disk_require(disk->event_count < DISK_EVENTS, "room for an event");
    struct event *event = &disk->events[disk->event_count++];
    *event = (struct event){.kind = kind, .call = call, .node = NO_NODE};
    snprintf(event->path, sizeof event->path, "%.*s", DISK_PATH - 1, path);
    return event;
}

static void place(struct event *event, int slot, int node, int after)
{
    event->names[event->name_count++] = (struct placement){slot, node, after};
}

/* The caller fills event->bytes. */
static struct event *add_write(struct disk *disk, int node, const char *path, size_t offset,
                               size_t length)
{
    struct event *event = add_event(disk, EVENT_WRITE, "write", path);
    event->node = node;
    event->offset = offset;
    event->length = length;
    event->bytes = malloc(length + 1);
    disk_require(event->bytes, "memory");
    return event;
}

static void read_content(struct disk *disk, int node, const char *path, size_t length)
{
    struct event *event = add_write(disk, node, "", 0, length);
    event->durable = true;
    if (S_ISLNK(disk->nodes[node].mode)) {
        disk_require(readlink(path, event->bytes, length) == (ssize_t)length, path);
        return;
    }
    int fd = open(path, O_RDONLY);
    disk_require(fd >= 0 && read(fd, event->bytes, length) == (ssize_t)length, path);
    close(fd);
}

static int read_tree(struct disk *disk, const char *path)
{
    struct stat info;
    disk_require(lstat(path, &info) == 0, path);
    int node = node_of(disk, info.st_ino);
    if (node != NO_NODE) /* another name of a file */
        return node;
    node = add_node(disk, &info);
    if (!S_ISDIR(info.st_mode)) {
        read_content(disk, node, path, (size_t)info.st_size);
        return node;
    }
    DIR *dir = opendir(path);
    disk_require(dir, path);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        struct path below;
        disk_require(path_join(&below, path, entry->d_name, NULL) == CKPT_OK, path);
        int child = read_tree(disk, below.text);
        struct event *event = add_event(disk, EVENT_NAMES, "create", "");
        event->durable = true;
        place(event, slot_of(disk, node, entry->d_name), child, NO_EVENT);
    }
    closedir(dir);
    return node;
}

struct disk *disk_from_folder(const char *folder)
{
    struct disk *disk = calloc(1, sizeof *disk);
    disk_require(disk, "memory");
    disk->omitted = NO_EVENT;
    read_tree(disk, folder);
    return disk;
}

struct disk *disk_after_kill(const struct disk *disk, int point, const char *folder)
{
    struct disk *next = malloc(sizeof *next);
    disk_require(next, "memory");
    *next = *disk;
    next->event_count = next->borrowed = point;
    for (int node = 0; node < next->node_count; node++)
        next->nodes[node].inode = 0;
    disk_write(disk, &(struct cut){.point = point}, folder, next->nodes);
    return next;
}

void disk_free(struct disk *disk)
{
    for (int i = disk->borrowed; i < disk->event_count; i++)
        free(disk->events[i].bytes);
    free(disk);
}

static const char *from_root(const char *path)
{
    size_t length = strlen(recorder.root.text);
    if (strncmp(path, recorder.root.text, length) != 0)
        return path;
    return path[length] ? path + length + 1 : ".";
}

static int node_at(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 ? node_of(recorder.disk, info.st_ino) : NO_NODE;
}

static int node_behind(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 ? node_of(recorder.disk, info.st_ino) : NO_NODE;
}

static int slot_at(const char *path)
{
    struct path parent;
    struct stat info;
    disk_require(path_parent(&parent, path, NULL) == CKPT_OK && stat(parent.text, &info) == 0,
                 path);
    int folder = node_of(recorder.disk, info.st_ino);
    disk_require(folder != NO_NODE, "every change to be inside the recorded folder");
    return slot_of(recorder.disk, folder, path_name(path));
}

static struct event *add_names(const char *call, const char *path)
{
    struct event *event = add_event(recorder.disk, EVENT_NAMES, call, from_root(path));
    event->durable = recorder.names_are_durable;
    return event;
}

static void record_name_change(const char *call, const char *path, int node)
{
    place(add_names(call, path), slot_at(path), node, NO_EVENT);
}

static void record_creation(const char *call, const char *path)
{
    struct stat info;
    disk_require(lstat(path, &info) == 0, path);
    record_name_change(call, path, add_node(recorder.disk, &info));
}

/* The rename that put a node into `slot`, if that is how it got there. */
static int arrival(int slot)
{
    const struct disk *disk = recorder.disk;
    for (int i = disk->event_count; i-- > 0;)
        for (int j = 0; j < disk->events[i].name_count; j++)
            if (disk->events[i].names[j].slot == slot)
                return disk->events[i].name_count == 2 ? i : NO_EVENT;
    return NO_EVENT;
}

static void enter(void)
{
    pthread_mutex_lock(&turn);
}

static int leave(int result)
{
    int failure = errno;
    pthread_mutex_unlock(&turn);
    errno = failure;
    return result;
}

static int record_open(const char *path, int flags, mode_t mode)
{
    disk_require(!(flags & O_TRUNC), "no truncation, which the model lacks");
    enter();
    bool creates = (flags & O_CREAT) && node_at(path) == NO_NODE;
    int fd = recorder.inner.open(path, flags, mode);
    if (fd < 0)
        return leave(fd);
    if (creates)
        record_creation("create", path);
    int node = node_behind(fd);
    if (node != NO_NODE)
        snprintf(recorder.paths[node], DISK_PATH, "%.*s", DISK_PATH - 1, from_root(path));
    return leave(fd);
}

static struct event *record_write_event(int fd, size_t offset, size_t length)
{
    int node = node_behind(fd);
    disk_require(node != NO_NODE, "every write to be inside the recorded folder");
    return add_write(recorder.disk, node, recorder.paths[node], offset, length);
}

static ssize_t record_pwrite(int fd, const void *buffer, size_t length, off_t offset)
{
    ssize_t put = recorder.inner.pwrite(fd, buffer, length, offset);
    if (put <= 0)
        return put;
    enter();
    memcpy(record_write_event(fd, (size_t)offset, (size_t)put)->bytes, buffer, (size_t)put);
    leave(0);
    return put;
}

static int record_fallocate(int fd, off_t length)
{
    if (recorder.inner.fallocate(fd, length) != 0)
        return -1;
    enter();
    struct event *event = record_write_event(fd, (size_t)length, 0);
    event->call = "reserve";
    return leave(0);
}

static int record_reflink(int to_fd, int from_fd)
{
    if (recorder.inner.reflink(to_fd, from_fd) != 0)
        return -1;
    enter();
    struct stat info;
    disk_require(fstat(from_fd, &info) == 0, "the size of a clone");
    struct event *event = record_write_event(to_fd, 0, (size_t)info.st_size);
    disk_require(pread(from_fd, event->bytes, event->length, 0) == info.st_size, "a clone's bytes");
    return leave(0);
}

static int record_fsync(int fd)
{
    if (recorder.inner.fsync(fd) != 0)
        return -1;
    enter();
    int node = node_behind(fd);
    if (node != NO_NODE)
        add_event(recorder.disk, EVENT_SYNC, "sync", recorder.paths[node])->node = node;
    return leave(0);
}

static int record_mkdir(const char *path, mode_t mode)
{
    enter();
    int result = recorder.inner.mkdir(path, mode);
    if (result == 0)
        record_creation("mkdir", path);
    return leave(result);
}

static int record_removal(int (*call)(const char *), const char *path)
{
    enter();
    int result = call(path);
    if (result == 0)
        record_name_change("remove", path, NO_NODE);
    return leave(result);
}

static int record_rmdir(const char *path)
{
    return record_removal(recorder.inner.rmdir, path);
}

static int record_unlink(const char *path)
{
    return record_removal(recorder.inner.unlink, path);
}

static int record_link(const char *from, const char *to)
{
    enter();
    int result = recorder.inner.link(from, to);
    if (result == 0)
        record_name_change("link", to, node_at(to));
    return leave(result);
}

static int record_rename(const char *from, const char *to, unsigned flags)
{
    enter();
    if (recorder.inner.rename(from, to, flags) != 0)
        return leave(-1);
    int source = slot_at(from), target = slot_at(to);
    int moved_after = arrival(source);
    int swapped_after = flags & OS_RENAME_EXCHANGE ? arrival(target) : NO_EVENT;
    struct event *event = add_names("rename", to);
    place(event, source, node_at(from), swapped_after);
    place(event, target, node_at(to), moved_after);
    return leave(0);
}

static bool refuses_to_sync(const char *folder)
{
    int fd = os_calls.open(folder, O_RDONLY | O_DIRECTORY, 0);
    disk_require(fd >= 0, folder);
    bool refused = os_calls.fsync(fd) != 0;
    os_calls.close(fd);
    return refused;
}

void disk_start_recording(struct disk *disk, const char *folder)
{
    disk->start = disk->event_count;
    recorder.disk = disk;
    recorder.inner = os_calls;
    recorder.names_are_durable = refuses_to_sync(folder);
    disk_require(path_set(&recorder.root, folder, NULL) == CKPT_OK, folder);
    os_calls.open = record_open;
    os_calls.pwrite = record_pwrite;
    os_calls.fallocate = record_fallocate;
    os_calls.reflink = record_reflink;
    os_calls.fsync = record_fsync;
    os_calls.mkdir = record_mkdir;
    os_calls.rmdir = record_rmdir;
    os_calls.unlink = record_unlink;
    os_calls.link = record_link;
    os_calls.rename = record_rename;
}

void disk_stop_recording(void)
{
    os_calls = recorder.inner;
}
