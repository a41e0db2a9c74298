/* Loading all that a reader holds: into new memory, as a map, or only to verify it. */
#include "base/alloc.h"
#include "base/checked.h"
#include "read/route.h"
#include "tensor/dict.h"

#define TENSOR_ALIGNMENT 64

/* From this size an arena is mapped, to get huge pages. */
#define LARGE_ARENA (2u << 20)

static ckpt_status make_arena(ckpt_dict *owner, size_t size, void **arena, ckpt_error *err)
{
    if (size >= LARGE_ARENA) {
        TRY(os_map_memory(size, arena, err));
        return dict_own(owner, os_unmap, *arena, size, err);
    }
    *arena = mem_aligned(TENSOR_ALIGNMENT, size);
    return dict_own_block(owner, *arena, err);
}

static bool is_alias(const struct location *location)
{
    return location->stored != location;
}

/* Gives memory to each stored tensor of `dict` that has none, and makes it its request's target. */
static ckpt_status allocate_targets(const ckpt_reader *reader, ckpt_dict *dict,
                                    struct read_request *requests, ckpt_error *err)
{
    ckpt_tensor *tensors = dict_tensors(dict);
    size_t count = ckpt_dict_count(dict);
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        if (!tensors[i].data && !is_alias(&reader->locations[i]))
            size += round_up(tensors[i].bytes, TENSOR_ALIGNMENT);
    if (size != (size_t)size)
        return error_no_memory(err);

    void *arena = NULL;
    TRY(make_arena(dict, size, &arena, err));
    char *next = arena;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].data || is_alias(&reader->locations[i]))
            continue;
        tensors[i].data = next;
        next += round_up(tensors[i].bytes, TENSOR_ALIGNMENT);
        requests[i].target = &tensors[i];
    }
    for (size_t i = 0; i < count; i++)
        tensors[i].data = tensors[reader->locations[i].stored - reader->locations].data;
    return CKPT_OK;
}

/* A request without a target for every tensor; NULL without memory. */
static struct read_request *request_everything(const ckpt_reader *reader)
{
    size_t count = ckpt_dict_count(reader->contents);
    struct read_request *requests = mem_zeroed(count, sizeof *requests);
    for (size_t i = 0; requests && i < count; i++)
        requests[i].location = &reader->locations[i];
    return requests;
}

/*
 * Drops the requests that have nothing to fill and nothing to check, and gives how many are left.
 */
static size_t drop_needless(struct read_request *requests, size_t count, bool verify)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (requests[i].target ||
            (verify && requests[i].location->checksummed && !is_alias(requests[i].location)))
            requests[kept++] = requests[i];
    return kept;
}

/* Loads the tensors of `dict` that have no data yet, and verifies the others too. */
static ckpt_status load_rest(const ckpt_reader *reader, ckpt_dict *dict, bool whole_job,
                             struct io *io, ckpt_error *err)
{
    bool verify = catalog_verifies(&io->options);
    struct read_request *requests = request_everything(reader);
    ckpt_status status =
        requests ? allocate_targets(reader, dict, requests, err) : error_no_memory(err);
    if (status == CKPT_OK) {
        size_t count = drop_needless(requests, ckpt_dict_count(dict), verify);
        if (whole_job)
            io_expect(io, route_sort(requests, count));
        status = route_read(requests, count, verify, io, err);
    }
    mem_free(requests);
    return status;
}

ckpt_status reader_load(const ckpt_reader *reader, ckpt_dict **dict, struct io *io, ckpt_error *err)
{
    TRY(catalog_copy(reader, dict, err));
    return catalog_finish_copy(load_rest(reader, *dict, false, io, err), dict);
}

ckpt_status ckpt_reader_load(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err)
{
    REQUIRE(dict);
    *dict = NULL;
    REQUIRE(reader);
    struct io io = io_start(&reader->options);
    io_expect(&io, reader_bytes(reader));
    return reader_load(reader, dict, &io, err);
}

/* Points each aligned tensor into a map of its file. Borrowed memory may not outlive the reader,
 * so what lies there is left to be copied, like what has to be decoded or is in several parts. */
static ckpt_status map_aligned(const ckpt_reader *reader, ckpt_dict *dict, ckpt_error *err)
{
    ckpt_tensor *tensors = dict_tensors(dict);
    const struct stored_file *mapped = NULL;
    void *address = NULL;
    for (size_t i = 0; i < ckpt_dict_count(dict); i++) {
        const struct location *location = &reader->locations[i];
        if (location->part_count != 1 || location->has_gaps || is_alias(location))
            continue;
        const struct tile *tile = location->parts->tile;
        uint64_t alignment = max_u64(ckpt_dtype_bits(tensors[i].dtype) / 8, 1);
        if (tile->file->memory || !stored_is_local(tile->file, tile->offset) ||
            tile->offset % alignment)
            continue;
        if (mapped != tile->file) {
            mapped = tile->file;
            TRY(stored_map(tile->file, &address, err));
            TRY(dict_own(dict, os_unmap, address, mapped->size, err));
        }
        tensors[i].data = (char *)address + tile->offset;
    }
    return CKPT_OK;
}

ckpt_status ckpt_reader_map(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err)
{
    REQUIRE(dict);
    *dict = NULL;
    REQUIRE(reader);
    /* Verifying by reads turns a bad disk into an error where the map would raise a signal, and
     * buffered ones leave in the cache what the map is about to need. */
    struct io io = io_start(&reader->options);
    io.options.io_mode = CKPT_IO_BUFFERED;
    TRY(catalog_copy(reader, dict, err));
    ckpt_status status = map_aligned(reader, *dict, err);
    if (status == CKPT_OK)
        status = load_rest(reader, *dict, true, &io, err);
    return catalog_finish_copy(status, dict);
}

ckpt_status reader_verify(const ckpt_reader *reader, struct io *io, ckpt_error *err)
{
    struct read_request *requests = request_everything(reader);
    if (!requests)
        return error_no_memory(err);
    ckpt_status status = route_read(requests, ckpt_dict_count(reader->contents), true, io, err);
    mem_free(requests);
    for (size_t i = 0; status == CKPT_OK && i < reader->file_count; i++)
        if (reader->files[i].format->check_rest)
            status = reader->files[i].format->check_rest(&reader->files[i], io, err);
    return status;
}
