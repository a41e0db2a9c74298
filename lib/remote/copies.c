/* Handles on the checkpoints in a store. */
#include "remote/copies.h"

#include <string.h>

#include "base/alloc.h"
#include "format/json/json.h"
#include "os/monitor.h"
#include "remote/marks.h"
#include "remote/tiers.h"
#include "store/location.h"
#include "store/objects.h"

#define MAX_REMEMBERED 4096

/* A stored manifest never changes. NULL if it has not been read, or memory is short. */
static char *recall_manifest(struct remote *remote, const char *id)
{
    os_monitor_enter();
    const char *known = json_string_value(json_object_get(remote->manifests, id));
    char *text = known ? mem_string(known) : NULL;
    os_monitor_leave();
    return text;
}

static void remember_manifest(struct remote *remote, const char *id, const char *text)
{
    os_monitor_enter();
    if (json_object_size(remote->manifests) >= MAX_REMEMBERED)
        json_object_clear(remote->manifests);
    json_object_set_new(remote->manifests, id, json_string(text));
    os_monitor_leave();
}

ckpt_status copy_read_manifest(struct remote *remote, const struct head_entry *entry,
                               struct manifest *manifest, ckpt_error *err)
{
    struct path url;
    *manifest = (struct manifest){0};
    TRY(location_of_entry(&url, remote->url, entry, err));
    TRY(path_join(&url, url.text, MANIFEST_NAME, err));
    struct small_object object = {.bytes = recall_manifest(remote, entry->facts.id)};
    object.length = object.bytes ? strlen(object.bytes) : 0;
    ckpt_status status =
        object.bytes ? CKPT_OK : object_read(url.text, JSON_MAX_BYTES, &object, err);
    if (status == CKPT_OK)
        status = manifest_parse(object.bytes, object.length, url.text, manifest, err);
    if (status == CKPT_OK &&
        (strcmp(manifest->id, entry->facts.id) != 0 || manifest->step != entry->facts.step))
        status = error_set(err, CKPT_DAMAGED, "%s is of another save than the run's head names",
                           url.text);
    if (status == CKPT_OK)
        remember_manifest(remote, entry->facts.id, object.bytes);
    else
        manifest_clear(manifest);
    small_object_clear(&object);
    return status;
}

/* Only a rewrite notes which items are gone. */
static ckpt_status strip(struct manifest *manifest, ckpt_error *err)
{
    struct manifest stripped;
    TRY(manifest_begin_strip(manifest, err));
    TRY(manifest_copy(&stripped, manifest, err));
    manifest_clear(manifest);
    *manifest = stripped;
    return CKPT_OK;
}

/* It takes `manifest` over, also on failure. */
static ckpt_status make_handle(struct remote *remote, const struct head_entry *entry,
                               struct manifest *manifest, const ckpt_options *options,
                               ckpt_checkpoint **copy, ckpt_error *err)
{
    struct path url;
    ckpt_status status = location_of_entry(&url, remote->url, entry, err);
    if (status == CKPT_OK && manifest->original && entry->flags & HEAD_STRIPPED)
        status = strip(manifest, err);
    if (status == CKPT_OK)
        status = manifest_copy_facts(manifest, &entry->facts, err);
    marks_forget_copy(manifest);
    if (status == CKPT_OK)
        status = checkpoint_from_manifest(remote->url, url.text, manifest, options, copy, err);
    manifest_clear(manifest);
    if (status == CKPT_OK && entry->fate == HEAD_LIVE)
        (*copy)->tier = tier_retain(&remote->tier);
    return status;
}

static ckpt_status mark_or_free(ckpt_checkpoint **copy, const ckpt_error *problem, ckpt_error *err)
{
    ckpt_status status = checkpoint_mark_unusable(*copy, problem, err);
    if (status != CKPT_OK) {
        ckpt_checkpoint_free(*copy);
        *copy = NULL;
    }
    return status;
}

ckpt_status copy_outline(struct remote *remote, const struct head_entry *entry,
                         const ckpt_options *options, const ckpt_error *problem,
                         ckpt_checkpoint **copy, ckpt_error *err)
{
    TRY(make_handle(remote, entry, &(struct manifest){0}, options, copy, err));
    (*copy)->info.bytes = entry->bytes;
    return problem ? mark_or_free(copy, problem, err) : CKPT_OK;
}

ckpt_status copy_open(struct remote *remote, const struct head_entry *entry,
                      const ckpt_options *options, ckpt_checkpoint **copy, ckpt_error *err)
{
    struct manifest manifest;
    ckpt_error problem = ERROR_INIT;
    ckpt_status status = copy_read_manifest(remote, entry, &manifest, &problem);
    if (status == CKPT_NOT_FOUND)
        status = error_reclassify(&problem, CKPT_DAMAGED);
    if (status == CKPT_DAMAGED || status == CKPT_TOO_NEW)
        return copy_outline(remote, entry, options, &problem, copy, err);
    if (status != CKPT_OK) {
        error_copy(err, &problem);
        return status;
    }
    TRY(make_handle(remote, entry, &manifest, options, copy, err));
    if (!remote_list_has(&remote->damaged, entry->facts.id))
        return CKPT_OK;
    error_fill(&problem, CKPT_DAMAGED, 0, "%s proved to be damaged when it was read",
               (*copy)->info.path);
    return mark_or_free(copy, &problem, err);
}

static ckpt_status open_if_live(const struct tiers *tiers, const ckpt_checkpoint *checkpoint,
                                ckpt_checkpoint **copy, ckpt_error *err)
{
    const struct head_entry *entry = head_find_save(&tiers->head, &checkpoint->manifest);
    if (!entry || entry->fate != HEAD_LIVE)
        return error_set(err, CKPT_NOT_FOUND, "%s has been deleted, stripped or saved anew",
                         checkpoint->info.path);
    TRY(copy_open(tiers->remote, entry, &checkpoint->options, copy, err));
    (*copy)->follower = follower_retain(checkpoint->follower);
    return CKPT_OK;
}

ckpt_status copy_find(const ckpt_checkpoint *checkpoint, ckpt_checkpoint **copy, ckpt_error *err)
{
    struct tiers tiers;
    struct io io = io_start(&checkpoint->options);
    struct watch watch;
    *copy = NULL;
    watch_begin_io(&watch, &io);
    ckpt_status status = tiers_read(&tiers, remote_of(checkpoint->tier), NULL, err);
    if (status == CKPT_OK)
        status = open_if_live(&tiers, checkpoint, copy, err);
    watch_end(&watch);
    tiers_clear(&tiers);
    return status;
}
