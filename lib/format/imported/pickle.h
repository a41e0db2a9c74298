/* A Python pickle as data. What it would import, call or build is only recorded. */
#pragma once

#include "format/imported/input.h"
#include "tensor/arena.h"

#define PICKLE_MAX_VALUES 16000000

/* Longer strings are left in the input: they are the bytes of arrays. */
#define PICKLE_MAX_TEXT 4096

enum pickle_kind {
    PICKLE_NONE,
    PICKLE_BOOL,       /* `integer` */
    PICKLE_INTEGER,    /* `integer` */
    PICKLE_FLOAT,      /* `number` */
    PICKLE_TEXT,       /* `offset` and `length`, and `text` unless it is long */
    PICKLE_OLD_STRING, /* likewise; Python 2 has it for both text and bytes */
    PICKLE_BYTES,      /* `offset` and `length` */
    PICKLE_TUPLE,      /* `items` */
    PICKLE_LIST,       /* `items` */
    PICKLE_DICT,       /* `items`: keys and values in turn */
    PICKLE_GLOBAL,     /* `text`, as "module.name" */
    PICKLE_OBJECT,     /* `callable`, `arguments` and any `state`; `items` as `filled_as` says */
    PICKLE_PERSISTENT, /* `arguments`: the id of something that is stored outside the pickle */
    PICKLE_OTHER,      /* a set, a huge integer, or whatever else holds no tensor */
};

struct pickle_value {
    uint8_t kind;
    uint8_t filled_as; /* PICKLE_LIST, PICKLE_DICT or PICKLE_NONE */
    bool marked;       /* for the caller */
    uint32_t count, capacity;
    struct pickle_value **items;
    union {
        int64_t integer;
        double number;
        struct {
            const char *text; /* as the API spells it, but not checked */
            uint64_t offset, length;
        };
        struct {
            struct pickle_value *callable, *arguments, *state;
        };
    };
};

/* Start from {0}. Values may be shared, and may contain themselves. */
struct pickle {
    bool latin1; /* the caller may set it: Python 2's strings are Latin-1, and not UTF-8 */
    const struct input *input;
    struct pickle_value *root;
    uint64_t end;        /* in the input */
    uint64_t references; /* how often it has named a value */
    struct pickle_value **persistent;
    size_t persistent_count, persistent_capacity;
    struct arena arena;
};

/* Parses the pickle at `begin`, which must end by `limit`. Clear it whether or not that succeeds.
 */
MUST_CHECK ckpt_status pickle_parse(const struct input *input, uint64_t begin, uint64_t limit,
                                    struct pickle *pickle, ckpt_error *err);
void pickle_clear(struct pickle *pickle);

/* Each of the following takes NULL, and gives NULL or false for a value of another kind. */

static inline bool pickle_is(const struct pickle_value *value, enum pickle_kind kind)
{
    return value && value->kind == kind;
}

static inline const char *pickle_text(const struct pickle_value *value)
{
    return pickle_is(value, PICKLE_TEXT) || pickle_is(value, PICKLE_OLD_STRING) ? value->text
                                                                                : NULL;
}

static inline bool pickle_says(const struct pickle_value *value, const char *text)
{
    return pickle_text(value) && strcmp(value->text, text) == 0;
}

static inline const char *pickle_global(const struct pickle_value *value)
{
    return pickle_is(value, PICKLE_GLOBAL) ? value->text : NULL;
}

/* Whether it is a list or a tuple, or has been filled like a list. */
static inline bool pickle_is_sequence(const struct pickle_value *value)
{
    return value && value->filled_as == PICKLE_LIST;
}

static inline bool pickle_is_mapping(const struct pickle_value *value)
{
    return value && value->filled_as == PICKLE_DICT;
}

static inline struct pickle_value *pickle_item(const struct pickle_value *sequence, size_t index)
{
    return pickle_is_sequence(sequence) && index < sequence->count ? sequence->items[index] : NULL;
}

/* The name of the class or function that would make an object; "" for any other value. */
static inline const char *pickle_maker(const struct pickle_value *value)
{
    const char *name = pickle_is(value, PICKLE_OBJECT) ? pickle_global(value->callable) : NULL;
    return name ? name : "";
}

static inline struct pickle_value *pickle_argument(const struct pickle_value *object, size_t index)
{
    return pickle_is(object, PICKLE_OBJECT) ? pickle_item(object->arguments, index) : NULL;
}

/* Gives an integer that is not negative. */
static inline bool pickle_size(const struct pickle_value *value, uint64_t *size)
{
    bool fits = pickle_is(value, PICKLE_INTEGER) && value->integer >= 0;
    *size = fits ? (uint64_t)value->integer : 0;
    return fits;
}

struct pickle_value *pickle_find(const struct pickle_value *mapping, const char *key);

/* Whether it is what the built-in `function` would give, under Python 2's name or that of 3. */
bool pickle_is_builtin_call(const struct pickle_value *value, const char *function);

/* pickle_maker for a message: it also names a class whose source an old file of torch holds. */
const char *pickle_class(const struct pickle_value *value);
