/* Changing the head: each decision is one conditional put, planned from the head that it replaces.
 */
#include "remote/swap.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "io/watch.h"
#include "os/monitor.h"
#include "os/process.h"
#include "remote/archive.h"
#include "store/objects.h"

/* To spoil one, another process must swap within it. */
#define MAX_ROUNDS 100

/* `expected` is CKPT_OK or CKPT_MISMATCH. Any other answer to the condition sets `ignored`. */
static ckpt_status try_condition(const char *url, const char *text, const char *version,
                                 ckpt_status expected, bool *ignored, ckpt_error *err)
{
    ckpt_status status = object_write(url, text, version ? 0 : CKPT_STORE_IF_ABSENT, version, err);
    if (status != CKPT_OK && status != CKPT_MISMATCH && status != CKPT_INVALID)
        return status;
    *ignored |= status != expected;
    return CKPT_OK;
}

static ckpt_status probe(const char *url, struct small_object *first, bool *ignored,
                         ckpt_error *err)
{
    TRY(object_write(url, "1", 0, NULL, err));
    TRY(object_read(url, 2, first, err));
    *ignored = !first->version[0];
    if (!*ignored)
        TRY(object_write(url, "22", 0, NULL, err));
    if (!*ignored)
        TRY(try_condition(url, "3", first->version, CKPT_MISMATCH, ignored, err));
    return *ignored ? CKPT_OK : try_condition(url, "4", NULL, CKPT_MISMATCH, ignored, err);
}

/* Some stores accept a condition and ignore it, which only trying shows. */
static ckpt_status find_out_conditions(struct remote *remote, ckpt_error *err)
{
    struct os_id id;
    struct path url;
    struct small_object first = {0};
    bool ignored = false;
    TRY(os_random_id(&id, err));
    TRY(path_format(&url, err, "%s/" PROBE_PREFIX "%s", remote->url, id.text));
    ckpt_status status = probe(url.text, &first, &ignored, err);
    if (status == CKPT_OK) {
        ckpt_store_request request = {sizeof request, .url = url.text};
        ckpt_status left = ckpt_store_remove(&request, NULL); /* pruning reports a lack of rights */
        (void)left;
        remote->conditions = ignored ? CONDITIONS_IGNORED : CONDITIONS_HONOURED;
    }
    small_object_clear(&first);
    return status;
}

static ckpt_status check_conditions(struct remote *remote, ckpt_error *err)
{
    if (remote->conditions == CONDITIONS_UNKNOWN)
        TRY(find_out_conditions(remote, err));
    if (remote->conditions == CONDITIONS_HONOURED ||
        remote->folder.options.flags & CKPT_SINGLE_WRITER)
        return CKPT_OK;
    return error_set(err, CKPT_INVALID,
                     "%s is in a store without conditional writes, where two processes could undo "
                     "each other's saves; nothing was written. If no other process writes there, "
                     "say so with single_writer, --single-writer or CKPT_SINGLE_WRITER=1",
                     remote->url);
}

ckpt_status swap_require_head(const struct tiers *tiers, ckpt_error *err)
{
    if (tiers->head.run.text[0])
        return CKPT_OK;
    return error_set(err, CKPT_INVALID,
                     "%s was copied there by another tool, and is only read until a save or a "
                     "push takes it over",
                     tiers->remote->url);
}

struct deletion_name swap_deletion_name(const struct head_entry *entry)
{
    struct deletion_name name;
    snprintf(name.text, sizeof name.text, "%s %s", entry->facts.id,
             entry->fate == HEAD_LIVE ? "strip" : "all");
    return name;
}

static void note_deletions(struct remote *remote, struct head_entries *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        struct head_entry *entry = &entries->at[i];
        if (!(entry->flags & HEAD_DELETING) ||
            !remote_list_has(&remote->deleted, swap_deletion_name(entry).text))
            continue;
        entry->flags &= ~(uint32_t)HEAD_DELETING;
        if (entry->fate != HEAD_LIVE)
            entry->bytes = 0;
    }
}

static ckpt_status put_head(struct tiers *tiers, ckpt_error *err)
{
    struct remote *remote = tiers->remote;
    struct path url;
    char *text;
    TRY(path_format(&url, err, "%s/" RUN_PRIVATE "/" HEAD_NAME, remote->url));
    TRY(archive_old_entries(remote->url, &tiers->head, err));
    tiers->head.sequence++;
    TRY(head_to_text(&tiers->head, &text, err));
    bool conditional = remote->conditions == CONDITIONS_HONOURED;
    ckpt_status status =
        object_write(url.text, text, conditional && !tiers->version ? CKPT_STORE_IF_ABSENT : 0,
                     conditional ? tiers->version : NULL, err);
    mem_free(text);
    return status;
}

static ckpt_status plan(struct tiers *tiers, head_edit edit, void *context, bool *changes,
                        ckpt_error *err)
{
    char *before = NULL, *after = NULL;
    ckpt_status status = head_to_text(&tiers->head, &before, err);
    note_deletions(tiers->remote, &tiers->head.live);
    note_deletions(tiers->remote, &tiers->head.retired);
    if (status == CKPT_OK)
        status = edit(tiers, context, err);
    if (status == CKPT_OK)
        status = head_to_text(&tiers->head, &after, err);
    *changes = status == CKPT_OK && strcmp(before, after) != 0;
    mem_free(before);
    mem_free(after);
    return status;
}

static ckpt_status swap(struct tiers *tiers, struct remote *remote, head_edit edit, void *context,
                        ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT; /* of the last put */
    for (int round = 0; round < MAX_ROUNDS; round++) {
        bool changes;
        tiers_clear(tiers);
        TRY(tiers_read(tiers, remote, &remote->folder, err));
        TRY(plan(tiers, edit, context, &changes, err));
        if (!changes)
            return CKPT_OK;
        if (failure.status != CKPT_OK && failure.status != CKPT_MISMATCH)
            return error_copy(err, &failure);
        TRY(check_conditions(remote, err));
        failure.status = put_head(tiers, &failure);
        if (failure.status == CKPT_OK) {
            tiers_remember(tiers);
            return CKPT_OK;
        }
    }
    return error_set(err, CKPT_IO,
                     "%s: its store has refused each change of the head as out of date; another "
                     "process keeps changing it, or the store does not keep its promises",
                     remote->url);
}

/* The process whose thread is in a swap that no condition may guard. A forked child is another. */
static long swapping_process;

static void take_turn(void)
{
    os_monitor_enter();
    while (swapping_process == os_process_id())
        os_monitor_sleep();
    swapping_process = os_process_id();
    os_monitor_leave();
}

static void end_turn(void)
{
    os_monitor_enter();
    swapping_process = 0;
    os_monitor_wake();
    os_monitor_leave();
}

ckpt_status swap_head(struct tiers *tiers, struct remote *remote, head_edit edit, void *context,
                      ckpt_error *err)
{
    /* A single writer is one process, which may have many threads and handles. */
    bool in_turn = remote->folder.options.flags & CKPT_SINGLE_WRITER &&
                   remote->conditions != CONDITIONS_HONOURED;
    if (in_turn && watch_is_asking())
        return error_set(err, CKPT_INVALID, "a progress callback cannot change %s", remote->url);
    if (in_turn)
        take_turn();
    ckpt_status status = swap(tiers, remote, edit, context, err);
    if (in_turn)
        end_turn();
    return status;
}
