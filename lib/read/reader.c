/* Opening and closing readers: on one file, on an index's shards, or on recorded files. */
#include "read/reader.h"

#include <string.h>

#include "base/alloc.h"
#include "format/foreign/detect.h"
#include "format/foreign/entries.h"
#include "format/json/json.h"
#include "format/safetensors/index.h"
#include "io/replace.h"
#include "os/folder.h"
#include "read/catalog.h"
#include "read/formats/formats.h"
#include "read/locate.h"
#include "store/location.h"
#include "store/objects.h"

/*
 * Files stay open while that takes no more than a percentage of the process's descriptors. A reader
 * of many files stops sooner, and so leaves some for the readers of few.
 */
enum { FEW_FILES = 16, PERCENT_FOR_FEW = 75, PERCENT_FOR_MANY = 50 };

/* How often to start again when saves keep replacing the model that is being opened. */
#define OPEN_ATTEMPTS 8

/* What messages call bytes that were made from no file. */
#define MEMORY_NAME "<memory>"

/* Frees what an entry shares with its whole. */
static void close_files(ckpt_reader *reader)
{
    for (size_t i = 0; i < reader->file_count; i++)
        stored_close(&reader->files[i]);
    chunk_cache_clear(&reader->cache);
    mem_free(reader->parts);
    mem_free(reader->tiles);
    mem_free(reader->files);
    if (reader->origin.checkpoint)
        reader->origin.release(reader->origin.checkpoint);
    mem_free(reader->origin.folder);
    mem_free(reader->path);
}

void ckpt_reader_free(ckpt_reader *reader)
{
    if (!reader)
        return;
    if (!reader->entry.whole)
        close_files(reader);
    ckpt_dict_free(reader->contents);
    mem_free(reader->locations);
    mem_free(reader->entry.positions);
    ckpt_reader_free(reader->entry.owned);
    mem_free(reader);
}

/* Makes a reader with room for `files`, none of them open yet. Follow it with free_on_failure. */
static ckpt_status start(const char *path, size_t files, const ckpt_options *resolved,
                         ckpt_reader **made, ckpt_error *err)
{
    ckpt_reader *reader = *made = mem_zeroed(1, sizeof *reader);
    if (!reader)
        return error_no_memory(err);
    reader->options = *resolved;
    if (path_is_url(path))
        reader->options.threads = objects_threads(resolved->threads);
    reader->path = mem_string(path);
    reader->files = mem_zeroed(files, sizeof *reader->files);
    if (!reader->path || !reader->files)
        return error_no_memory(err);
    reader->file_count = files;
    for (size_t i = 0; i < files; i++)
        reader->files[i].cache = &reader->cache;
    return CKPT_OK;
}

static ckpt_status free_on_failure(ckpt_status status, ckpt_reader **reader)
{
    if (status != CKPT_OK) {
        ckpt_reader_free(*reader);
        *reader = NULL;
    }
    return status;
}

static ckpt_status open_stored(ckpt_reader *reader, size_t position, const char *path,
                               const struct stored_import *import, ckpt_error *err)
{
    struct stored_file *file = &reader->files[position];
    TRY(stored_open(file, path, reader->options.io_mode, import, err));
    unsigned percent = reader->file_count <= FEW_FILES ? PERCENT_FOR_FEW : PERCENT_FOR_MANY;
    return stored_park_if_scarce(file, percent, err);
}

/* Opens the reader's file at `position`, which is called `name` in `folder`. */
static ckpt_status open_in_folder(ckpt_reader *reader, size_t position, const char *folder,
                                  const char *name, const struct stored_import *import,
                                  ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, name, err));
    return open_stored(reader, position, path.text, import, err);
}

/* Given the `status` of opening `file`. */
static ckpt_status check_recorded(const struct stored_file *file, const struct file_record *record,
                                  ckpt_status status, ckpt_error *err)
{
    /* It was a sound tensor file when it was recorded, whatever it looks like now. */
    if (status == CKPT_NOT_FOUND || status == CKPT_WRONG_FORMAT ||
        (status == CKPT_LIMIT && file->path))
        return error_reclassify(err, CKPT_DAMAGED);
    TRY(status);
    if (file->size != record->size || file->header.crc != record->crc)
        return error_set(err, CKPT_DAMAGED, "%s: is not the file that was saved: its %s differs",
                         file->path, file->size != record->size ? "size" : "header");
    return CKPT_OK;
}

ckpt_status reader_open_header(struct stored_file *file, const char *folder,
                               const struct file_record *record, ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, record->name, err));
    return check_recorded(file, record, stored_open(file, path.text, CKPT_IO_BUFFERED, NULL, err),
                          err);
}

static ckpt_status open_recorded_file(ckpt_reader *reader, size_t position, const char *folder,
                                      const struct file_record *record, ckpt_error *err)
{
    ckpt_status status = open_in_folder(reader, position, folder, record->name, NULL, err);
    return check_recorded(&reader->files[position], record, status, err);
}

/* All but the catalog. */
static ckpt_status open_recorded(const char *folder, const struct file_records *files,
                                 const ckpt_options *resolved, ckpt_reader **reader,
                                 ckpt_error *err)
{
    struct path path;
    size_t count = 0;
    for (size_t i = 0; i < files->count; i++)
        if (files->at[i].tensors && count++ == 0)
            TRY(path_join(&path, folder, files->at[i].name, err));
    if (count == 0)
        return error_set(err, CKPT_DAMAGED, "%s: no tensor file is recorded", folder);
    TRY(start(count == 1 ? path.text : folder, count, resolved, reader, err));
    for (size_t i = 0, position = 0; i < files->count; i++)
        if (files->at[i].tensors)
            TRY(open_recorded_file(*reader, position++, folder, &files->at[i], err));
    for (size_t i = 0; i < count; i++)
        (*reader)->joins_blocks |= (*reader)->files[i].header.blocks != NULL;
    return CKPT_OK;
}

static ckpt_status open_watched(const char *folder, const struct file_records *files,
                                const ckpt_options *resolved, ckpt_reader **reader, ckpt_error *err)
{
    struct io io = io_start(resolved);
    struct watch watch;
    *reader = NULL;
    watch_begin_io(&watch, &io);
    ckpt_status status = open_recorded(folder, files, resolved, reader, err);
    watch_end(&watch);
    return status;
}

ckpt_status reader_open_recorded(const char *folder, const struct file_records *files,
                                 const ckpt_options *resolved, ckpt_reader **reader,
                                 ckpt_error *err)
{
    ckpt_status status = open_watched(folder, files, resolved, reader, err);
    if (status == CKPT_OK)
        status = catalog_build(*reader, err);
    return free_on_failure(status, reader);
}

ckpt_status reader_open_partial(const char *folder, const struct file_records *files,
                                const ckpt_dict *known, const ckpt_options *resolved,
                                ckpt_reader **reader, ckpt_error *err)
{
    ckpt_status status = open_watched(folder, files, resolved, reader, err);
    if (status == CKPT_OK)
        status = catalog_build_partial(*reader, known, err);
    return free_on_failure(status, reader);
}

/* What a call asks to open, besides the path. */
struct reader_request {
    const ckpt_options *resolved;
    const struct stored_import *import; /* NULL for libckpt's own formats alone */
    ckpt_status (*locate)(const char *path, struct path *found, ckpt_error *err);
};

static ckpt_status open_shard(ckpt_reader *reader, size_t position, const struct file_record *shard,
                              const char *index_path, const struct stored_import *import,
                              ckpt_error *err)
{
    struct stored_import all = import ? *import : (struct stored_import){0};
    all.item = ENTRY_ALL;
    ckpt_status status =
        open_in_folder(reader, position, reader->path, shard->name, import ? &all : NULL, err);
    if (status == CKPT_NOT_FOUND)
        return error_prepend(err, CKPT_DAMAGED, "%s: a shard is missing: ", index_path);
    TRY(status);
    /* A shard without checksums has been rewritten by another tool, and is merely unverified. */
    const struct stored_file *file = &reader->files[position];
    if (shard->tensors && file->header.checksummed && file->header.crc != shard->crc)
        return error_set(err, CKPT_DAMAGED, "%s: is from another save than its index %s",
                         file->path, index_path);
    return CKPT_OK;
}

static ckpt_status open_shards(const struct index *index, const char *path,
                               const struct reader_request *request, ckpt_reader **reader,
                               ckpt_error *err)
{
    struct path folder;
    if (index->shards.count == 0)
        return error_set(err, CKPT_DAMAGED, "%s: names no shard", path);
    TRY(path_parent(&folder, path, err));
    TRY(start(folder.text, index->shards.count, request->resolved, reader, err));
    for (size_t i = 0; i < index->shards.count; i++)
        TRY(open_shard(*reader, i, &index->shards.at[i], path, request->import, err));
    TRY(catalog_build(*reader, err));
    for (size_t i = 0; i < index->entry_count; i++) {
        const struct index_entry *entry = &index->entries[i];
        if (!catalog_find(*reader, entry->tensor))
            return error_set(err, CKPT_DAMAGED,
                             "%s: lists tensor \"%s\" in %s, but no shard has it", path,
                             entry->tensor, index->shards.at[entry->shard].name);
    }
    return CKPT_OK;
}

static ckpt_status open_index(const char *path, const struct reader_request *request,
                              ckpt_reader **reader, ckpt_error *err)
{
    char *text = NULL;
    size_t length = 0;
    TRY(stored_explain_absence(path, os_read_whole(path, JSON_MAX_BYTES, &text, &length, err),
                               err));
    struct index index = {0};
    const char *other = detect_by_contents(path, text, length);
    ckpt_status status =
        other ? detect_refuse(path, other, err) : index_parse(text, length, path, &index, err);
    mem_free(text);
    if (status == CKPT_OK)
        status = open_shards(&index, path, request, reader, err);
    index_clear(&index);
    return status;
}

static ckpt_status open_file(const char *path, const struct reader_request *request,
                             ckpt_reader **reader, ckpt_error *err)
{
    TRY(start(path, 1, request->resolved, reader, err));
    ckpt_status status = open_stored(*reader, 0, path, request->import, err);
    if ((status == CKPT_DAMAGED || status == CKPT_LIMIT) && detect_is_tensorflow(path))
        return detect_refuse(path, detect_by_name(path), err);
    TRY(status);
    return catalog_build(*reader, err);
}

/* Whether `path` has come to mean something else than the file `found` as it was `then`. */
static bool was_replaced(const char *path, const struct reader_request *request, const char *found,
                         const struct os_info *then)
{
    struct path current;
    struct os_info now;
    if (request->locate(path, &current, NULL) != CKPT_OK || os_stat(found, &now, NULL) != CKPT_OK)
        return false;
    return strcmp(current.text, found) != 0 || now.kind != then->kind || now.inode != then->inode ||
           now.modified_ns != then->modified_ns;
}

static ckpt_status set_origin_folder(ckpt_reader *reader, const char *folder, bool whole,
                                     ckpt_error *err)
{
    struct path absolute;
    TRY(os_absolute(&absolute, folder, err));
    reader->origin.whole_folder = whole;
    reader->origin.folder = mem_string(absolute.text);
    return reader->origin.folder ? CKPT_OK : error_no_memory(err);
}

static ckpt_status record_origin(ckpt_reader *reader, const char *path, const char *found,
                                 ckpt_error *err)
{
    struct path given, folder;
    TRY(path_set(&given, path, err));
    TRY(path_parent(&folder, found, err));
    return set_origin_folder(reader, folder.text, strcmp(given.text, folder.text) == 0, err);
}

static ckpt_status try_open(const char *path, const struct reader_request *request,
                            ckpt_reader **reader, bool *again, ckpt_error *err)
{
    struct path found;
    struct os_info info;
    *again = false;
    TRY(request->locate(path, &found, err));
    TRY(os_stat(found.text, &info, err));
    bool sharded = index_is_name(found.text);
    ckpt_status status = sharded ? open_index(found.text, request, reader, err)
                                 : open_file(found.text, request, reader, err);
    if (status == CKPT_OK)
        status = record_origin(*reader, path, found.text, err);
    /* Shards that opened may still be of two saves, unless the index's checksums have ruled that
     * out. */
    bool doubtful = status == CKPT_OK ? sharded && (!ckpt_reader_has_checksums(*reader) ||
                                                    reader_is_imported(*reader))
                                      : status == CKPT_NOT_FOUND || status == CKPT_DAMAGED;
    *again = doubtful && was_replaced(path, request, found.text, &info);
    if (*again)
        status =
            error_set(err, CKPT_IO, "%s: keeps being replaced while it is opened; try again", path);
    return free_on_failure(status, reader);
}

/* Where `path` is, if it or its folder is an export that is between its two renames. */
static ckpt_status find_pending(const char *path, struct path *actual, bool *found, ckpt_error *err)
{
    struct stand_in stand_in;
    struct path given, parent;
    *found = false;
    TRY(path_set(&given, path, err));
    TRY(path_parent(&parent, given.text, err));
    TRY(replace_find_stand_in(given.text, &stand_in, err));
    bool whole = stand_in.found;
    if (!whole)
        TRY(replace_find_stand_in(parent.text, &stand_in, err));
    *found = stand_in.found;
    if (!*found)
        return CKPT_OK;
    return whole ? path_set(actual, stand_in.pending.text, err)
                 : path_join(actual, stand_in.pending.text, path_name(given.text), err);
}

static ckpt_status try_open_anywhere(const char *path, const struct reader_request *request,
                                     ckpt_reader **reader, bool *again, ckpt_error *err)
{
    ckpt_status status = try_open(path, request, reader, again, err);
    if (status != CKPT_NOT_FOUND)
        return status;
    /* What the first look misses is pending at the second, or else back by the third. */
    struct path actual;
    bool found;
    TRY(find_pending(path, &actual, &found, err));
    if (found)
        status = try_open(actual.text, request, reader, again, err);
    return status == CKPT_NOT_FOUND ? try_open(path, request, reader, again, err) : status;
}

static ckpt_status open_path(const char *path, const ckpt_options *options,
                             struct reader_request request, ckpt_reader **reader, ckpt_error *err)
{
    struct reading reading;
    struct stored_import import;
    *reader = NULL;
    TRY(reading_begin(&reading, path, options, err));
    request.resolved = &reading.io.options;
    if (request.import) {
        import = *request.import;
        import.resolved = request.resolved;
        request.import = &import;
    }
    ckpt_status status = CKPT_OK;
    bool again = true;
    for (int attempt = 0; again && attempt < OPEN_ATTEMPTS; attempt++)
        status = try_open_anywhere(reading.path.text, &request, reader, &again, err);
    reading_end(&reading);
    return status;
}

ckpt_status reader_open_own(const char *path, const ckpt_options *options, ckpt_reader **reader,
                            ckpt_error *err)
{
    return open_path(path, options, (struct reader_request){.locate = locate_model}, reader, err);
}

ckpt_status reader_open_any(const char *path, const char *item, const ckpt_options *options,
                            ckpt_reader **reader, ckpt_error *err)
{
    struct stored_import import = {.format = &imported_format, .item = item};
    struct reader_request request = {.import = &import, .locate = locate_any_model};
    TRY(open_path(path, options, request, reader, err));
    if ((*reader)->file_count == 1 || !reader_is_imported(*reader) || !item ||
        strcmp(item, ENTRY_ALL) == 0)
        return CKPT_OK;
    return free_on_failure(
        error_set(err, CKPT_MISMATCH, "%s: is in shards, and has no entry \"%s\"", path, item),
        reader);
}

ckpt_status ckpt_reader_open(const char *path, const ckpt_options *options, ckpt_reader **reader,
                             ckpt_error *err)
{
    REQUIRE(reader);
    *reader = NULL;
    REQUIRE(path);
    return reader_open_any(path, NULL, options, reader, err);
}

static ckpt_status open_memory(const void *bytes, uint64_t length, const char *path,
                               const ckpt_options *resolved, ckpt_reader **reader, ckpt_error *err)
{
    TRY(start(path ? path : MEMORY_NAME, 1, resolved, reader, err));
    TRY(stored_open_memory((*reader)->files, (*reader)->path, bytes, length,
                           &(struct stored_import){&imported_format, NULL, resolved}, err));
    struct os_info info = {.kind = OS_ABSENT};
    if (path && location_check(path, NULL) == CKPT_OK) /* else it is only a name */
        TRY(os_stat(path, &info, err));
    if (info.kind == OS_FOLDER)
        TRY(set_origin_folder(*reader, path, true, err));
    return catalog_build(*reader, err);
}

ckpt_status ckpt_reader_open_memory(const void *bytes, uint64_t length, const char *path,
                                    const ckpt_options *options, ckpt_reader **reader,
                                    ckpt_error *err)
{
    REQUIRE(reader);
    *reader = NULL;
    REQUIRE(bytes);
    ckpt_options resolved;
    TRY(io_resolve(&resolved, options, err));
    return free_on_failure(open_memory(bytes, length, path, &resolved, reader, err), reader);
}

const ckpt_dict *ckpt_reader_contents(const ckpt_reader *reader)
{
    return reader ? reader->contents : NULL;
}

int32_t ckpt_reader_has_checksums(const ckpt_reader *reader)
{
    for (size_t i = 0; reader && i < reader->file_count; i++)
        if (!reader->files[i].header.checksummed)
            return 0;
    return reader != NULL;
}

const struct reader_origin *reader_origin(const ckpt_reader *reader)
{
    return &reader->origin;
}

void reader_set_origin(ckpt_reader *reader, const struct reader_origin *origin)
{
    mem_free(reader->origin.folder);
    reader->origin = *origin;
}

const ckpt_options *reader_options(const ckpt_reader *reader)
{
    return &reader->options;
}

const char *reader_path(const ckpt_reader *reader)
{
    return reader->path;
}

uint64_t reader_bytes(const ckpt_reader *reader)
{
    if (reader->entry.whole)
        return reader->entry.bytes;
    uint64_t bytes = 0;
    for (size_t i = 0; i < reader->file_count; i++)
        bytes += reader->files[i].data_bytes;
    return bytes;
}

bool reader_is_compressed(const ckpt_reader *reader)
{
    for (size_t i = 0; i < reader->file_count; i++)
        if (stored_is_compressed(&reader->files[i]))
            return true;
    return false;
}

bool reader_is_imported(const ckpt_reader *reader)
{
    for (size_t i = 0; i < reader->file_count; i++)
        if (reader->files[i].imported)
            return true;
    return false;
}

bool reader_joins_blocks(const ckpt_reader *reader)
{
    return reader->joins_blocks;
}

ckpt_status reader_records(const ckpt_reader *reader, struct file_records *records, ckpt_error *err)
{
    for (size_t i = 0; i < reader->file_count; i++) {
        const struct stored_file *file = &reader->files[i];
        struct file_record record = {.name = (char *)path_name(file->path),
                                     .size = file->size,
                                     .crc = file->header.crc,
                                     .tensors = true};
        TRY(file_records_add(records, &record, err));
    }
    return CKPT_OK;
}
