/*
 * A model of what a disk may hold after a power cut, made from the calls that a program made.
 *
 * - A write is durable once its file is synced. Until then it may be kept, lost, torn or garbled.
 * - A change of names is durable once a folder that it touches is synced; syncing a file does
 *   nothing for its name. Until then it is kept or lost, whatever becomes of the other changes.
 * - A hard link is a change of names, and makes none of its file's writes durable. A reflink is a
 *   write.
 * - A rename is atomic, and cannot be kept without the rename that put its source there.
 * - A filesystem that refuses to sync folders makes each change of names durable at once.
 *
 * The model aborts if it outgrows its arrays, or if its own calls to the system fail.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { DISK_NODES = 512, DISK_SLOTS = 768, DISK_EVENTS = 768, DISK_NAME = 96, DISK_PATH = 256 };
enum { NO_NODE = -1, NO_EVENT = -1, ROOT_NODE = 0 };

/* An inode. What it held at the start is a durable write. */
struct node {
    mode_t mode;
    ino_t inode; /* of its copy in the folder that is being recorded, or 0 */
};

/* A name in a folder, which holds different nodes at different times. */
struct slot {
    int folder;
    char name[DISK_NAME];
};

enum event_kind { EVENT_NAMES, EVENT_WRITE, EVENT_SYNC };

struct event {
    enum event_kind kind;
    bool durable; /* without any sync */
    const char *call;
    char path[DISK_PATH]; /* from the root; of a rename, the new one */

    struct placement {
        int slot, node;
        int after; /* the rename that must be kept if this is */
    } names[2];
    int name_count;

    int node; /* written or synced */
    size_t offset, length;
    char *bytes; /* a write of none still makes the file `offset` bytes long */
};

/* A point is a number of events that have happened. */
struct disk {
    struct node nodes[DISK_NODES];
    struct slot slots[DISK_SLOTS];
    struct event events[DISK_EVENTS];
    int node_count, slot_count, event_count;
    int start;    /* the point at which the last recording began */
    int borrowed; /* the events below this belong to another disk */
    int omitted;  /* a sync that is taken not to have happened, or NO_EVENT */
};

enum fate { KEPT, LOST, TORN, GARBLED };

/* One state of a disk: the fate of each event before a point. */
struct cut {
    int point;
    uint8_t fates[DISK_EVENTS];
};

/* disk_model_record.c */

/* A disk that durably holds what `folder` does. */
struct disk *disk_from_folder(const char *folder);

/*
 * The disk of a process that is killed at `point`. What is unsynced stays so, and the new `folder`
 * gets what the next process sees. Free it before `disk`.
 */
struct disk *disk_after_kill(const struct disk *disk, int point, const char *folder);

void disk_free(struct disk *disk);

/* Wraps os_calls, to add what happens in `folder` to the disk that was made from it. */
void disk_start_recording(struct disk *disk, const char *folder);
void disk_stop_recording(void);

/* disk_model_states.c */

/* Lists the events before `point` that are not yet durable there, and counts them. */
int disk_unsynced(const struct disk *disk, int point, int events[DISK_EVENTS]);

/* Keeps whatever the kept renames depend on. */
void disk_complete_cut(const struct disk *disk, struct cut *cut);

/* Whether it names a work folder or a lock. */
bool disk_is_debris(const char *name);

/* Equal for cuts of one disk that leave the same, with or without regard to debris. */
uint64_t disk_digest(const struct disk *disk, const struct cut *cut, bool debris);

/* Makes `folder` with what the cut leaves. `copies` is NULL, or gets the nodes' new inodes. */
void disk_write(const struct disk *disk, const struct cut *cut, const char *folder,
                struct node *copies);

/* Prints the events before the cut, and their fates, as TAP comments. */
void disk_print(const struct disk *disk, const struct cut *cut);

/* Aborts unless `holds`. */
void disk_require(bool holds, const char *what);

/* disk_model_search.c */

struct search {
    int samples; /* of each point that has more states; 0 leaves only the systematic ones */
    bool debris; /* whether states that differ only in debris are distinct */
    /* False ends the search. */
    bool (*visit)(void *context, const struct disk *disk, const struct cut *cut);
    void *context;
};

/*
 * Visits the distinct states at the points from `first` on. Those of the last point come first, and
 * are not visited again for an earlier one. False if a visit ended it.
 */
bool disk_search(const struct disk *disk, int first, const struct search *search);
