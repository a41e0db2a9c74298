/* The directory of a zip archive, and its members as storages. */
#include "format/imported/zip.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "format/little_endian.h"

/* The lengths of the records, without their names, extras and comments. */
enum { LOCAL_HEADER = 30, DIRECTORY_ENTRY = 46, END = 22, END64 = 56, END64_LOCATOR = 20 };

enum { METHOD_STORED = 0, METHOD_DEFLATED = 8, FLAG_ENCRYPTED = 1, EXTRA_ZIP64 = 1 };

struct zip_directory {
    uint64_t offset, size, count;
    uint64_t end; /* where the records after it start */
};

static ckpt_status refuse_directory(ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "the directory of its zip archive is damaged");
}

static ckpt_status read_end(const unsigned char *tail, size_t length, uint64_t tail_at,
                            struct zip_directory *directory, ckpt_error *err)
{
    size_t at = length - END + 1;
    while (at && memcmp(tail + at - 1, "PK\5\6", 4) != 0)
        at--;
    if (!at--)
        return input_cut_off(err);
    *directory = (struct zip_directory){.count = le16_get(tail + at + 10),
                                        .size = le32_get(tail + at + 12),
                                        .offset = le32_get(tail + at + 16),
                                        .end = tail_at + at};
    if (at < END64 + END64_LOCATOR || memcmp(tail + at - END64_LOCATOR, "PK\6\7", 4) != 0)
        return CKPT_OK;
    at -= END64 + END64_LOCATOR;
    *directory = (struct zip_directory){.count = le64_get(tail + at + 32),
                                        .size = le64_get(tail + at + 40),
                                        .offset = le64_get(tail + at + 48),
                                        .end = tail_at + at};
    return memcmp(tail + at, "PK\6\6", 4) == 0 ? CKPT_OK : refuse_directory(err);
}

static ckpt_status find_directory(const struct input *input, struct zip_directory *directory,
                                  ckpt_error *err)
{
    size_t length = min_u64(input->size, END64 + END64_LOCATOR + END + UINT16_MAX);
    if (length < END)
        return input_cut_off(err);
    unsigned char *tail = mem_alloc(length);
    if (!tail)
        return error_no_memory(err);
    ckpt_status status = input_read(input, tail, length, input->size - length, err);
    if (status == CKPT_OK)
        status = read_end(tail, length, input->size - length, directory, err);
    mem_free(tail);
    return status;
}

/* The last of several archives in a row counts its offsets from its own start. */
static ckpt_status explain_offset(const struct input *input, const struct zip_directory *directory,
                                  ckpt_error *err)
{
    char magic[4] = {0};
    uint64_t length = directory->offset + directory->size;
    if (length < directory->end)
        TRY(input_read(input, magic, sizeof magic, directory->end - length, err));
    if (memcmp(magic, ZIP_MAGIC, sizeof magic) != 0)
        return refuse_directory(err);
    return error_set(err, CKPT_WRONG_FORMAT,
                     "this is several zip archives in a row; if torch.distributed.checkpoint wrote "
                     "it, its dcp_to_torch_save makes a file that libckpt reads");
}

/* Each of these fields that is too large for 32 bits stands in an extra. */
static bool read_extras(const unsigned char *at, size_t length, struct zip_member *member)
{
    uint64_t *const fields[] = {&member->size, &member->stored_size, &member->header_at};
    while (length >= 4) {
        size_t size = le16_get(at + 2), used = 0;
        if (size > length - 4)
            return false;
        for (size_t i = 0; le16_get(at) == EXTRA_ZIP64 && i < COUNT_OF(fields); i++) {
            if (*fields[i] != UINT32_MAX || used + 8 > size)
                continue;
            *fields[i] = le64_get(at + 4 + used);
            used += 8;
        }
        at += 4 + size;
        length -= 4 + size;
    }
    return true;
}

static ckpt_status read_entry(struct zip *zip, const unsigned char *at, size_t available,
                              size_t *length, ckpt_error *err)
{
    if (available < DIRECTORY_ENTRY || memcmp(at, "PK\1\2", 4) != 0)
        return refuse_directory(err);
    size_t name_length = le16_get(at + 28), extras = le16_get(at + 30);
    *length = DIRECTORY_ENTRY + name_length + extras + le16_get(at + 32);
    struct zip_member member = {.flags = le16_get(at + 8),
                                .method = le16_get(at + 10),
                                .crc = le32_get(at + 16),
                                .stored_size = le32_get(at + 20),
                                .size = le32_get(at + 24),
                                .header_at = le32_get(at + 42)};
    at += DIRECTORY_ENTRY;
    if (*length > available || memchr(at, '\0', name_length) ||
        !read_extras(at + name_length, extras, &member))
        return refuse_directory(err);
    char *name = arena_zeroed(&zip->arena, name_length + 1, 1);
    if (!name)
        return error_no_memory(err);
    member.name = memcpy(name, at, name_length);
    zip->checksummed |= member.crc != 0;
    names_set(&zip->by_name, member.name, zip->count);
    zip->members[zip->count++] = member;
    return CKPT_OK;
}

static ckpt_status read_entries(struct zip *zip, const struct zip_directory *directory,
                                unsigned char *bytes, ckpt_error *err)
{
    size_t most = directory->size / DIRECTORY_ENTRY;
    if (!bytes || !(zip->members = mem_zeroed(most, sizeof *zip->members)))
        return error_no_memory(err);
    TRY(names_reserve(&zip->by_name, most, err));
    TRY(input_read(zip->input, bytes, directory->size, directory->offset, err));
    for (size_t at = 0, length = 0; at < directory->size; at += length)
        TRY(read_entry(zip, bytes + at, directory->size - at, &length, err));
    /* Some writers let the count wrap around. */
    return (uint16_t)zip->count == (uint16_t)directory->count ? CKPT_OK : refuse_directory(err);
}

ckpt_status zip_parse(const struct input *input, struct zip *zip, ckpt_error *err)
{
    struct zip_directory directory;
    zip->input = input;
    TRY(find_directory(input, &directory, err));
    if (!input_has(input, directory.offset, directory.size))
        return refuse_directory(err);
    if (directory.offset + directory.size != directory.end)
        return explain_offset(input, &directory, err);
    if (directory.size > ZIP_MAX_DIRECTORY)
        return error_set(err, CKPT_LIMIT, "its zip directory is over the limit of %u bytes",
                         ZIP_MAX_DIRECTORY);
    unsigned char *bytes = mem_alloc(directory.size);
    ckpt_status status = read_entries(zip, &directory, bytes, err);
    mem_free(bytes);
    return status;
}

void zip_clear(struct zip *zip)
{
    mem_free(zip->members);
    names_clear(&zip->by_name);
    arena_clear(&zip->arena);
}

struct zip_member *zip_find(const struct zip *zip, const char *name)
{
    size_t position = names_find(&zip->by_name, name);
    return position == NAME_ABSENT ? NULL : &zip->members[position];
}

static ckpt_status refuse_member(const struct zip_member *member, ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "its member %s is not as the archive's directory has it",
                     member->name);
}

/* No CRC covers the directory, so what it says is compared with the member's own header. */
static ckpt_status find_data(const struct zip *zip, const struct zip_member *member,
                             unsigned char *header, size_t length, uint64_t *offset,
                             ckpt_error *err)
{
    if (!header)
        return error_no_memory(err);
    if (!input_has(zip->input, member->header_at, length))
        return refuse_member(member, err);
    TRY(input_read(zip->input, header, length, member->header_at, err));
    *offset = member->header_at + length + le16_get(header + 28);
    bool agrees = memcmp(header, ZIP_MAGIC, 4) == 0 && le16_get(header + 8) == member->method &&
                  !((le16_get(header + 6) ^ member->flags) & FLAG_ENCRYPTED) &&
                  le16_get(header + 26) == length - LOCAL_HEADER &&
                  memcmp(header + LOCAL_HEADER, member->name, length - LOCAL_HEADER) == 0;
    return agrees && input_has(zip->input, *offset, member->stored_size)
               ? CKPT_OK
               : refuse_member(member, err);
}

static ckpt_status describe(const struct zip *zip, const struct zip_member *member,
                            struct storage *storage, ckpt_error *err)
{
    bool deflated = member->method == METHOD_DEFLATED;
    *storage = (struct storage){.input = zip->input,
                                .stored_size = member->stored_size,
                                .size = member->size,
                                .encoding = deflated ? STORAGE_DEFLATED : STORAGE_RAW,
                                .member = zip->checksummed ? member->name : NULL,
                                .crc = member->crc};
    size_t length = LOCAL_HEADER + strlen(member->name);
    unsigned char *header = mem_alloc(length);
    ckpt_status status = find_data(zip, member, header, length, &storage->offset, err);
    mem_free(header);
    TRY(status);
    if (member->flags & FLAG_ENCRYPTED || (!deflated && member->method != METHOD_STORED))
        return error_set(
            err, CKPT_WRONG_FORMAT,
            "its member %s is %s; unpack the archive, and zip it again without that", member->name,
            member->flags & FLAG_ENCRYPTED ? "encrypted" : "compressed, but not with deflate");
    bool fits = deflated ? member->size / STORAGE_MOST_DEFLATION <= member->stored_size
                         : member->size == member->stored_size;
    return fits ? CKPT_OK : refuse_member(member, err);
}

ckpt_status zip_open(struct zip *zip, struct zip_member *member, ckpt_error *err)
{
    if (member->storage)
        return CKPT_OK;
    struct storage *storage = arena_zeroed(&zip->arena, 1, sizeof *storage);
    if (!storage)
        return error_no_memory(err);
    TRY(describe(zip, member, storage, err));
    if (storage->encoding == STORAGE_RAW && storage->size > STORAGE_PIECE &&
        !(storage->piece_crcs = arena_zeroed(&zip->arena, storage->size / STORAGE_PIECE + 1,
                                             sizeof *storage->piece_crcs)))
        return error_no_memory(err);
    member->storage = storage;
    return CKPT_OK;
}

ckpt_status zip_check(const struct zip *zip, const struct zip_member *member, ckpt_error *err)
{
    if (member->storage)
        return storage_check(member->storage, err);
    struct storage storage;
    TRY(describe(zip, member, &storage, err));
    return storage_check(&storage, err);
}
