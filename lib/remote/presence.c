/* Looking, without reading them, that the files of a store's copy are still there. */
#include "remote/presence.h"

#include "libckpt/store.h"
#include "os/folder.h"
#include "remote/copies.h"

static ckpt_status note_size(void *sizes, const ckpt_object *object, ckpt_error *err)
{
    return json_object_set_new_nocheck(sizes, object->name,
                                       json_integer((json_int_t)object->bytes)) == 0
               ? CKPT_OK
               : error_no_memory(err);
}

/* A listing may lag, so only a request for the object itself shows that it is gone. */
static ckpt_status check_file(const char *folder, const json_t *sizes, const char *name,
                              const uint64_t *size, ckpt_error *err)
{
    const json_t *listed = json_object_get(sizes, name);
    if (listed && (!size || (uint64_t)json_integer_value(listed) == *size))
        return CKPT_OK;
    struct path url;
    struct os_info info;
    TRY(path_join(&url, folder, name, err));
    TRY(os_stat(url.text, &info, err));
    if (info.kind != OS_FILE)
        return error_set(err, CKPT_DAMAGED, "%s is missing", url.text);
    return size && info.size != *size
               ? error_set(err, CKPT_DAMAGED, "%s has the wrong size", url.text)
               : CKPT_OK;
}

static ckpt_status check_files(const ckpt_checkpoint *copy, json_t *sizes, ckpt_error *err)
{
    const char *folder = copy->info.path;
    const struct manifest *manifest = &copy->manifest;
    ckpt_store_request request = {sizeof request, CKPT_STORE_RECURSIVE, folder, .each = note_size,
                                  .context = sizes};
    TRY(checkpoint_condition(copy, err));
    TRY(ckpt_store_list(&request, err));
    TRY(check_file(folder, sizes, MANIFEST_NAME, NULL, err));
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct file_records *files = &manifest->entries[i].files;
        for (size_t j = 0; j < files->count; j++)
            TRY(check_file(folder, sizes, files->at[j].name, &files->at[j].size, err));
    }
    return CKPT_OK;
}

/* A prune changes the head before it deletes, so a later head tells its work from damage. */
static ckpt_status record_loss(struct remote *remote, const struct head_entry *entry,
                               const struct io *io, const char *problem, ckpt_error *err)
{
    struct tiers now;
    ckpt_status status = tiers_read(&now, remote, NULL, err);
    const struct head_entry *same = head_find_save(&now.head, &entry->facts);
    bool is_lost = status == CKPT_OK && same && same->fate == HEAD_LIVE &&
                   !((same->flags ^ entry->flags) & HEAD_STRIPPED);
    tiers_clear(&now);
    if (!is_lost)
        return status;
    io_log(io, CKPT_LOG_WARNING, "%s, so nothing is deleted on account of that copy", problem);
    return remote_list_add(&remote->damaged, entry->facts.id, err);
}

ckpt_status presence_check(struct remote *remote, const struct head_entry *entry,
                           const struct io *io, bool *present, ckpt_error *err)
{
    *present = false;
    if (remote_list_has(&remote->damaged, entry->facts.id))
        return CKPT_OK;
    ckpt_checkpoint *copy;
    ckpt_error problem = ERROR_INIT;
    TRY(copy_open(remote, entry, &remote->folder.options, &copy, err));
    json_t *sizes = json_object();
    ckpt_status status = sizes ? check_files(copy, sizes, &problem) : error_no_memory(&problem);
    json_decref(sizes);
    ckpt_checkpoint_free(copy);
    *present = status == CKPT_OK;
    if (status == CKPT_DAMAGED)
        return record_loss(remote, entry, io, problem.message, err);
    return status == CKPT_OK ? status : error_copy(err, &problem);
}
