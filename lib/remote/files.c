/* Copying one checkpoint's files to a store and back, checking every byte on the way. */
#include "remote/files.h"

#include <string.h>

#include "base/alloc.h"
#include "io/plain.h"
#include "io/walk.h"
#include "read/whole_crc.h"
#include "remote/marks.h"
#include "store/location.h"
#include "store/objects.h"
#include "store/transfer.h"

static ckpt_status list_files(const struct manifest *manifest, struct file_records *files,
                              ckpt_error *err)
{
    for (size_t i = 0; i < manifest->entry_count; i++)
        for (size_t j = 0; j < manifest->entries[i].files.count; j++)
            TRY(file_records_add(files, &manifest->entries[i].files.at[j], err));
    return CKPT_OK;
}

static ckpt_status copy_files(const ckpt_checkpoint *from, const char *to, transfer_fn copy,
                              struct io *io, ckpt_error *err)
{
    struct file_records files = {0};
    ckpt_status status = list_files(&from->manifest, &files, err);
    if (status == CKPT_OK)
        status = transfer_files(from->info.path, to, &files, copy, io, err);
    file_records_clear(&files);
    return checkpoint_detect_race(from, status, err);
}

static ckpt_status send_file(const char *path, const char *url, const struct file_record *record,
                             struct io *io, ckpt_error *err)
{
    uint32_t crc;
    ckpt_status status = whole_crc(path, record, &crc, err);
    if (status == CKPT_OK)
        status = transfer_send(path, url, &crc, io, err);
    return status == CKPT_NOT_FOUND ? error_reclassify(err, CKPT_DAMAGED) : status;
}

static ckpt_status send_manifest(const ckpt_checkpoint *local, const char *folder, ckpt_error *err)
{
    struct path url;
    struct manifest manifest;
    char *text = NULL;
    TRY(path_join(&url, folder, MANIFEST_NAME, err));
    TRY(manifest_copy(&manifest, &local->manifest, err));
    marks_forget_copy(&manifest);
    ckpt_status status = manifest_to_text(&manifest, &text, err);
    if (status == CKPT_OK)
        status = object_write(url.text, text, 0, NULL, err);
    mem_free(text);
    manifest_clear(&manifest);
    return status;
}

ckpt_status files_upload(struct remote *remote, const ckpt_checkpoint *local, struct io *io,
                         ckpt_error *err)
{
    struct path folder;
    struct head_entry place = {.facts.step = local->info.step};
    memcpy(place.facts.id, local->manifest.id, sizeof place.facts.id);
    TRY(location_of_entry(&folder, remote->url, &place, err));
    TRY(copy_files(local, folder.text, send_file, io, err));
    return send_manifest(local, folder.text, err);
}

static ckpt_status fetch_file(const char *url, const char *path, const struct file_record *record,
                              struct io *io, ckpt_error *err)
{
    struct path parent;
    struct file_record got = {0};
    uint32_t expected = 0;
    TRY(path_parent(&parent, path, err));
    TRY(os_make_dirs(parent.text, false, err));
    ckpt_status status = plain_copy(url, path, io, &got, err);
    if (status == CKPT_NOT_FOUND && strstr(err->message, url))
        return error_set(err, CKPT_DAMAGED, "%s is missing", url);
    TRY(status);
    status = whole_crc(path, record, &expected, err);
    if (status == CKPT_DAMAGED ||
        (status == CKPT_OK && (got.crc != expected || got.size != record->size)))
        return error_set(err, CKPT_DAMAGED, "%s fails its checksum", url);
    return status;
}

ckpt_status files_download(const ckpt_checkpoint *copy, const char *folder, struct io *io,
                           ckpt_error *err)
{
    struct listing listing = {0};
    TRY(copy_files(copy, folder, fetch_file, io, err ? err : &ERROR_INIT));
    ckpt_status status = walk_list(&listing, folder, err);
    if (status == CKPT_OK)
        status = walk_sync_folders(&listing, folder, err);
    walk_clear(&listing);
    return status;
}
