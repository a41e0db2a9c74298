/* Deleting from a store: only what a head has retired or stripped. */
#include "remote/collect.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "os/process.h"
#include "remote/copies.h"
#include "remote/swap.h"
#include "store/location.h"
#include "store/objects.h"

#define SECONDS_UNTIL_ABANDONED (24 * 3600.0)

/* Without a sound manifest there is nothing to go by, and so nothing goes. */
static ckpt_status list_by_manifest(struct remote *remote, const struct head_entry *entry,
                                    uint32_t roles, struct strings *names, bool *found,
                                    ckpt_error *err)
{
    struct manifest manifest;
    ckpt_status status = copy_read_manifest(remote, entry, &manifest, err);
    *found = status == CKPT_OK;
    for (size_t i = 0; i < manifest.entry_count; i++) {
        const struct file_records *files = &manifest.entries[i].files;
        for (size_t j = 0;
             status == CKPT_OK && manifest.entries[i].role & roles && j < files->count; j++)
            status = strings_add(names, files->at[j].name, err);
    }
    manifest_clear(&manifest);
    return status == CKPT_NOT_FOUND || status == CKPT_DAMAGED ? CKPT_OK : status;
}

ckpt_status collect_entry(struct remote *remote, const struct head_entry *entry, struct io *io,
                          ckpt_error *err)
{
    struct path folder;
    struct strings names = {0};
    bool stripping = entry->fate == HEAD_LIVE, has_manifest = false;
    uint32_t roles = CKPT_ITEM_TRAINING | (stripping ? 0 : CKPT_ITEM_WEIGHTS);
    TRY(location_of_entry(&folder, remote->url, entry, err));
    /* The folder of a plain one also holds later saves of its step, and perhaps its owner's files.
     */
    ckpt_status status = stripping || entry->flags & HEAD_PLAIN
                             ? list_by_manifest(remote, entry, roles, &names, &has_manifest, err)
                             : objects_list(folder.text, CKPT_STORE_RECURSIVE, &names, err);
    if (status == CKPT_OK)
        status = objects_remove(folder.text, &names, io, err);
    if (status == CKPT_OK && has_manifest && !stripping)
        status = object_remove(folder.text, MANIFEST_NAME, err);
    strings_clear(&names);
    return status;
}

static ckpt_status delete_among(struct remote *remote, const struct head_entries *entries,
                                struct strings *done, bool *any, struct io *io, ckpt_error *err)
{
    for (size_t i = 0; i < entries->count; i++) {
        const struct head_entry *entry = &entries->at[i];
        struct deletion_name name = swap_deletion_name(entry);
        if (!(entry->flags & HEAD_DELETING))
            continue;
        if (!remote_list_has(&remote->deleted, name.text))
            TRY(collect_entry(remote, entry, io, err));
        TRY(strings_add(done, name.text, err));
        *any = true;
    }
    return CKPT_OK;
}

ckpt_status collect_retired(const struct tiers *tiers, bool *any, struct io *io, ckpt_error *err)
{
    struct remote *remote = tiers->remote;
    struct strings done = {0};
    *any = false;
    ckpt_status status = delete_among(remote, &tiers->head.retired, &done, any, io, err);
    if (status == CKPT_OK)
        status = delete_among(remote, &tiers->head.live, &done, any, io, err);
    remote_list_replace(&remote->deleted, done);
    return status;
}

/* The objects below one "checkpoint-STEP/ID". */
struct upload {
    struct manifest facts; /* its step and id, and the time of its latest object */
    bool is_old;
};

struct search {
    const struct tiers *tiers;
    struct upload *at;
    size_t count;
    size_t capacity;
};

static bool read_name(const char *name, struct manifest *facts)
{
    char step[32];
    size_t length = strcspn(name, "/"), digits = sizeof facts->id - 1;
    if (length >= sizeof step || !name[length] || strcspn(name + length + 1, "/") != digits ||
        !name[length + 1 + digits])
        return false;
    snprintf(step, sizeof step, "%.*s", (int)length, name);
    snprintf(facts->id, sizeof facts->id, "%s", name + length + 1);
    facts->step = checkpoint_step_of(step);
    return facts->step >= 0 && head_is_id(facts->id);
}

static bool is_old(const ckpt_object *object)
{
    return object->time > 0 && object->time < os_time() - SECONDS_UNTIL_ABANDONED;
}

/* What this folder still has to upload is not abandoned, however long it has taken. */
static bool is_pending(const struct tiers *tiers, const struct manifest *facts)
{
    const ckpt_checkpoint *local = scan_find(&tiers->local, facts->step);
    return local && strcmp(local->info.id, facts->id) == 0 &&
           tiers_standing(tiers, local) == COPY_PENDING;
}

/* An upload may go on for a while after its id has been retired and its data deleted. */
static bool is_unclaimed(const struct tiers *tiers, const struct manifest *facts)
{
    const struct head_entry *entry = head_find_save(&tiers->head, facts);
    return entry ? entry->fate != HEAD_LIVE && !entry->bytes && !(entry->flags & HEAD_DELETING)
                 : !is_pending(tiers, facts);
}

static ckpt_status note_object(void *context, const ckpt_object *object, ckpt_error *err)
{
    struct search *search = context;
    if (text_starts_with(object->name, PROBE_PREFIX) && is_old(object))
        return object_remove(search->tiers->remote->url, object->name, err);
    struct upload found = {.facts.time = object->time, .is_old = is_old(object)};
    if (!read_name(object->name, &found.facts) || !is_unclaimed(search->tiers, &found.facts))
        return CKPT_OK;
    for (size_t i = search->count; i-- > 0;) {
        if (strcmp(search->at[i].facts.id, found.facts.id) == 0) {
            search->at[i].is_old &= found.is_old;
            return CKPT_OK;
        }
    }
    TRY(MEM_RESERVE(search->at, search->capacity, search->count + 1, err));
    search->at[search->count++] = found;
    return CKPT_OK;
}

static ckpt_status retire_old(struct tiers *tiers, void *context, ckpt_error *err)
{
    const struct search *search = context;
    TRY(swap_require_head(tiers, err));
    for (size_t i = 0; i < search->count; i++) {
        const struct manifest *facts = &search->at[i].facts;
        struct head_entry *entry = head_find(&tiers->head, facts->id);
        if (!search->at[i].is_old || !is_unclaimed(tiers, facts) ||
            (entry && entry->facts.step != facts->step))
            continue;
        if (entry)
            entry->flags |= HEAD_DELETING;
        else
            TRY(head_add(&tiers->head,
                         (struct head_entry){.fate = HEAD_ABANDONED, .flags = HEAD_DELETING}, facts,
                         err));
    }
    return CKPT_OK;
}

static ckpt_status abort_if_old(void *context, const ckpt_object *object, ckpt_error *err)
{
    const struct tiers *tiers = ((const struct search *)context)->tiers;
    struct manifest facts = {0};
    struct path url;
    bool is_ours =
        read_name(object->name, &facts) || text_starts_with(object->name, RUN_PRIVATE "/");
    if (!is_ours || !is_old(object) || !object->version || is_pending(tiers, &facts))
        return CKPT_OK;
    TRY(path_join(&url, tiers->remote->url, object->name, err));
    ckpt_store_request request = {sizeof request, CKPT_STORE_UNFINISHED, url.text,
                                  .version = object->version};
    return ckpt_store_remove(&request, err);
}

ckpt_status collect_abandoned(const struct tiers *tiers, ckpt_error *err)
{
    struct remote *remote = tiers->remote;
    struct search search = {.tiers = tiers};
    struct tiers after = {0};
    ckpt_store_request request = {sizeof request, CKPT_STORE_RECURSIVE, remote->url,
                                  .each = note_object, .context = &search};
    ckpt_status status = ckpt_store_list(&request, err);
    if (status == CKPT_OK && search.count)
        status = swap_head(&after, remote, retire_old, &search, err);
    tiers_clear(&after);
    mem_free(search.at);
    TRY(status);
    request.flags = CKPT_STORE_UNFINISHED;
    request.each = abort_if_old;
    return ckpt_store_list(&request, err);
}
