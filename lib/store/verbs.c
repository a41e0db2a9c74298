/* The four verbs as their callers see them: on any store, with retries, and through all pages. */
#include <string.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/sized.h"
#include "io/watch.h"
#include "store/registry.h"
#include "store/retry.h"
#include "store/url.h"

#define KNOWN_FLAGS (CKPT_STORE_IF_ABSENT | CKPT_STORE_RECURSIVE | CKPT_STORE_UNFINISHED)

enum verb { PUT, GET, LIST, REMOVE };

/* What one attempt has said. The caller hears of it only once the attempt has succeeded. */
struct answers {
    ckpt_object *at;
    size_t count;
    size_t capacity;
};

struct call {
    enum verb verb;
    ckpt_store store;
    ckpt_store_request given;
    struct path url;
    char *page; /* the token of the next page, or NULL */
    struct answers answers;
    ckpt_error source_failure;
};

static void answers_clear(struct answers *answers)
{
    for (size_t i = 0; i < answers->count; i++) {
        mem_free((void *)answers->at[i].name);
        mem_free((void *)answers->at[i].version);
    }
    mem_free(answers->at);
    *answers = (struct answers){0};
}

static ckpt_status hold_answer(void *context, const ckpt_object *object, ckpt_error *err)
{
    struct answers *answers = &((struct call *)context)->answers;
    ckpt_object said;
    TRY(SIZED_READ(ckpt_object, &said, object, err));
    TRY(MEM_RESERVE(answers->at, answers->capacity, answers->count + 1, err));
    ckpt_object *held = &answers->at[answers->count++];
    *held = said;
    held->size = sizeof *held;
    held->name = said.name ? mem_string(said.name) : NULL;
    held->version = said.version ? mem_string(said.version) : NULL;
    return !held->name == !said.name && !held->version == !said.version ? CKPT_OK
                                                                        : error_no_memory(err);
}

/* Its failure is kept, since the store may reword it, or take it for one that may pass. */
static ckpt_status read_source(void *context, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *err)
{
    struct call *call = context;
    ckpt_error *failure = &call->source_failure;
    failure->status = call->given.source(call->given.context, offset, buffer, length, failure);
    return failure->status == CKPT_OK ? CKPT_OK : error_copy(err, failure);
}

static int32_t should_stop(void *context)
{
    const ckpt_store_request *given = &((struct call *)context)->given;
    return given->stop ? given->stop(given->context) : watch_is_cancelled();
}

static ckpt_status attempt(struct call *call, ckpt_error *err)
{
    const ckpt_store *store = &call->store;
    const ckpt_store_fn verbs[] = {store->put, store->get, store->list, store->remove};
    ckpt_store_request request = call->given;
    request.size = sizeof request;
    request.url = call->url.text;
    request.version = call->page ? call->page : request.version;
    request.source = read_source;
    request.each = hold_answer;
    request.stop = should_stop;
    request.context = call;
    answers_clear(&call->answers);
    *err = ERROR_INIT;
    ckpt_status status = verbs[call->verb](store->context, &request, err);
    if (status != CKPT_OK && !err->message[0])
        error_fill(err, status, err->os_error, "%s: %s", request.url,
                   status == CKPT_NOT_FOUND   ? "there is no such object"
                   : status == CKPT_CANCELLED ? "cancelled by the progress callback"
                                              : "its store has failed, and not said why");
    return error_reclassify(err, status);
}

/* No failure of a store may pass for an empty listing, for damage or for a step that exists. */
static bool is_an_answer(const struct call *call, ckpt_status status)
{
    if (status == CKPT_NOT_FOUND || status == CKPT_MISMATCH)
        return call->verb == (status == CKPT_NOT_FOUND ? GET : PUT);
    return status == CKPT_OK || status == CKPT_INVALID || status == CKPT_CANCELLED ||
           status == CKPT_NO_MEMORY || status == CKPT_NO_SPACE;
}

static ckpt_status call_with_retries(struct call *call, ckpt_error *err)
{
    struct retry retry = {0};
    ckpt_error failure;
    ckpt_status status;
    do {
        status = attempt(call, &failure);
        if (call->source_failure.status != CKPT_OK)
            return error_copy(err, &call->source_failure);
    } while (retry_again(&retry, &status, should_stop, call, &failure));
    if (!is_an_answer(call, status))
        status = error_reclassify(&failure, CKPT_IO);
    return status == CKPT_OK ? status : error_copy(err, &failure);
}

static ckpt_status turn_page(struct call *call, ckpt_object *more, ckpt_error *err)
{
    if (!more->version || (call->page && strcmp(call->page, more->version) == 0))
        return error_set(err, CKPT_IO, "%s: its listing never ends", call->url.text);
    mem_free(call->page);
    call->page = (char *)more->version;
    more->version = NULL;
    return CKPT_OK;
}

static ckpt_status pass_answers_on(struct call *call, bool *more, ckpt_error *err)
{
    const struct answers *answers = &call->answers;
    if (call->verb == GET && answers->count != 1)
        return error_set(err, CKPT_IO, "%s: its store has not given its size", call->url.text);
    *more = false;
    for (ckpt_object *object = answers->at; object && object < answers->at + answers->count;
         object++) {
        /* Consoles mark folders with empty objects, and no name may lead out of the URL. */
        bool is_sound = call->verb != LIST || (object->name && path_stays_inside(object->name));
        if (call->verb == LIST && object->kind == CKPT_OBJECT_MORE) {
            TRY(turn_page(call, object, err));
            *more = true;
        } else if (call->given.each && is_sound) {
            TRY(call->given.each(call->given.context, object, err));
        }
    }
    return CKPT_OK;
}

static ckpt_status prepare(struct call *call, const ckpt_store_request *request, ckpt_error *err)
{
    REQUIRE(request);
    ckpt_store_request *given = &call->given;
    TRY(SIZED_READ(ckpt_store_request, given, request, err));
    TRY(sized_check_flags(given->flags, KNOWN_FLAGS, "ckpt_store_request", err));
    if (!given->url || (call->verb == PUT && !given->source) ||
        (call->verb == GET && given->length && !given->buffer))
        return error_set(err, CKPT_INVALID,
                         "ckpt_store_request: its url, source or buffer is NULL");
    TRY(url_check(given->url, err));
    TRY(path_set(&call->url, given->url, err));
    return registry_find(given->url, &call->store, err);
}

static ckpt_status call_verb(enum verb verb, const ckpt_store_request *request, ckpt_error *err)
{
    struct call call = {.verb = verb, .source_failure = ERROR_INIT};
    ckpt_status status = prepare(&call, request, err);
    for (bool more = true; status == CKPT_OK && more;) {
        status = call_with_retries(&call, err);
        if (status == CKPT_OK)
            status = pass_answers_on(&call, &more, err);
    }
    answers_clear(&call.answers);
    mem_free(call.page);
    return status;
}

ckpt_status ckpt_store_put(const ckpt_store_request *request, ckpt_error *err)
{
    return call_verb(PUT, request, err);
}

ckpt_status ckpt_store_get(const ckpt_store_request *request, ckpt_error *err)
{
    return call_verb(GET, request, err);
}

ckpt_status ckpt_store_list(const ckpt_store_request *request, ckpt_error *err)
{
    return call_verb(LIST, request, err);
}

ckpt_status ckpt_store_remove(const ckpt_store_request *request, ckpt_error *err)
{
    return call_verb(REMOVE, request, err);
}
