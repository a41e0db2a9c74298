/* What the tests of stores share: "test://", which is file:// with calls that can be meddled with.
 */
#pragma once

#include "libckpt/store.h"
#include "run_support.h"

enum store_verb { VERB_PUT, VERB_GET, VERB_LIST, VERB_REMOVE };

enum store_fault {
    FAULT_NONE,
    FAULT_REFUSED,    /* a 403, before the call has any effect */
    FAULT_BUSY,       /* a 503, likewise */
    FAULT_REPLY_LOST, /* a timeout, after it has had its effect */
    FAULT_STALLED     /* it waits until it is told to stop */
};

/* Is asked before each call, on that call's thread. It may use the library. */
extern enum store_fault (*store_meddler)(enum store_verb verb, const ckpt_store_request *request);

extern _Atomic bool store_ignores_conditions;
extern _Atomic uint64_t store_bytes_read;

/* Like TEST, with the store registered, one attempt at each request, and a cache in the scratch. */
#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, enter_store, leave_store)
int enter_store(void **state);
int leave_store(void **state);

/* The URL of `name` in the scratch folder. Valid for the next three calls. */
const char *url_of(const char *name);

/* Opens `folder`, which may be a URL, with the store "store" unless that is the URL. */
ckpt_run *open_remote(const char *folder, const ckpt_policy *policy, int64_t keep_local);

/* The steps of both tiers, each with "l" if it is local and "u" if uploaded: "1u 2lu 3l". */
const char *places_of(ckpt_run *run);

/* The steps that "store" has, as a new reader finds them. */
const char *stored_steps(void);

/* The path of `file` in the one folder that "store" has for `step`. */
const char *stored_file(int64_t step, const char *file);

/* From now on no thread can start, so a save uploads before it returns. */
void upload_at_once(void);
