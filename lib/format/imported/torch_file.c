/* The two containers of torch.save: where the pickle is, and where its storages are. */
#include "format/imported/torch_file.h"

#include "base/alloc.h"
#include "format/imported/pickled_state.h"
#include "format/imported/torch_tensor.h"
#include "format/little_endian.h"

struct torch_archive {
    struct zip *zip;
    const char *folder; /* the pickle's name, which starts with it */
    int folder_length;
};

/* Sets `storage` to NULL if there is no such member. */
static ckpt_status open_member(const struct torch_archive *archive, const char *subfolder,
                               const char *name, struct storage **storage, ckpt_error *err)
{
    char *path = mem_format("%.*s/%s%s", archive->folder_length, archive->folder, subfolder, name);
    if (!path)
        return error_no_memory(err);
    struct zip_member *member = zip_find(archive->zip, path);
    mem_free(path);
    if (member)
        TRY(zip_open(archive->zip, member, err));
    *storage = member ? member->storage : NULL;
    return CKPT_OK;
}

static ckpt_status refuse_absent_storage(const char *key, ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "its storage \"%s\" is not in the file", key);
}

static ckpt_status find_member(void *archive, const char *key, struct storage **storage,
                               ckpt_error *err)
{
    TRY(open_member(archive, "data/", key, storage, err));
    return *storage ? CKPT_OK : refuse_absent_storage(key, err);
}

static ckpt_status read_all(struct storage *storage, void *buffer, ckpt_error *err)
{
    struct cursor *cursor = NULL;
    ckpt_status status = storage_read(storage, &cursor, buffer, storage->size, 0, err);
    cursor_free(cursor);
    return status;
}

/* Before PyTorch 2.1 it was not recorded, and torch too takes such a file to be little-endian. */
static ckpt_status read_byte_order(const struct torch_archive *archive, bool *big_endian,
                                   ckpt_error *err)
{
    char order[sizeof "little"] = "";
    struct storage *storage;
    TRY(open_member(archive, "", "byteorder", &storage, err));
    if (!storage)
        return CKPT_OK;
    if (storage->size < sizeof order)
        TRY(read_all(storage, order, err));
    *big_endian = strcmp(order, "big") == 0;
    if (!*big_endian && strcmp(order, "little") != 0)
        return error_set(err, CKPT_DAMAGED, "its byte order is neither little nor big");
    return CKPT_OK;
}

static ckpt_status parse_member(struct imported *file, struct storage *storage,
                                struct pickle *pickle, ckpt_error *err)
{
    if (storage->encoding != STORAGE_RAW && storage->size > TORCH_MAX_INFLATED_PICKLE)
        return error_set(err, CKPT_LIMIT, "its compressed pickle is over the limit of %u bytes",
                         TORCH_MAX_INFLATED_PICKLE);
    TRY(storage_check(storage, err));
    if (storage->encoding == STORAGE_RAW)
        return pickle_parse(&file->input, storage->offset, storage->offset + storage->size, pickle,
                            err);
    unsigned char *bytes = mem_alloc(storage->size);
    file->inflated = (struct input){.memory = bytes, .size = storage->size};
    TRY(bytes ? read_all(storage, bytes, err) : error_no_memory(err));
    return pickle_parse(&file->inflated, 0, storage->size, pickle, err);
}

ckpt_status torch_parse_archive(struct imported *file, struct zip_member *member, ckpt_error *err)
{
    struct torch_archive archive = {&file->zip, member->name, (int)strcspn(member->name, "/")};
    struct pickle pickle = {0};
    struct pickled pickled = {&pickle, &file->arrays, find_member, &archive, false};
    TRY(read_byte_order(&archive, &pickled.big_endian, err));
    TRY(zip_open(&file->zip, member, err));
    ckpt_status status = parse_member(file, member->storage, &pickle, err);
    if (status == CKPT_OK)
        status = pickled_list(file, &pickled, err);
    pickle_clear(&pickle);
    return status;
}

/* A magic number, a version and facts about the system come before the two that matter. */
enum { LEADING_PICKLES = 3 };

struct torch_pickles {
    struct pickle state, keys;
    struct names by_key; /* positions among the persistent ids of `state`, and so in `storages` */
    struct storage *storages;
};

static ckpt_status find_listed(void *context, const char *key, struct storage **storage,
                               ckpt_error *err)
{
    const struct torch_pickles *pickles = context;
    size_t position = names_find(&pickles->by_key, key);
    *storage = position == NAME_ABSENT ? NULL : &pickles->storages[position];
    return *storage && (*storage)->input ? CKPT_OK : refuse_absent_storage(key, err);
}

/* Each storage is its number of elements and then those, little-endian on every machine. */
static ckpt_status place_storage(const struct input *input, struct torch_pickles *pickles,
                                 const char *key, uint64_t *offset, ckpt_error *err)
{
    size_t position = key ? names_find(&pickles->by_key, key) : NAME_ABSENT;
    struct torch_storage described;
    unsigned char count[8];
    if (position == NAME_ABSENT ||
        !torch_read_storage(pickles->state.persistent[position], &described))
        return error_set(err, CKPT_DAMAGED, "it lists a storage that its pickle does not describe");
    TRY(input_read(input, count, sizeof count, *offset, err));
    if (le64_get(count) != described.elements)
        return error_set(err, CKPT_DAMAGED, "its storage \"%s\" is given two sizes", key);
    struct storage *storage = &pickles->storages[position];
    storage->input = input;
    storage->offset = *offset + sizeof count;
    storage->size = storage->stored_size = described.bytes;
    *offset = storage->offset + storage->size;
    return input_has(input, storage->offset, storage->size) ? CKPT_OK : input_cut_off(err);
}

static ckpt_status place_storages(struct imported *file, struct torch_pickles *pickles,
                                  ckpt_error *err)
{
    const struct pickle *state = &pickles->state;
    const struct pickle_value *keys = pickles->keys.root;
    if (!pickle_is_sequence(keys))
        return error_set(err, CKPT_DAMAGED, "it has no list of its storages");
    pickles->storages =
        arena_zeroed(&file->arrays.arena, state->persistent_count, sizeof *pickles->storages);
    if (!pickles->storages)
        return error_no_memory(err);
    TRY(names_reserve(&pickles->by_key, state->persistent_count, err));
    for (size_t i = state->persistent_count; i-- > 0;) {
        struct torch_storage described;
        if (torch_read_storage(state->persistent[i], &described))
            names_set(&pickles->by_key, described.key, i);
    }
    uint64_t offset = pickles->keys.end;
    for (size_t i = 0; i < keys->count; i++)
        TRY(place_storage(&file->input, pickles, pickle_text(keys->items[i]), &offset, err));
    if (offset < file->input.size)
        sample_add(&file->arrays.left_out, "what follows the first save", NULL);
    return CKPT_OK;
}

static ckpt_status read_pickles(struct imported *file, struct torch_pickles *pickles,
                                ckpt_error *err)
{
    const struct input *input = &file->input;
    for (int i = 0; i <= LEADING_PICKLES; i++) {
        uint64_t begin = pickles->state.end;
        pickle_clear(&pickles->state);
        TRY(pickle_parse(input, begin, input->size, &pickles->state, err));
    }
    TRY(pickle_parse(input, pickles->state.end, input->size, &pickles->keys, err));
    TRY(place_storages(file, pickles, err));
    return pickled_list(
        file, &(struct pickled){&pickles->state, &file->arrays, find_listed, pickles, false}, err);
}

ckpt_status torch_parse_pickles(struct imported *file, ckpt_error *err)
{
    struct torch_pickles pickles = {0};
    ckpt_status status = read_pickles(file, &pickles, err);
    pickle_clear(&pickles.state);
    pickle_clear(&pickles.keys);
    names_clear(&pickles.by_key);
    return status;
}
