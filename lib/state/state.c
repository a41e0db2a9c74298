/* Building a ckpt_state, and the rules for names that become file names. */
#include "state/state.h"

#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "format/run/manifest.h"
#include "format/safetensors/index.h"
#include "io/local.h"
#include "os/folder.h"
#include "tensor/dict.h"

/* With any suffix of a shard or an index, it is still a file name of at most 255 bytes. */
#define ITEM_NAME_MAX 200

#define ITEM_FLAGS                                                                                 \
    (ROLE_MASK | CKPT_ITEM_OPTIONAL | CKPT_ITEM_ALLOCATE | CKPT_ITEM_GROW | CKPT_ITEM_PER_RANK)

/* What follows `prefix` in `text`. NULL if `text` starts otherwise, or is NULL. */
static const char *after(const char *text, const char *prefix)
{
    return text && text_starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

static const char *after_digits(const char *text)
{
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits ? text + digits : NULL;
}

/* The same, for a prefix such as "-00001-of-00004". */
static const char *after_shard_number(const char *text)
{
    return after_digits(after(after_digits(after(text, "-")), "-of-"));
}

static const char *after_rank(const char *text)
{
    return after_digits(after(text, RANK_INFIX));
}

static bool ends_component(const char *rest)
{
    return rest && (*rest == '\0' || *rest == '/');
}

static bool ends_item_file(const char *rest, const char *suffix)
{
    return ends_component(after(rest, suffix)) ||
           ends_component(after(after(rest, suffix), INDEX_SUFFIX)) ||
           ends_component(after(after_shard_number(rest), suffix)) ||
           ends_component(after(after_rank(rest), suffix));
}

/* Whether the relative path `file` is, or lies under, a name that saving `item` may use. */
static bool collides(const char *item, const char *file)
{
    const char *rest = after(file, item);
    return ends_item_file(rest, TENSOR_SUFFIX) || ends_item_file(rest, COMPRESSED_SUFFIX);
}

static ckpt_status check_apart(const char *item, const char *file, ckpt_error *err)
{
    if (collides(item, file))
        return error_set(
            err, CKPT_EXISTS,
            "the attached \"%s\" collides with the files of the item \"%s\"; rename one", file,
            item);
    return CKPT_OK;
}

static const char *item_name_fault(const char *name)
{
    if (name[0] == '.')
        return "starts with a dot";
    for (const char *at = name; *at; at++) {
        const char *rest = after_shard_number(at);
        if (rest && !*rest)
            return "ends as the name of a shard does";
        rest = after_rank(at);
        if (rest && !*rest)
            return "ends as the name of a rank's file does";
        if (*at == '/')
            return "has a slash";
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            return "has a control character";
    }
    return NULL;
}

ckpt_status state_check_item_name(const char *name, ckpt_error *err)
{
    TRY(manifest_check_name(name, "an item", err));
    if (strlen(name) > ITEM_NAME_MAX)
        return error_set(err, CKPT_LIMIT, "an item's name is over the limit of %d bytes: \"%s\"",
                         ITEM_NAME_MAX, name);
    const char *fault = item_name_fault(name);
    if (fault)
        return error_set(err, CKPT_INVALID,
                         "an item's name becomes a file name, but this %s: \"%s\"", fault, name);
    return CKPT_OK;
}

static ckpt_status check_file_name(const ckpt_state *state, const char *name, ckpt_error *err)
{
    TRY(manifest_check_name(name, "an attached file", err));
    if (!path_stays_inside(name))
        return error_set(err, CKPT_INVALID,
                         "cannot attach as \"%s\": give a name inside the checkpoint, without "
                         "a leading slash, \".\" or \"..\"",
                         name);
    if (ends_component(after(name, MANIFEST_NAME)))
        return error_set(err, CKPT_INVALID,
                         "cannot attach as \"%s\": " MANIFEST_NAME " is the checkpoint's manifest",
                         name);
    for (size_t i = 0; i < state->item_count; i++)
        TRY(check_apart(state->items[i].name, name, err));
    return CKPT_OK;
}

static ckpt_status check_flags(uint32_t flags, const char *name, ckpt_error *err)
{
    TRY(sized_check_flags(flags, ITEM_FLAGS, "ckpt_item_flag", err));
    if (__builtin_popcount(flags & ROLE_MASK) > 1)
        return error_set(err, CKPT_INVALID, "\"%s\" cannot be both weights and training state",
                         name);
    if ((flags & CKPT_ITEM_ALLOCATE) && (flags & CKPT_ITEM_GROW))
        return error_set(err, CKPT_INVALID, "\"%s\" cannot both grow and be replaced", name);
    return CKPT_OK;
}

ckpt_state *ckpt_state_new(void)
{
    return mem_zeroed(1, sizeof(ckpt_state));
}

static void file_clear(struct state_file *file)
{
    mem_free(file->name);
    mem_free(file->path);
    mem_free(file->bytes);
}

void state_forget_metrics(ckpt_state *state)
{
    while (state->metric_count)
        mem_free(state->metrics[--state->metric_count].name);
}

void state_forget_loads(ckpt_state *state)
{
    for (size_t i = 0; state && i < state->item_count; i++)
        state->items[i].loaded = false;
}

void ckpt_state_free(ckpt_state *state)
{
    if (!state)
        return;
    for (size_t i = 0; i < state->item_count; i++) {
        mem_free(state->items[i].name);
        ckpt_dict_free(state->items[i].dict);
    }
    for (size_t i = 0; i < state->file_count; i++)
        file_clear(&state->files[i]);
    state_forget_metrics(state);
    metadata_clear(&state->metadata);
    mem_free(state->items);
    mem_free(state->files);
    mem_free(state->metrics);
    mem_free(state);
}

static struct state_item *find_item(const ckpt_state *state, const char *name)
{
    for (size_t i = 0; i < state->item_count; i++) {
        if (strcmp(state->items[i].name, name) == 0)
            return &state->items[i];
    }
    return NULL;
}

static ckpt_status check_item_is_new(const ckpt_state *state, const char *name, ckpt_error *err)
{
    if (find_item(state, name))
        return error_set(err, CKPT_EXISTS, "the state already has an item \"%s\"", name);
    for (size_t i = 0; i < state->file_count; i++)
        TRY(check_apart(name, state->files[i].name, err));
    return CKPT_OK;
}

ckpt_status ckpt_state_add(ckpt_state *state, const char *name, ckpt_dict *dict, uint32_t flags,
                           ckpt_error *err)
{
    REQUIRE(state);
    REQUIRE(name);
    REQUIRE(dict);
    TRY(state_check_item_name(name, err));
    TRY(check_flags(flags, name, err));
    TRY(check_item_is_new(state, name, err));
    TRY(MEM_RESERVE(state->items, state->item_capacity, state->item_count + 1, err));
    char *copy = mem_string(name);
    if (!copy)
        return error_no_memory(err);
    if (!(flags & ROLE_MASK))
        flags |= ckpt_item_default_role(name);
    state->items[state->item_count++] =
        (struct state_item){.name = copy, .dict = dict_retain(dict), .flags = flags};
    return CKPT_OK;
}

static ckpt_status find_allocating_item(ckpt_state *state, const char *item,
                                        struct state_item **found, ckpt_error *err)
{
    *found = find_item(state, item);
    if (!*found)
        return error_set(err, CKPT_NOT_FOUND, "the state has no item \"%s\"; add it first", item);
    if (!((*found)->flags & (CKPT_ITEM_ALLOCATE | CKPT_ITEM_GROW)))
        return error_set(err, CKPT_INVALID,
                         "a resume allocates nothing for \"%s\"; add it with CKPT_ITEM_ALLOCATE or "
                         "CKPT_ITEM_GROW",
                         item);
    return CKPT_OK;
}

ckpt_status ckpt_state_place_tensors(ckpt_state *state, const char *item, ckpt_place_fn place,
                                     void *context, ckpt_error *err)
{
    REQUIRE(state);
    REQUIRE(item);
    REQUIRE(place);
    struct state_item *found = NULL;
    TRY(find_allocating_item(state, item, &found, err));
    found->place = place;
    found->place_context = context;
    return CKPT_OK;
}

ckpt_status ckpt_state_choose_blocks(ckpt_state *state, const char *item, ckpt_block_fn choose,
                                     void *context, ckpt_error *err)
{
    REQUIRE(state);
    REQUIRE(item);
    REQUIRE(choose);
    struct state_item *found = NULL;
    TRY(find_allocating_item(state, item, &found, err));
    if (found->flags & CKPT_ITEM_PER_RANK)
        return error_set(err, CKPT_INVALID,
                         "each rank has all of its own \"%s\", so there are no blocks to choose",
                         item);
    found->choose = choose;
    found->choose_context = context;
    return CKPT_OK;
}

ckpt_status ckpt_state_set_check(ckpt_state *state, ckpt_check_fn check, void *context,
                                 ckpt_error *err)
{
    REQUIRE(state);
    state->check = check;
    state->check_context = context;
    return CKPT_OK;
}

int32_t ckpt_state_was_loaded(const ckpt_state *state, const char *item)
{
    const struct state_item *found = state && item ? find_item(state, item) : NULL;
    return found && found->loaded;
}

static ckpt_status attach(ckpt_state *state, const char *name, const char *path, const void *bytes,
                          size_t length, uint32_t flags, ckpt_error *err)
{
    TRY(check_file_name(state, name, err));
    TRY(check_flags(flags, name, err));
    if (flags & ~ROLE_MASK)
        return error_set(err, CKPT_INVALID, "the attached \"%s\" takes a role and no other flag",
                         name);
    TRY(MEM_RESERVE(state->files, state->file_capacity, state->file_count + 1, err));
    struct state_file file = {.name = mem_string(name),
                              .path = path ? mem_string(path) : NULL,
                              .bytes = bytes ? mem_copy(bytes, length) : NULL,
                              .length = length,
                              .role = flags ? flags : CKPT_ITEM_WEIGHTS};
    if (!file.name || (path && !file.path) || (bytes && !file.bytes)) {
        file_clear(&file);
        return error_no_memory(err);
    }
    size_t at = 0;
    while (at < state->file_count && strcmp(state->files[at].name, name) != 0)
        at++;
    if (at < state->file_count)
        file_clear(&state->files[at]);
    else
        state->file_count++;
    state->files[at] = file;
    return CKPT_OK;
}

ckpt_status ckpt_state_attach(ckpt_state *state, const char *name, const char *path, uint32_t flags,
                              ckpt_error *err)
{
    REQUIRE(state);
    if (!path) {
        REQUIRE(name);
        return attach(state, name, NULL, NULL, 0, flags, err);
    }
    struct path given;
    struct path absolute;
    TRY(local_check_path(path, err));
    TRY(path_set(&given, path, err));
    TRY(os_absolute(&absolute, given.text, err));
    return attach(state, name ? name : path_name(given.text), absolute.text, NULL, 0, flags, err);
}

ckpt_status ckpt_state_attach_bytes(ckpt_state *state, const char *name, const void *bytes,
                                    uint64_t length, uint32_t flags, ckpt_error *err)
{
    REQUIRE(state);
    REQUIRE(name);
    if (length)
        REQUIRE(bytes);
    if (length != (size_t)length)
        return error_no_memory(err);
    return attach(state, name, NULL, length ? bytes : "", (size_t)length, flags, err);
}

ckpt_status ckpt_state_set_metadata(ckpt_state *state, const char *key, const char *value,
                                    ckpt_error *err)
{
    REQUIRE(state);
    REQUIRE(key);
    return metadata_set(&state->metadata, key, value, err);
}
