/* Objects as the library itself uses them: small ones whole, and any as a file to read. */
#include "store/objects.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "io/pipeline.h"
#include "os/objects.h"

#define FIRST_READ (256u << 10)

struct facts {
    uint64_t bytes;
    char *version; /* "" if the store has none */
};

static ckpt_status keep_facts(void *context, const ckpt_object *object, ckpt_error *err)
{
    struct facts *facts = context;
    *facts = (struct facts){object->bytes, mem_string(object->version ? object->version : "")};
    return facts->version ? CKPT_OK : error_no_memory(err);
}

/* After a success, the caller frees the version. */
static ckpt_status get(const char *url, void *buffer, uint64_t length, uint64_t offset,
                       struct facts *facts, ckpt_error *err)
{
    *facts = (struct facts){0};
    ckpt_store_request request = {sizeof request,   .url = url,       .offset = offset,
                                  .length = length, .buffer = buffer, .each = keep_facts,
                                  .context = facts};
    ckpt_status status = ckpt_store_get(&request, err);
    if (status == CKPT_NOT_FOUND)
        return error_from_os(err, ENOENT, "%s: cannot open it", url);
    return status;
}

void small_object_clear(struct small_object *object)
{
    mem_free(object->bytes);
    mem_free(object->version);
    *object = (struct small_object){0};
}

ckpt_status object_read(const char *url, size_t limit, struct small_object *object, ckpt_error *err)
{
    for (size_t room = FIRST_READ;; room = 2 * object->length) {
        struct facts facts;
        small_object_clear(object);
        if (!(object->bytes = mem_alloc(room + 1)))
            return error_no_memory(err);
        TRY(get(url, object->bytes, room, 0, &facts, err));
        object->version = facts.version;
        if (facts.bytes > limit)
            return error_set(err, CKPT_LIMIT, "%s: has %" PRIu64 " bytes, over the limit of %zu",
                             url, facts.bytes, limit);
        object->length = facts.bytes;
        if (object->length <= room) {
            object->bytes[object->length] = '\0';
            return CKPT_OK;
        }
    }
}

static ckpt_status give_text(void *text, uint64_t offset, void *buffer, uint64_t length,
                             ckpt_error *err)
{
    (void)err;
    memcpy(buffer, (const char *)text + offset, length);
    return CKPT_OK;
}

ckpt_status object_write(const char *url, const char *text, uint32_t flags, const char *version,
                         ckpt_error *err)
{
    ckpt_store_request request = {sizeof request,
                                  flags,
                                  .url = url,
                                  .version = version,
                                  .length = strlen(text),
                                  .source = give_text,
                                  .context = (void *)text};
    return ckpt_store_put(&request, err);
}

ckpt_status object_remove(const char *folder, const char *name, ckpt_error *err)
{
    struct path url;
    TRY(path_join(&url, folder, name, err));
    return ckpt_store_remove(&(ckpt_store_request){sizeof(ckpt_store_request), .url = url.text},
                             err);
}

static ckpt_status add_name(void *names, const ckpt_object *object, ckpt_error *err)
{
    return strings_add(names, object->name, err);
}

ckpt_status objects_list(const char *url, uint32_t flags, struct strings *names, ckpt_error *err)
{
    ckpt_store_request request = {sizeof request, flags, url, .each = add_name, .context = names};
    TRY(ckpt_store_list(&request, err));
    strings_sort(names);
    return CKPT_OK;
}

/* The pipeline caps them. One thread stays one, as its caller has asked. */
uint32_t objects_threads(uint32_t threads)
{
    return threads > 1 ? (uint32_t)max_u64(threads, 16) : 1;
}

struct jobs {
    object_job_fn work;
    void *context;
};

static ckpt_status run_job(void *context, size_t index, void *buffer, ckpt_error *err)
{
    (void)buffer;
    const struct jobs *jobs = context;
    return jobs->work(jobs->context, index, err);
}

static uint64_t no_bytes(void *context, size_t index)
{
    (void)context;
    (void)index;
    return 0;
}

ckpt_status objects_in_parallel(size_t count, object_job_fn work, void *context, struct io *io,
                                ckpt_error *err)
{
    struct pipeline pipeline = {.chunks = count,
                                .context = &(struct jobs){work, context},
                                .fill = run_job,
                                .bytes = no_bytes};
    uint32_t threads = io->options.threads;
    io->options.threads = objects_threads(threads);
    ckpt_status status = pipeline_run(&pipeline, io, err);
    io->options.threads = threads;
    return status;
}

struct removal {
    const char *folder;
    const struct strings *names;
};

static ckpt_status remove_one(void *context, size_t index, ckpt_error *err)
{
    const struct removal *removal = context;
    return object_remove(removal->folder, removal->names->at[index], err);
}

ckpt_status objects_remove(const char *folder, const struct strings *names, struct io *io,
                           ckpt_error *err)
{
    return objects_in_parallel(names->count, remove_one, &(struct removal){folder, names}, io, err);
}

static ckpt_status stop_at_first(void *found, const ckpt_object *object, ckpt_error *err)
{
    (void)object;
    (void)err;
    *(bool *)found = true;
    return CKPT_EXISTS;
}

static uint32_t crc_of(const char *text)
{
    return crc32_update(0, text, strlen(text));
}

/* A folder is any name that has something below it. */
static ckpt_status stat_object(const char *url, struct os_info *info, ckpt_error *err)
{
    struct facts facts;
    bool is_bucket = !strchr(strchr(url, '/') + 2, '/'), is_folder = false;
    *info = (struct os_info){.device = UINT64_MAX, .inode = (uint64_t)crc_of(url) << 32};
    ckpt_status status = is_bucket ? CKPT_NOT_FOUND : get(url, NULL, 0, 0, &facts, err);
    if (status == CKPT_OK) {
        info->kind = OS_FILE;
        info->size = facts.bytes;
        info->inode |= crc_of(facts.version);
        mem_free(facts.version);
    }
    if (status != CKPT_NOT_FOUND)
        return status;
    ckpt_store_request request = {sizeof request, .url = url, .each = stop_at_first,
                                  .context = &is_folder};
    status = ckpt_store_list(&request, err);
    info->kind = is_folder ? OS_FOLDER : OS_ABSENT;
    return is_folder ? CKPT_OK : status;
}

static ckpt_status list_folder(const char *url, struct strings *names, ckpt_error *err)
{
    size_t before = names->count;
    TRY(objects_list(url, 0, names, err));
    return names->count > before ? CKPT_OK : error_from_os(err, ENOENT, "%s: cannot list it", url);
}

static ckpt_status open_object(struct os_file *file, ckpt_error *err)
{
    struct facts facts;
    TRY(get(file->path, NULL, 0, 0, &facts, err));
    file->size = facts.bytes;
    file->version = facts.version;
    return CKPT_OK;
}

/* Unlike an open file, an object can go or change under its reader. */
static ckpt_status read_object(const struct os_file *file, void *buffer, size_t length,
                               uint64_t offset, ckpt_error *err)
{
    struct facts facts;
    ckpt_status status = get(file->path, buffer, length, offset, &facts, err);
    if (status == CKPT_NOT_FOUND)
        return error_set(err, CKPT_DAMAGED, "%s: was deleted while it was read", file->path);
    TRY(status);
    bool same = facts.bytes == file->size && strcmp(facts.version, file->version) == 0;
    mem_free(facts.version);
    if (!same)
        return error_set(err, CKPT_IO, "%s: was replaced while it was read; open it again",
                         file->path);
    if (offset + length > file->size)
        return error_set(err, CKPT_DAMAGED, "%s: is cut short: byte %" PRIu64 " is missing",
                         file->path, file->size);
    return CKPT_OK;
}

void objects_serve_reads(void)
{
    static const struct os_objects table = {stat_object, list_folder, open_object, read_object};
    os_objects = &table;
}
