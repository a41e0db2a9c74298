/* The stack machine of pickle's binary protocols, which builds values and never runs anything. */
#include "format/imported/pickle.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/text.h"

enum { HIGHEST_PROTOCOL = 5, PICKLE_BUFFER = 64 << 10 };

struct value_list {
    struct pickle_value **at;
    size_t count, capacity;
};

struct machine {
    struct pickle *pickle;
    ckpt_error *err;
    uint64_t position, limit;
    uint64_t opcode_at;
    unsigned char *buffer;
    uint64_t buffer_at, buffer_end;
    struct value_list stack, memo; /* a mark is NULL on the stack */
    size_t memoised;
    bool has_protocol; /* it has named one, as all from 2 on do */
    struct text name;
};

struct opcode;

typedef ckpt_status (*opcode_step)(struct machine *machine, const struct opcode *opcode,
                                   uint64_t operand);

struct opcode {
    opcode_step run;
    uint8_t width; /* of the operand that follows it */
    uint8_t kind;  /* of the value that it makes or fills */
    int8_t items;  /* how many it takes from the stack, or FROM_MARK; for a constant, its value */
};

enum { FROM_MARK = -1 };

/* joblib follows each of these objects with the raw bytes of an array. */
static bool is_in_joblib_array(const struct machine *machine)
{
    const struct value_list *stack = &machine->stack;
    return stack->count &&
           strstr(pickle_maker(stack->at[stack->count - 1]), "joblib.numpy_pickle.");
}

static ckpt_status refuse(const struct machine *machine, const char *problem)
{
    return error_set(machine->err, CKPT_DAMAGED, "its pickle is damaged at byte %" PRIu64 ": %s",
                     machine->opcode_at, problem);
}

/* Gives the next bytes, which are at most PICKLE_BUFFER, until the next call. */
static ckpt_status take(struct machine *machine, size_t length, const unsigned char **bytes)
{
    uint64_t at = machine->position;
    if (length > machine->limit - at)
        return input_cut_off(machine->err);
    if (at + length > machine->buffer_end) {
        size_t size = min_u64(machine->limit - at, PICKLE_BUFFER);
        TRY(input_read(machine->pickle->input, machine->buffer, size, at, machine->err));
        machine->buffer_at = at;
        machine->buffer_end = at + size;
    }
    *bytes = machine->buffer + (at - machine->buffer_at);
    machine->position += length;
    return CKPT_OK;
}

static ckpt_status skip(struct machine *machine, uint64_t length)
{
    if (length > machine->limit - machine->position)
        return input_cut_off(machine->err);
    machine->position += length;
    return CKPT_OK;
}

static ckpt_status take_number(struct machine *machine, size_t width, uint64_t *number)
{
    const unsigned char *bytes;
    TRY(take(machine, width, &bytes));
    for (*number = 0; width-- > 0;)
        *number = *number << 8 | bytes[width];
    return CKPT_OK;
}

/* Adds the rest of the line to machine->name. */
static ckpt_status take_line(struct machine *machine)
{
    for (size_t length = 0; length < PICKLE_MAX_TEXT; length++) {
        const unsigned char *byte;
        TRY(take(machine, 1, &byte));
        if (*byte == '\n')
            return CKPT_OK;
        text_add_bytes(&machine->name, byte, 1);
    }
    return refuse(machine, "a line does not end");
}

static ckpt_status push(struct machine *machine, struct pickle_value *value)
{
    struct value_list *stack = &machine->stack;
    if (++machine->pickle->references > PICKLE_MAX_VALUES)
        return error_set(machine->err, CKPT_LIMIT, "its pickle is over the limit of %d values",
                         PICKLE_MAX_VALUES);
    TRY(MEM_RESERVE(stack->at, stack->capacity, stack->count + 1, machine->err));
    stack->at[stack->count++] = value;
    return CKPT_OK;
}

static ckpt_status push_new(struct machine *machine, struct pickle_value value)
{
    struct pickle_value *copy = arena_copy(&machine->pickle->arena, &value, sizeof value);
    return copy ? push(machine, copy) : error_no_memory(machine->err);
}

static ckpt_status peek(const struct machine *machine, struct pickle_value **value)
{
    const struct value_list *stack = &machine->stack;
    *value = stack->count ? stack->at[stack->count - 1] : NULL;
    return *value ? CKPT_OK : refuse(machine, "a value is missing");
}

/* What `taken` points to stays until the next push. */
static ckpt_status pop(struct machine *machine, int items, struct value_list *taken)
{
    struct value_list *stack = &machine->stack;
    size_t count = 0, most = items == FROM_MARK ? stack->count : (size_t)items;
    while (count < most && count < stack->count && stack->at[stack->count - count - 1])
        count++;
    if (items == FROM_MARK ? count == stack->count : count < most)
        return refuse(machine, "a value is missing");
    *taken =
        (struct value_list){.at = count ? stack->at + stack->count - count : NULL, .count = count};
    stack->count -= count + (items == FROM_MARK);
    return CKPT_OK;
}

static ckpt_status extend(struct machine *machine, struct pickle_value *container,
                          struct pickle_value *const *items, size_t count)
{
    size_t needed = container->count + count;
    if (needed > container->capacity) {
        size_t capacity = max_u64(needed, 2ULL * container->capacity);
        struct pickle_value **grown = (struct pickle_value **)arena_zeroed(
            &machine->pickle->arena, capacity, sizeof(struct pickle_value *));
        if (!grown)
            return error_no_memory(machine->err);
        for (size_t i = 0; i < container->count; i++)
            grown[i] = container->items[i];
        container->items = grown;
        container->capacity = (uint32_t)capacity;
    }
    for (size_t i = 0; i < count; i++)
        container->items[container->count++] = items[i];
    return CKPT_OK;
}

#define STEP(name)                                                                                 \
    static ckpt_status name(struct machine *machine,                                               \
                            __attribute__((unused)) const struct opcode *opcode,                   \
                            __attribute__((unused)) uint64_t operand)

STEP(check_protocol)
{
    machine->has_protocol = true;
    if (operand > HIGHEST_PROTOCOL)
        return error_set(machine->err, CKPT_WRONG_FORMAT,
                         "its pickle has protocol %" PRIu64 ", and only those up to %d are known",
                         operand, HIGHEST_PROTOCOL);
    return CKPT_OK;
}

/* A frame only helps to buffer, and no buffer is ever written to. */
STEP(ignore)
{
    (void)machine;
    return CKPT_OK;
}

STEP(refuse_buffer)
{
    return error_set(machine->err, CKPT_WRONG_FORMAT,
                     "its arrays were pickled out of band, so their bytes are not in it");
}

STEP(push_mark)
{
    return push(machine, NULL);
}

STEP(push_constant)
{
    return push_new(machine, (struct pickle_value){.kind = opcode->kind, .integer = opcode->items});
}

STEP(push_integer)
{
    int64_t integer = opcode->width == 4 ? (int32_t)operand : (int64_t)operand;
    return push_new(machine, (struct pickle_value){.kind = PICKLE_INTEGER, .integer = integer});
}

STEP(push_long)
{
    struct pickle_value value = {.kind = operand > 8 ? PICKLE_OTHER : PICKLE_INTEGER};
    uint64_t bits = 0;
    TRY(operand > 8 ? skip(machine, operand) : take_number(machine, operand, &bits));
    if (operand && operand < 8 && bits >> (8 * operand - 1))
        bits |= UINT64_MAX << 8 * operand;
    value.integer = (int64_t)bits;
    return push_new(machine, value);
}

/* Python 2 spells out an int of over 32 bits. */
STEP(push_decimal)
{
    char *end;
    machine->name.length = 0;
    TRY(take_line(machine));
    if (machine->name.failed)
        return error_no_memory(machine->err);
    if (!machine->name.length)
        return refuse(machine, "an integer has no digits");
    int64_t integer = strtoll(machine->name.bytes, &end, 10);
    if (*end)
        return refuse(machine, "an integer is malformed");
    return push_new(machine, (struct pickle_value){.kind = PICKLE_INTEGER, .integer = integer});
}

STEP(push_float)
{
    struct pickle_value value = {.kind = PICKLE_FLOAT};
    operand = __builtin_bswap64(operand);
    memcpy(&value.number, &operand, sizeof operand);
    return push_new(machine, value);
}

static ckpt_status push_with_name(struct machine *machine, struct pickle_value value)
{
    const struct text *name = &machine->name;
    value.text = name->failed
                     ? NULL
                     : arena_string(&machine->pickle->arena, name->length ? name->bytes : "");
    return value.text ? push_new(machine, value) : error_no_memory(machine->err);
}

STEP(push_string)
{
    struct pickle_value value = {
        .kind = opcode->kind, .offset = machine->position, .length = operand};
    if (opcode->kind == PICKLE_BYTES || operand > PICKLE_MAX_TEXT) {
        TRY(skip(machine, operand));
        return push_new(machine, value);
    }
    const unsigned char *bytes;
    TRY(take(machine, operand, &bytes));
    machine->name.length = 0;
    bool is_latin1 = opcode->kind == PICKLE_OLD_STRING && machine->pickle->latin1;
    for (size_t i = 0; i < operand; i++) {
        const unsigned char pair[] = {0xc0 | bytes[i] >> 6, 0x80 | (bytes[i] & 0x3f)};
        bool takes_two = !bytes[i] || (is_latin1 && bytes[i] >= 0x80);
        text_add_bytes(&machine->name, takes_two ? pair : &bytes[i], 1 + takes_two);
    }
    return push_with_name(machine, value);
}

STEP(push_global)
{
    machine->name.length = 0;
    TRY(take_line(machine));
    text_add(&machine->name, ".");
    TRY(take_line(machine));
    return push_with_name(machine, (struct pickle_value){.kind = PICKLE_GLOBAL});
}

STEP(push_stacked_global)
{
    struct value_list parts;
    TRY(pop(machine, 2, &parts));
    const char *module = pickle_text(parts.at[0]), *name = pickle_text(parts.at[1]);
    /* Each use of a long name that is memoised would cost its length again. */
    if (!module || !name || parts.at[0]->length + parts.at[1]->length > UINT8_MAX)
        return push_new(machine, (struct pickle_value){.kind = PICKLE_OTHER});
    machine->name.length = 0;
    text_format(&machine->name, "%s.%s", module, name);
    return push_with_name(machine, (struct pickle_value){.kind = PICKLE_GLOBAL});
}

static ckpt_status check_pairs(const struct machine *machine, const struct opcode *opcode,
                               const struct value_list *items)
{
    return opcode->kind == PICKLE_DICT && items->count % 2 ? refuse(machine, "a key has no value")
                                                           : CKPT_OK;
}

STEP(push_container)
{
    struct value_list items;
    struct pickle_value value = {.kind = opcode->kind};
    TRY(pop(machine, opcode->items, &items));
    TRY(check_pairs(machine, opcode, &items));
    if (opcode->kind != PICKLE_OTHER) {
        value.filled_as = opcode->kind == PICKLE_DICT ? PICKLE_DICT : PICKLE_LIST;
        TRY(extend(machine, &value, items.at, items.count));
    }
    return push_new(machine, value);
}

/* An object of any class may be filled, as an OrderedDict is. The first way to do so counts. */
STEP(fill)
{
    struct value_list items;
    struct pickle_value *container;
    TRY(pop(machine, opcode->items, &items));
    TRY(check_pairs(machine, opcode, &items));
    TRY(peek(machine, &container));
    bool is_opaque = container->kind == PICKLE_OBJECT || container->kind == PICKLE_OTHER;
    if (container->kind != opcode->kind && !is_opaque)
        return refuse(machine, "items are added to what takes none");
    if (container->kind == PICKLE_OBJECT && container->filled_as == PICKLE_NONE &&
        opcode->kind != PICKLE_OTHER)
        container->filled_as = opcode->kind;
    return container->filled_as == opcode->kind ? extend(machine, container, items.at, items.count)
                                                : CKPT_OK;
}

/* Keywords, as a third item, are of no interest. */
STEP(push_object)
{
    struct value_list call;
    TRY(pop(machine, opcode->items, &call));
    if (!call.count)
        return refuse(machine, "a value is missing");
    return push_new(machine, (struct pickle_value){
                                 .kind = PICKLE_OBJECT,
                                 .callable = call.at[0],
                                 .arguments = opcode->items == FROM_MARK ? NULL : call.at[1]});
}

STEP(set_state)
{
    struct value_list state;
    struct pickle_value *object;
    TRY(pop(machine, 1, &state));
    TRY(peek(machine, &object));
    if (object->kind == PICKLE_OBJECT)
        object->state = state.at[0];
    if (is_in_joblib_array(machine))
        return error_set(machine->err, CKPT_WRONG_FORMAT,
                         "this is a file of joblib; load it with joblib.load, and save its arrays "
                         "with libckpt.numpy.save_file");
    return CKPT_OK;
}

STEP(push_persistent)
{
    struct pickle *pickle = machine->pickle;
    struct value_list id;
    TRY(pop(machine, 1, &id));
    TRY(push_new(machine, (struct pickle_value){.kind = PICKLE_PERSISTENT, .arguments = id.at[0]}));
    TRY(MEM_RESERVE(pickle->persistent, pickle->persistent_capacity, pickle->persistent_count + 1,
                    machine->err));
    return peek(machine, &pickle->persistent[pickle->persistent_count++]);
}

STEP(drop)
{
    struct value_list dropped;
    struct value_list *stack = &machine->stack;
    bool at_mark = stack->count && !stack->at[stack->count - 1];
    return pop(machine, at_mark ? FROM_MARK : opcode->items, &dropped);
}

STEP(duplicate)
{
    struct pickle_value *value;
    TRY(peek(machine, &value));
    return push(machine, value);
}

STEP(memoise)
{
    struct value_list *memo = &machine->memo;
    uint64_t index = opcode->width ? operand : machine->memoised;
    /* Writers count the values that they memoise, from 0 or 1. */
    if (index > machine->pickle->references)
        return refuse(machine, "a value has a number that is out of range");
    TRY(MEM_RESERVE(memo->at, memo->capacity, index + 1, machine->err));
    while (memo->count <= index)
        memo->at[memo->count++] = NULL;
    machine->memoised += !memo->at[index];
    return peek(machine, &memo->at[index]);
}

STEP(recall)
{
    if (operand >= machine->memo.count || !machine->memo.at[operand])
        return refuse(machine, "it refers to a value that it has not given");
    return push(machine, machine->memo.at[operand]);
}

STEP(stop)
{
    machine->pickle->end = machine->position;
    return peek(machine, &machine->pickle->root);
}

/* The comments give the names that Python's pickletools has for them. */
static const struct opcode opcodes[256] = {
    [0x80] = {check_protocol, 1, 0, 0},                    /* PROTO */
    [0x95] = {ignore, 8, 0, 0},                            /* FRAME */
    [0x97] = {refuse_buffer, 0, 0, 0},                     /* NEXT_BUFFER */
    [0x98] = {ignore, 0, 0, 0},                            /* READONLY_BUFFER */
    ['.'] = {stop, 0, 0, 0},                               /* STOP */
    ['('] = {push_mark, 0, 0, 0},                          /* MARK */
    ['0'] = {drop, 0, 0, 1},                               /* POP */
    ['1'] = {drop, 0, 0, FROM_MARK},                       /* POP_MARK */
    ['2'] = {duplicate, 0, 0, 0},                          /* DUP */
    ['q'] = {memoise, 1, 0, 0},                            /* BINPUT */
    ['r'] = {memoise, 4, 0, 0},                            /* LONG_BINPUT */
    [0x94] = {memoise, 0, 0, 0},                           /* MEMOIZE */
    ['h'] = {recall, 1, 0, 0},                             /* BINGET */
    ['j'] = {recall, 4, 0, 0},                             /* LONG_BINGET */
    ['N'] = {push_constant, 0, PICKLE_NONE, 0},            /* NONE */
    [0x88] = {push_constant, 0, PICKLE_BOOL, 1},           /* NEWTRUE */
    [0x89] = {push_constant, 0, PICKLE_BOOL, 0},           /* NEWFALSE */
    [0x82] = {push_constant, 1, PICKLE_OTHER, 0},          /* EXT1 */
    [0x83] = {push_constant, 2, PICKLE_OTHER, 0},          /* EXT2 */
    [0x84] = {push_constant, 4, PICKLE_OTHER, 0},          /* EXT4 */
    ['I'] = {push_decimal, 0, 0, 0},                       /* INT */
    ['K'] = {push_integer, 1, 0, 0},                       /* BININT1 */
    ['M'] = {push_integer, 2, 0, 0},                       /* BININT2 */
    ['J'] = {push_integer, 4, 0, 0},                       /* BININT */
    [0x8a] = {push_long, 1, 0, 0},                         /* LONG1 */
    [0x8b] = {push_long, 4, 0, 0},                         /* LONG4 */
    ['G'] = {push_float, 8, 0, 0},                         /* BINFLOAT */
    [0x8c] = {push_string, 1, PICKLE_TEXT, 0},             /* SHORT_BINUNICODE */
    ['X'] = {push_string, 4, PICKLE_TEXT, 0},              /* BINUNICODE */
    [0x8d] = {push_string, 8, PICKLE_TEXT, 0},             /* BINUNICODE8 */
    ['U'] = {push_string, 1, PICKLE_OLD_STRING, 0},        /* SHORT_BINSTRING */
    ['T'] = {push_string, 4, PICKLE_OLD_STRING, 0},        /* BINSTRING */
    ['C'] = {push_string, 1, PICKLE_BYTES, 0},             /* SHORT_BINBYTES */
    ['B'] = {push_string, 4, PICKLE_BYTES, 0},             /* BINBYTES */
    [0x8e] = {push_string, 8, PICKLE_BYTES, 0},            /* BINBYTES8 */
    [0x96] = {push_string, 8, PICKLE_BYTES, 0},            /* BYTEARRAY8 */
    [')'] = {push_container, 0, PICKLE_TUPLE, 0},          /* EMPTY_TUPLE */
    [0x85] = {push_container, 0, PICKLE_TUPLE, 1},         /* TUPLE1 */
    [0x86] = {push_container, 0, PICKLE_TUPLE, 2},         /* TUPLE2 */
    [0x87] = {push_container, 0, PICKLE_TUPLE, 3},         /* TUPLE3 */
    ['t'] = {push_container, 0, PICKLE_TUPLE, FROM_MARK},  /* TUPLE */
    [']'] = {push_container, 0, PICKLE_LIST, 0},           /* EMPTY_LIST */
    ['l'] = {push_container, 0, PICKLE_LIST, FROM_MARK},   /* LIST */
    ['}'] = {push_container, 0, PICKLE_DICT, 0},           /* EMPTY_DICT */
    ['d'] = {push_container, 0, PICKLE_DICT, FROM_MARK},   /* DICT */
    [0x8f] = {push_container, 0, PICKLE_OTHER, 0},         /* EMPTY_SET */
    [0x91] = {push_container, 0, PICKLE_OTHER, FROM_MARK}, /* FROZENSET */
    ['a'] = {fill, 0, PICKLE_LIST, 1},                     /* APPEND */
    ['e'] = {fill, 0, PICKLE_LIST, FROM_MARK},             /* APPENDS */
    ['s'] = {fill, 0, PICKLE_DICT, 2},                     /* SETITEM */
    ['u'] = {fill, 0, PICKLE_DICT, FROM_MARK},             /* SETITEMS */
    [0x90] = {fill, 0, PICKLE_OTHER, FROM_MARK},           /* ADDITEMS */
    ['c'] = {push_global, 0, 0, 0},                        /* GLOBAL */
    [0x93] = {push_stacked_global, 0, 0, 0},               /* STACK_GLOBAL */
    ['R'] = {push_object, 0, 0, 2},                        /* REDUCE */
    [0x81] = {push_object, 0, 0, 2},                       /* NEWOBJ */
    [0x92] = {push_object, 0, 0, 3},                       /* NEWOBJ_EX */
    ['o'] = {push_object, 0, 0, FROM_MARK},                /* OBJ */
    ['b'] = {set_state, 0, 0, 0},                          /* BUILD */
    ['Q'] = {push_persistent, 0, 0, 0},                    /* BINPERSID */
};

static ckpt_status run(struct machine *machine)
{
    while (!machine->pickle->root) {
        uint64_t code, operand;
        machine->opcode_at = machine->position;
        TRY(take_number(machine, 1, &code));
        const struct opcode *opcode = &opcodes[code];
        if (!opcode->run && !machine->has_protocol && code && strchr("FLPSVgip", (int)code))
            return error_set(
                machine->err, CKPT_WRONG_FORMAT,
                "its pickle has protocol 0 or 1; load it, and save it with the default");
        if (!opcode->run)
            return refuse(machine, "an opcode is unknown");
        TRY(take_number(machine, opcode->width, &operand));
        TRY(opcode->run(machine, opcode, operand));
    }
    return CKPT_OK;
}

ckpt_status pickle_parse(const struct input *input, uint64_t begin, uint64_t limit,
                         struct pickle *pickle, ckpt_error *err)
{
    struct machine machine = {.pickle = pickle, .err = err, .position = begin, .limit = limit};
    pickle->input = input;
    machine.buffer = mem_alloc(min_u64(limit - begin, PICKLE_BUFFER));
    ckpt_status status = machine.buffer ? run(&machine) : error_no_memory(err);
    mem_free(machine.buffer);
    mem_free((void *)machine.stack.at);
    mem_free((void *)machine.memo.at);
    text_clear(&machine.name);
    return status;
}

void pickle_clear(struct pickle *pickle)
{
    mem_free((void *)pickle->persistent);
    arena_clear(&pickle->arena);
    *pickle = (struct pickle){0};
}

struct pickle_value *pickle_find(const struct pickle_value *mapping, const char *key)
{
    for (size_t i = pickle_is_mapping(mapping) ? mapping->count : 0; i > 0; i -= 2)
        if (pickle_says(mapping->items[i - 2], key))
            return mapping->items[i - 1];
    return NULL;
}

bool pickle_is_builtin_call(const struct pickle_value *value, const char *function)
{
    const char *maker = pickle_maker(value);
    return (text_starts_with(maker, "builtins.") || text_starts_with(maker, "__builtin__.")) &&
           strcmp(strchr(maker, '.') + 1, function) == 0;
}

const char *pickle_class(const struct pickle_value *value)
{
    const struct pickle_value *callable = pickle_is(value, PICKLE_OBJECT) ? value->callable : NULL;
    const char *name = pickle_is(callable, PICKLE_PERSISTENT)
                           ? pickle_global(pickle_item(callable->arguments, 1))
                           : NULL;
    return name ? name : pickle_maker(value);
}
