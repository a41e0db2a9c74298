/*
 * Uploading a model folder. A store cannot replace one at once, so a pending marker comes first. It
 * keeps readers off, and tells the next export which files are an export's to replace.
 */
#include "export/to_store.h"

#include <string.h>

#include "base/alloc.h"
#include "export/destination.h"
#include "format/json/json.h"
#include "io/plain.h"
#include "read/reader.h"
#include "store/objects.h"
#include "store/transfer.h"

#define MODEL_CARD "README.md"

struct job {
    struct outbox *outbox;
    const char *url;
    struct strings there;
    struct marker earlier, pending;
    struct file_records made;
    struct file_records to_send;
    struct file_records replaceable; /* with those to send */
};

ckpt_status to_store_check(const struct outbox *outbox, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = objects_list(outbox->url.text, 0, &names, err);
    if (status == CKPT_OK && names.count && !strings_contain(&names, MARKER_NAME) &&
        !strings_contain(&names, MARKER_PENDING_NAME))
        status = error_set(err, CKPT_EXISTS, "%s holds %s, and is not an export" EXPORT_ELSEWHERE,
                           outbox->url.text, names.at[0]);
    strings_clear(&names);
    return status;
}

static ckpt_status read_marker(const struct job *job, const char *name, struct marker *marker,
                               ckpt_error *err)
{
    struct path url;
    struct small_object object = {0};
    if (!strings_contain(&job->there, name))
        return CKPT_OK;
    TRY(path_join(&url, job->url, name, err));
    ckpt_status status = object_read(url.text, JSON_MAX_BYTES, &object, err);
    if (status == CKPT_OK)
        status = marker_parse(object.bytes, object.length, url.text, marker, err);
    small_object_clear(&object);
    return status == CKPT_DAMAGED ? error_append(err, CKPT_EXISTS, EXPORT_ELSEWHERE) : status;
}

/* CKPT_DAMAGED unless it is as the earlier export wrote it. */
static ckpt_status compare(const struct job *job, struct file_record *record, ckpt_error *err)
{
    struct io *io = job->outbox->io;
    struct path url;
    ckpt_reader *reader;
    if (!record->tensors) {
        TRY(path_join(&url, job->url, record->name, err));
        return plain_verify(url.text, record, io, err);
    }
    struct file_records one = {.at = record, .count = 1};
    TRY(reader_open_recorded(job->url, &one, &io->options, &reader, err));
    ckpt_reader_free(reader);
    return CKPT_OK;
}

static ckpt_status add_once(struct file_records *files, const struct file_record *record,
                            ckpt_error *err)
{
    return file_records_contain(files, record->name) ? CKPT_OK
                                                     : file_records_add(files, record, err);
}

static ckpt_status find_replaceable(struct job *job, ckpt_error *err)
{
    for (size_t i = 0; i < job->pending.files.count; i++)
        TRY(add_once(&job->replaceable, &job->pending.files.at[i], err));
    for (size_t i = 0; i < job->earlier.files.count; i++) {
        struct file_record *record = &job->earlier.files.at[i];
        if (!strings_contain(&job->there, record->name) ||
            file_records_contain(&job->replaceable, record->name))
            continue;
        ckpt_status status = compare(job, record, err);
        if (status == CKPT_OK)
            TRY(file_records_add(&job->replaceable, record, err));
        else if (status != CKPT_DAMAGED)
            return status;
        else if (record->tensors)
            return error_set(err, CKPT_EXISTS,
                             "%s/%s has changed since it was exported" EXPORT_ELSEWHERE, job->url,
                             record->name);
    }
    return CKPT_OK;
}

static ckpt_status choose_files(struct job *job, ckpt_error *err)
{
    for (size_t i = 0; i < job->made.count; i++) {
        const struct file_record *file = &job->made.at[i];
        bool is_owners = strings_contain(&job->there, file->name) &&
                         !file_records_contain(&job->replaceable, file->name);
        if (strcmp(file->name, MARKER_NAME) == 0 ||
            (is_owners && strcmp(file->name, MODEL_CARD) == 0))
            continue;
        if (is_owners)
            return error_set(err, CKPT_EXISTS,
                             "%s/%s has been added or edited since the last export, and this one "
                             "would replace it; move it away",
                             job->url, file->name);
        TRY(file_records_add(&job->to_send, file, err));
        TRY(add_once(&job->replaceable, file, err));
    }
    return CKPT_OK;
}

static ckpt_status announce(const struct job *job, ckpt_error *err)
{
    struct path url;
    char *text;
    TRY(path_join(&url, job->url, MARKER_PENDING_NAME, err));
    TRY(marker_to_text(NULL, NULL, &(ckpt_export_options){0}, &job->replaceable, &text, err));
    ckpt_status status = object_write(url.text, text, 0, NULL, err);
    mem_free(text);
    return status;
}

static ckpt_status replace(struct job *job, ckpt_error *err)
{
    struct outbox *outbox = job->outbox;
    struct path marker, url;
    TRY(path_join(&marker, outbox->local.text, MARKER_NAME, err));
    TRY(path_join(&url, job->url, MARKER_NAME, err));
    TRY(announce(job, err));
    if (job->earlier.json)
        TRY(object_remove(job->url, MARKER_NAME, err));
    TRY(outbox_send(outbox, outbox->local.text, job->url, &job->to_send, err));
    for (size_t i = 0; i < job->there.count; i++)
        if (file_records_contain(&job->replaceable, job->there.at[i]) &&
            !file_records_contain(&job->to_send, job->there.at[i]))
            TRY(object_remove(job->url, job->there.at[i], err));
    struct io uncounted = io_start(&outbox->io->options);
    uncounted.options.progress = NULL;
    TRY(transfer_send(marker.text, url.text, NULL, &uncounted, err));
    return object_remove(job->url, MARKER_PENDING_NAME, err);
}

static ckpt_status send(struct job *job, ckpt_error *err)
{
    TRY(to_store_check(job->outbox, err));
    TRY(objects_list(job->url, CKPT_STORE_RECURSIVE, &job->there, err));
    TRY(read_marker(job, MARKER_NAME, &job->earlier, err));
    TRY(read_marker(job, MARKER_PENDING_NAME, &job->pending, err));
    TRY(outbox_list(job->outbox->local.text, &job->made, err));
    TRY(find_replaceable(job, err));
    TRY(choose_files(job, err));
    return replace(job, err);
}

ckpt_status to_store_send(struct outbox *outbox, ckpt_error *err)
{
    struct job job = {.outbox = outbox, .url = outbox->url.text};
    ckpt_status status = send(&job, err);
    strings_clear(&job.there);
    marker_clear(&job.earlier);
    marker_clear(&job.pending);
    file_records_clear(&job.made);
    file_records_clear(&job.to_send);
    file_records_clear(&job.replaceable);
    return status;
}
