/* Finding the runs under a sweep's root, and telling which are being written to. */
#include "sweep/discover.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/identify.h"
#include "format/run/marker.h"
#include "io/workdir.h"
#include "os/folder.h"

/* How far below the root a run may lie. */
#define MAX_DEPTH 4

/* Both walks take folders from the front of a list, and add those that they find to its end. */
struct folder_queue {
    struct strings folders;
    struct strings names; /* in the folder at hand */
};

static ckpt_status enter(struct folder_queue *queue, const char *folder, ckpt_error *err)
{
    strings_clear(&queue->names);
    ckpt_status status = os_list(folder, &queue->names, err);
    if (strings_contain(&queue->names, MARKER_NAME)) /* an export is no part of any run */
        strings_clear(&queue->names);
    return status;
}

static void queue_clear(struct folder_queue *queue)
{
    strings_clear(&queue->names);
    strings_clear(&queue->folders);
}

static ckpt_status add_subfolders(struct folder_queue *queue, const char *folder, ckpt_error *err)
{
    for (size_t i = 0; i < queue->names.count; i++) {
        const char *name = queue->names.at[i];
        struct path path;
        struct os_info info;
        if (name[0] == '.' || checkpoint_step_of(name) >= 0)
            continue;
        TRY(path_join(&path, folder, name, err));
        TRY(os_lstat(path.text, &info, err));
        if (info.kind == OS_FOLDER)
            TRY(strings_add(&queue->folders, path.text, err));
    }
    return CKPT_OK;
}

static size_t depth_of(const char *name)
{
    size_t depth = 1;
    for (; *name; name++)
        depth += *name == '/';
    return depth;
}

static ckpt_status visit(struct folder_queue *queue, const char *folder, const char *name,
                         bool *run, ckpt_error *err)
{
    TRY(enter(queue, folder, err));
    if (strings_contain(&queue->names, MANIFEST_NAME)) /* a checkpoint under another name */
        return CKPT_OK;
    TRY(identify_is_run(folder, &queue->names, run, err));
    return *run || depth_of(name) == MAX_DEPTH ? CKPT_OK : add_subfolders(queue, folder, err);
}

static ckpt_status add_checkpoints(const struct folder_queue *queue, const char *folder,
                                   struct strings *paths, ckpt_error *err)
{
    for (size_t i = 0; i < queue->names.count; i++) {
        struct path path;
        struct os_info info;
        TRY(path_join(&path, folder, queue->names.at[i], err));
        if (checkpoint_step_of(queue->names.at[i]) < 0)
            continue;
        TRY(os_lstat(path.text, &info, err));
        if (info.kind == OS_FOLDER)
            TRY(strings_add(paths, path.text, err));
    }
    return CKPT_OK;
}

static ckpt_status search(struct folder_queue *queue, const char *root, struct strings *names,
                          struct strings *own, ckpt_error *err)
{
    bool run;
    TRY(enter(queue, root, err));
    TRY(identify_checkpoint_among(root, &queue->names, &run, err));
    if (run)
        TRY(add_checkpoints(queue, root, own, err));
    TRY(add_subfolders(queue, root, err));
    for (size_t i = 0; i < queue->folders.count; i++) {
        const char *folder = queue->folders.at[i], *name = folder + strlen(root);
        name += *name == '/';
        run = false;
        ckpt_status status = visit(queue, folder, name, &run, NULL);
        if (status == CKPT_NO_MEMORY)
            return error_no_memory(err);
        if (run || (status != CKPT_OK && status != CKPT_NOT_FOUND))
            TRY(strings_add(names, name, err));
    }
    if (own->count && !names->count)
        return error_set(err, CKPT_INVALID,
                         "%s is itself a run; sweep the folder that holds the runs, or prune this "
                         "one",
                         root);
    return CKPT_OK;
}

static int compare_names(const void *a, const void *b)
{
    return text_compare_naturally(*(char *const *)a, *(char *const *)b);
}

ckpt_status discover_runs(const char *root, struct strings *names, struct strings *own,
                          ckpt_error *err)
{
    struct folder_queue queue = {0};
    ckpt_status status = search(&queue, root, names, own, err);
    queue_clear(&queue);
    if (names->count)
        qsort((void *)names->at, names->count, sizeof *names->at, compare_names);
    return status;
}

static bool is_after(const struct os_info *info, double time)
{
    return (double)info->modified_ns / 1e9 > time;
}

/* Of a private folder, only the saves in progress count. */
static ckpt_status find_write(struct folder_queue *queue, const char *folder, double time,
                              bool *found, ckpt_error *err)
{
    bool private = strcmp(path_name(folder), RUN_PRIVATE) == 0;
    TRY(enter(queue, folder, err));
    for (size_t i = 0; i < queue->names.count && !*found; i++) {
        struct path path;
        struct os_info info;
        if (private && !text_starts_with(queue->names.at[i], WORKDIR_KIND))
            continue;
        TRY(path_join(&path, folder, queue->names.at[i], err));
        TRY(os_lstat(path.text, &info, err));
        if (info.kind == OS_FOLDER)
            TRY(strings_add(&queue->folders, path.text, err));
        *found = info.kind == OS_FILE && !private && is_after(&info, time);
    }
    return CKPT_OK;
}

ckpt_status discover_writes(const char *run, double time, bool *found, ckpt_error *err)
{
    struct folder_queue queue = {0};
    *found = false;
    ckpt_status status = strings_add(&queue.folders, run, err);
    for (size_t i = 0; status == CKPT_OK && !*found && i < queue.folders.count; i++)
        status = find_write(&queue, queue.folders.at[i], time, found, err);
    queue_clear(&queue);
    *found |= status == CKPT_NOT_FOUND; /* what vanishes under the walk is being worked on */
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}
