/* "test://", which is file:// with calls that can be meddled with. */
#include "store_support.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "fault_support.h"
#include "os/calls.h"
#include "store/builtin.h"

enum store_fault (*store_meddler)(enum store_verb verb, const ckpt_store_request *request);
_Atomic bool store_ignores_conditions;
_Atomic uint64_t store_bytes_read;

static char scratch[1024];

static ckpt_status pass_on(enum store_verb verb, const ckpt_store_request *request,
                           ckpt_error *failure)
{
    const ckpt_store_fn verbs[] = {folder_store.put, folder_store.get, folder_store.list,
                                   folder_store.remove};
    enum store_fault fault = store_meddler ? store_meddler(verb, request) : FAULT_NONE;
    while (fault == FAULT_STALLED && !request->stop(request->context))
        usleep(1000);
    if (fault == FAULT_STALLED)
        return CKPT_CANCELLED;

    /* The two schemes have the same length, which is all that the folder's store goes by. */
    ckpt_store_request passed = *request;
    if (verb == VERB_PUT && store_ignores_conditions) {
        passed.flags = 0;
        passed.version = NULL;
    }
    ckpt_status status = CKPT_OK;
    if (fault == FAULT_NONE || fault == FAULT_REPLY_LOST)
        status = verbs[verb](NULL, &passed, failure);
    if (verb == VERB_GET && strstr(request->url, ".safetensors"))
        store_bytes_read += request->length;
    if (fault == FAULT_NONE)
        return status;
    error_fill(failure, CKPT_IO, fault == FAULT_REFUSED ? EACCES : EAGAIN, "%s: injected fault",
               request->url);
    return CKPT_IO;
}

#define DEFINE_VERB(name, verb)                                                                    \
    static ckpt_status name(void *context, const ckpt_store_request *request, ckpt_error *failure) \
    {                                                                                              \
        (void)context;                                                                             \
        return pass_on(verb, request, failure);                                                    \
    }
DEFINE_VERB(put, VERB_PUT)
DEFINE_VERB(get, VERB_GET)
DEFINE_VERB(list, VERB_LIST)
DEFINE_VERB(remove_object, VERB_REMOVE)

int enter_store(void **state)
{
    ckpt_store store = {sizeof store, .put = put, .get = get, .list = list,
                        .remove = remove_object};
    char cache[1100];
    if (enter_scratch(state) != 0 || !getcwd(scratch, sizeof scratch))
        return -1;
    snprintf(cache, sizeof cache, "%s/cache", scratch);
    setenv("CKPT_CACHE", cache, 1);
    setenv("CKPT_STORE_ATTEMPTS", "1", 1);
    store_meddler = NULL;
    store_ignores_conditions = false;
    store_bytes_read = 0;
    return ckpt_store_register("test", &store, NULL);
}

int leave_store(void **state)
{
    store_meddler = NULL;
    return leave_scratch(state);
}

const char *url_of(const char *name)
{
    static char urls[4][1400];
    static unsigned next;
    char *url = urls[next++ % 4];
    snprintf(url, sizeof urls[0], "test://%s/%s", scratch, name);
    return url;
}

ckpt_run *open_remote(const char *folder, const ckpt_policy *policy, int64_t keep_local)
{
    ckpt_run *run, *plain = open_run(".ckpt-none", NULL);
    ckpt_options io = *ckpt_run_describe(plain)->io; /* for its log */
    ckpt_run_options options = {sizeof options, .policy = policy, .io = &io,
                                .remote = url_of("store"), .keep_local = keep_local};
    ckpt_run_free(plain);
    assert_ok(ckpt_run_open(folder, &options, &run, &err));
    return run;
}

static const char *describe(ckpt_run *run, bool with_places)
{
    static char text[4096];
    ckpt_plan *plan;
    size_t length = 0;
    text[0] = '\0';
    assert_ok(ckpt_run_list(run, &plan, &err));
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_checkpoint_info *info =
            ckpt_checkpoint_describe(ckpt_plan_at(plan, i)->checkpoint);
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%" PRId64 "%s%s",
                                   i ? " " : "", info->step, with_places && info->local ? "l" : "",
                                   with_places && info->uploaded ? "u" : "");
    }
    ckpt_plan_free(plan);
    return text;
}

const char *places_of(ckpt_run *run)
{
    return describe(run, true);
}

const char *stored_steps(void)
{
    ckpt_run *run;
    assert_ok(ckpt_run_open(url_of("store"), NULL, &run, &err));
    const char *steps = describe(run, false);
    ckpt_run_free(run);
    return steps;
}

const char *stored_file(int64_t step, const char *file)
{
    char folder[64], rest[256];
    snprintf(folder, sizeof folder, "store/checkpoint-%" PRId64, step);
    snprintf(rest, sizeof rest, "%s%s", *file ? "/" : "", file);
    return only_match(folder, "", rest);
}

static int refuse_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    (void)thread;
    (void)run;
    (void)argument;
    return EAGAIN;
}

void upload_at_once(void)
{
    os_calls.thread_create = refuse_thread;
}
