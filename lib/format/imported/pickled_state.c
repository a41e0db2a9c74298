/* Choosing an entry of a pickled state, and giving each array in it a dotted name. */
#include "format/imported/pickled_state.h"

#include "base/checked.h"
#include "format/imported/paddle.h"
#include "format/imported/pickle_key.h"
#include "format/imported/torch_tensor.h"
#include "tensor/nodes.h"

/* Containers that are shared multiply the ways through a pickle. A step is a value, or so many
 * bytes of a name. */
enum { STEPS_PER_VALUE = 64, FREE_STEPS = 100000, MOST_STEPS = 64000000, BYTES_PER_STEP = 64 };

struct state_walk {
    const struct pickled *pickled;
    ckpt_error *err;
    struct text name;
    unsigned depth;
    uint64_t steps_left;
    bool by_paddle;         /* so that uint16 stands for bfloat16 */
    struct array_axes axes; /* of the array at hand */
};

/* What a container holds. */
struct children {
    struct pickle_value *of;
    size_t count;
    bool keyed;
    bool in_pairs; /* `of` is a list of [key, value]: how Python 2 pickles an OrderedDict */
};

static struct pickle_value *without_tuple_call(struct pickle_value *value)
{
    struct pickle_value *argument = pickle_argument(value, 0);
    return pickle_is_builtin_call(value, "tuple") && pickle_is_sequence(argument) ? argument
                                                                                  : value;
}

static bool find_children(struct pickle_value *value, struct children *children)
{
    struct pickle_value *argument = pickle_argument(value, 0);
    bool is_dict = !value->count && (strcmp(pickle_maker(value), "collections.OrderedDict") == 0 ||
                                     strcmp(pickle_maker(value), "collections.Counter") == 0);
    struct pickle_value *of = is_dict && argument ? argument : value;
    *children = (struct children){.of = of,
                                  .count = pickle_is_mapping(of) ? of->count / 2 : of->count,
                                  .keyed = is_dict || pickle_is_mapping(of),
                                  .in_pairs = is_dict && pickle_is_sequence(of)};
    return children->keyed || pickle_is_sequence(of);
}

static struct pickle_value *key_at(const struct children *children, size_t index)
{
    return children->in_pairs ? pickle_item(children->of->items[index], 0)
                              : children->of->items[2 * index];
}

static struct pickle_value *child_at(const struct children *children, size_t index)
{
    if (children->in_pairs)
        return pickle_item(children->of->items[index], 1);
    return children->of->items[children->keyed ? 2 * index + 1 : index];
}

static ckpt_status spend(struct state_walk *walk, uint64_t steps)
{
    if (walk->name.failed)
        return error_no_memory(walk->err);
    if (steps > walk->steps_left)
        return error_set(
            walk->err, CKPT_LIMIT,
            "its pickle repeats its containers so often that they expand past the limit");
    walk->steps_left -= steps;
    return CKPT_OK;
}

static const char *current_name(const struct state_walk *walk)
{
    return walk->depth ? walk->name.bytes : ROOT_NAME;
}

static ckpt_status leave_out(struct state_walk *walk, const char *kind)
{
    sample_add(&walk->pickled->arrays->left_out, current_name(walk), kind);
    return CKPT_OK;
}

/* Given the `status` of reading `array`. */
static ckpt_status add_array(struct state_walk *walk, struct array array, bool by_paddle,
                             ckpt_status status)
{
    if (status == CKPT_OK && !array.tensor.dtype)
        return leave_out(walk, NULL);
    if (by_paddle && array.tensor.dtype == CKPT_U16)
        array.tensor.dtype = CKPT_BF16;
    if (status == CKPT_OK)
        status = arrays_add(walk->pickled->arrays, current_name(walk), array, walk->err);
    if (status != CKPT_OK)
        return error_prepend(walk->err, status, "\"%.200s\": ", current_name(walk));
    return CKPT_OK;
}

static bool may_be_paddles(const struct state_walk *walk)
{
    return !walk->pickled->find_storage;
}

/* Adds a child's key or position to the name. False if the key has no spelling. */
static bool descend(struct state_walk *walk, const struct children *parent, size_t index)
{
    text_add(&walk->name, walk->depth++ ? "." : "");
    if (parent->keyed)
        return pickle_spell_key(&walk->name, key_at(parent, index));
    text_format(&walk->name, "%zu", index);
    return true;
}

static void ascend(struct state_walk *walk, size_t length)
{
    walk->name.length = length;
    walk->depth--;
}

static ckpt_status visit(struct state_walk *walk, struct pickle_value *value);

static ckpt_status join_splits(struct state_walk *walk, const struct pickle_value *mapping,
                               struct pickle_value *value)
{
    struct children splits;
    if (!find_children(value, &splits) || !splits.keyed)
        return CKPT_OK;
    for (size_t i = 0, length = walk->name.length; i < splits.count; i++) {
        struct array array = {0};
        const struct pickle_value *split = child_at(&splits, i);
        descend(walk, &splits, i);
        TRY(spend(walk, (paddle_count_slices(split) + 1ULL) * mapping->count));
        ckpt_status status =
            paddle_join(walk->pickled, mapping, split, &array, &walk->axes, walk->err);
        TRY(add_array(walk, array, walk->by_paddle, status));
        ascend(walk, length);
    }
    return CKPT_OK;
}

static bool is_paddles_own(const struct pickle_value *key, bool has_splits)
{
    return pickle_says(key, PADDLE_NAMES) || pickle_says(key, PADDLE_SPLITS) ||
           (has_splits && pickle_text(key) && strstr(key->text, PADDLE_SLICE_MARK));
}

static ckpt_status visit_children(struct state_walk *walk, const struct children *children)
{
    bool is_paddles = may_be_paddles(walk) && pickle_is_mapping(children->of);
    struct pickle_value *splits = is_paddles ? pickle_find(children->of, PADDLE_SPLITS) : NULL;
    walk->by_paddle |= is_paddles && pickle_find(children->of, PADDLE_NAMES);
    TRY(spend(walk, children->count));
    if (splits)
        TRY(join_splits(walk, children->of, splits));
    for (size_t i = 0, length = walk->name.length; i < children->count; i++) {
        if (is_paddles && is_paddles_own(key_at(children, i), splits != NULL))
            continue;
        bool named = descend(walk, children, i) && child_at(children, i);
        text_add(&walk->name, named ? "" : "?");
        TRY(spend(walk, (walk->name.length - length) / BYTES_PER_STEP));
        TRY(named ? visit(walk, child_at(children, i)) : leave_out(walk, "its key has no name"));
        ascend(walk, length);
    }
    return CKPT_OK;
}

static ckpt_status visit_container(struct state_walk *walk, const struct children *children)
{
    if (children->of->marked)
        return leave_out(walk, "it contains itself");
    if (walk->depth >= CKPT_TREE_MAX_DEPTH)
        return error_set(walk->err, CKPT_LIMIT, "its state is nested over the limit of %d deep",
                         CKPT_TREE_MAX_DEPTH);
    bool by_paddle = walk->by_paddle;
    children->of->marked = true;
    TRY(visit_children(walk, children));
    children->of->marked = false;
    walk->by_paddle = by_paddle;
    return CKPT_OK;
}

static ckpt_status visit(struct state_walk *walk, struct pickle_value *value)
{
    struct array array = {0};
    struct children children;
    /* Others have pairs of a name and an array too, but only Paddle makes them by a call. */
    bool unwraps = may_be_paddles(walk) && (walk->by_paddle || pickle_is(value, PICKLE_OBJECT));
    value = without_tuple_call(value);
    const struct pickle_value *wrapped = unwraps ? paddle_unwrap(value) : NULL;
    ckpt_status status;
    if (torch_is_tensor(value))
        status = torch_read_tensor(walk->pickled, value, &array, &walk->axes, walk->err);
    else if (wrapped || pickled_is_ndarray(value))
        status = pickled_read_ndarray(walk->pickled, wrapped ? wrapped : value, &array, &walk->axes,
                                      walk->err);
    else if (find_children(value, &children))
        return visit_container(walk, &children);
    else
        return leave_out(walk, pickle_class(value));
    return add_array(walk, array, walk->by_paddle || wrapped, status);
}

static struct pickle_value *find_entry(const struct children *root, const char *name)
{
    for (size_t i = 0; root->keyed && i < root->count; i++)
        if (pickle_says(key_at(root, i), name))
            return child_at(root, i);
    return NULL;
}

static bool is_keyed(struct pickle_value *value)
{
    struct children children;
    return value && find_children(value, &children) && children.keyed;
}

/* A whole module counts, so that it is refused, and the optimizer beside it not taken instead. */
static const char *find_weights(const struct children *root)
{
    static const char *const usual[] = {WEIGHTS_ENTRIES};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        struct pickle_value *entry = find_entry(root, usual[i]);
        if (is_keyed(entry) ||
            (pickle_is(entry, PICKLE_OBJECT) && pickle_find(entry->state, "_modules")))
            return usual[i];
    }
    return NULL;
}

static ckpt_status choose_entry(struct imported *file, struct pickle_value **chosen,
                                ckpt_error *err)
{
    struct children root, children;
    find_children(*chosen, &root);
    const char *name = file->item ? file->item : find_weights(&root);
    for (size_t i = 0; root.keyed && i < root.count; i++) {
        const char *key = pickle_text(key_at(&root, i));
        struct pickle_value *child = child_at(&root, i);
        if (key)
            sample_add(&file->keys, key, NULL);
        if (key && child && name && strcmp(key, name) != 0 && strcmp(name, ENTRY_ALL) != 0 &&
            (find_children(child, &children) ? children.count > 0
                                             : pickle_is(child, PICKLE_OBJECT)))
            sample_add(&file->passed_over, key, NULL);
    }
    if (!name || strcmp(name, ENTRY_ALL) == 0)
        return CKPT_OK;
    if (!(*chosen = find_entry(&root, name)))
        return imported_refuse_item(file, err);
    file->entry = arena_string(&file->arrays.arena, name);
    return file->entry ? CKPT_OK : error_no_memory(err);
}

static ckpt_status refuse_object(const struct imported *file, const char *class_name,
                                 ckpt_error *err)
{
    return error_set(
        err, CKPT_WRONG_FORMAT,
        "%s is a whole %s, and making that could run code; if you trust the file, load "
        "it yourself and save its state_dict() or its arrays",
        file->entry ? "that entry" : "this", class_name);
}

ckpt_status pickled_list(struct imported *file, const struct pickled *pickled, ckpt_error *err)
{
    struct pickle_value *root = pickled->pickle->root, *chosen = root;
    TRY(choose_entry(file, &chosen, err));
    struct state_walk walk = {
        .pickled = pickled,
        .err = err,
        .steps_left =
            min_u64(FREE_STEPS + STEPS_PER_VALUE * pickled->pickle->references, MOST_STEPS)};
    walk.by_paddle = may_be_paddles(&walk) &&
                     (paddle_is_file_name(file->path) || pickle_find(root, PADDLE_NAMES));
    ckpt_status status = visit(&walk, chosen);
    text_clear(&walk.name);
    TRY(status);
    if (!file->arrays.count && pickle_is(chosen, PICKLE_OBJECT) && chosen->state &&
        !chosen->count && !pickled_is_ndarray(chosen) &&
        !text_starts_with(pickle_class(chosen), "collections."))
        return refuse_object(file, pickle_class(chosen), err);
    return CKPT_OK;
}

ckpt_status pickled_parse_file(struct imported *file, ckpt_error *err)
{
    struct pickle pickle = {.latin1 = true}; /* as Paddle loads it */
    ckpt_status status = pickle_parse(&file->input, 0, file->input.size, &pickle, err);
    if (status == CKPT_OK)
        status =
            pickled_list(file, &(struct pickled){.pickle = &pickle, .arrays = &file->arrays}, err);
    if (status == CKPT_OK && pickle.end < file->input.size)
        sample_add(&file->arrays.left_out, "what follows the first pickle", NULL);
    pickle_clear(&pickle);
    return status;
}
