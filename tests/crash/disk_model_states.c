/* What a power cut leaves of a modelled disk, and writing that out as a real folder. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "disk_model.h"
#include "support.h"

/* A cut, with the node that it leaves in each slot. */
struct view {
    const struct disk *disk;
    const struct cut *cut;
    int held[DISK_SLOTS];
    char *written[DISK_NODES]; /* the first path of each file, for its other names to link to */
};

void disk_require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "the model of the disk needs %s (%s)\n", what, strerror(errno));
    abort();
}

static bool is_covered(const struct disk *disk, const struct event *event, const bool *synced)
{
    if (event->kind != EVENT_NAMES)
        return synced[event->node];
    for (int i = 0; i < event->name_count; i++)
        if (synced[disk->slots[event->names[i].slot].folder])
            return true;
    return false;
}

int disk_unsynced(const struct disk *disk, int point, int events[DISK_EVENTS])
{
    bool synced[DISK_NODES] = {0}, implied[DISK_EVENTS] = {0}, open[DISK_EVENTS] = {0};
    for (int i = point; i-- > 0;) {
        const struct event *event = &disk->events[i];
        if (event->kind == EVENT_SYNC) {
            synced[event->node] |= i != disk->omitted;
            continue;
        }
        open[i] = !event->durable && !implied[i] && !is_covered(disk, event, synced);
        for (int j = 0; !open[i] && j < event->name_count; j++)
            if (event->names[j].after != NO_EVENT)
                implied[event->names[j].after] = true;
    }
    int count = 0;
    for (int i = 0; i < point; i++)
        if (open[i])
            events[count++] = i;
    return count;
}

void disk_complete_cut(const struct disk *disk, struct cut *cut)
{
    for (int i = cut->point; i-- > 0;)
        for (int j = 0; cut->fates[i] == KEPT && j < disk->events[i].name_count; j++)
            if (disk->events[i].names[j].after != NO_EVENT)
                cut->fates[disk->events[i].names[j].after] = KEPT;
}

static void look(struct view *view, const struct disk *disk, const struct cut *cut)
{
    view->disk = disk;
    view->cut = cut;
    for (int slot = 0; slot < DISK_SLOTS; slot++)
        view->held[slot] = NO_NODE;
    for (int i = 0; i < cut->point; i++)
        for (int j = 0; cut->fates[i] == KEPT && j < disk->events[i].name_count; j++)
            view->held[disk->events[i].names[j].slot] = disk->events[i].names[j].node;
}

static uint64_t mix(uint64_t a, uint64_t b)
{
    uint64_t seed = a * 0x9e3779b97f4a7c15 + b + 1;
    next_random(&seed);
    return next_random(&seed) * 0xff51afd7ed558ccd >> 1;
}

bool disk_is_debris(const char *name)
{
    return strstr(name, "work-") || text_ends_with(name, "lock");
}

static uint64_t digest_below(const struct view *view, int folder, const uint64_t *contents,
                             bool debris)
{
    const struct disk *disk = view->disk;
    uint64_t digest = mix((uint64_t)folder, contents[folder]);
    for (int slot = 0; S_ISDIR(disk->nodes[folder].mode) && slot < disk->slot_count; slot++)
        if (disk->slots[slot].folder == folder && view->held[slot] != NO_NODE &&
            (debris || !disk_is_debris(disk->slots[slot].name)))
            digest = mix(mix(digest, (uint64_t)slot),
                         digest_below(view, view->held[slot], contents, debris));
    return digest;
}

uint64_t disk_digest(const struct disk *disk, const struct cut *cut, bool debris)
{
    struct view view;
    uint64_t contents[DISK_NODES] = {0};
    look(&view, disk, cut);
    for (int i = 0; i < cut->point; i++) {
        int node = disk->events[i].node;
        if (disk->events[i].kind == EVENT_WRITE && cut->fates[i] != LOST)
            contents[node] = mix(mix(contents[node], (uint64_t)i), cut->fates[i]);
    }
    return digest_below(&view, ROOT_NODE, contents, debris);
}

/* Free the result, which has a NUL after it. */
static char *content_of(const struct view *view, int node, size_t *size)
{
    char *bytes = calloc(1, 1);
    disk_require(bytes, "memory");
    *size = 0;
    for (int i = 0; i < view->cut->point; i++) {
        const struct event *event = &view->disk->events[i];
        enum fate fate = view->cut->fates[i];
        if (event->kind != EVENT_WRITE || event->node != node || fate == LOST)
            continue;
        size_t length = fate == TORN ? event->length / 2 : event->length;
        if (event->offset + length > *size) {
            char *grown = realloc(bytes, event->offset + length + 1);
            disk_require(grown, "memory");
            bytes = grown;
            memset(bytes + *size, 0, event->offset + length + 1 - *size);
            *size = event->offset + length;
        }
        if (fate == GARBLED)
            fill_random(bytes + event->offset, length, (uint64_t)i + 1);
        else
            memcpy(bytes + event->offset, event->bytes, length);
    }
    return bytes;
}

static void write_leaf(const struct view *view, int node, const char *path)
{
    mode_t mode = view->disk->nodes[node].mode;
    size_t size;
    char *bytes = content_of(view, node, &size);
    if (S_ISLNK(mode)) {
        disk_require(symlink(bytes, path) == 0, path);
    } else {
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, mode & 07777);
        disk_require(fd >= 0 && write(fd, bytes, size) == (ssize_t)size && close(fd) == 0, path);
    }
    free(bytes);
}

static void write_tree(struct view *view, int node, const char *path, struct node *copies)
{
    const struct disk *disk = view->disk;
    bool is_folder = S_ISDIR(disk->nodes[node].mode);
    if (view->written[node]) {
        disk_require(link(view->written[node], path) == 0, path);
        return;
    }
    if (is_folder)
        disk_require(mkdir(path, disk->nodes[node].mode & 07777) == 0, path);
    else
        write_leaf(view, node, path);
    view->written[node] = strdup(path);
    if (copies) {
        struct stat info;
        disk_require(lstat(path, &info) == 0, path);
        copies[node].inode = info.st_ino;
    }
    for (int slot = 0; is_folder && slot < disk->slot_count; slot++) {
        if (disk->slots[slot].folder != node || view->held[slot] == NO_NODE)
            continue;
        struct path below;
        disk_require(path_join(&below, path, disk->slots[slot].name, NULL) == CKPT_OK, path);
        write_tree(view, view->held[slot], below.text, copies);
    }
}

void disk_write(const struct disk *disk, const struct cut *cut, const char *folder,
                struct node *copies)
{
    struct view view = {0};
    look(&view, disk, cut);
    write_tree(&view, ROOT_NODE, folder, copies);
    for (int node = 0; node < disk->node_count; node++)
        free(view.written[node]);
}

void disk_print(const struct disk *disk, const struct cut *cut)
{
    static const char *const fates[] = {"", "LOST", "TORN", "GARBLED"};
    for (int i = 0; i < cut->point; i++) {
        const struct event *event = &disk->events[i];
        if (i == disk->borrowed && i > 0)
            printf("# the process is killed, and another starts\n");
        if (*event->path)
            printf("# %-8s %s %s\n", i == disk->omitted ? "OMITTED" : fates[cut->fates[i]],
                   event->call, event->path);
    }
}
