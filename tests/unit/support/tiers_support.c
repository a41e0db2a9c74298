/* What the tests of a run with a store share. */
#include "tiers_support.h"

#include <string.h>

void finish(ckpt_run *run)
{
    assert_ok(ckpt_run_wait(run, &err));
    ckpt_run_free(run);
}

ckpt_run *train_four(const char *folder, const ckpt_policy *policy, int64_t keep_local)
{
    static const double losses[] = {0.5, 0.1, 0.4, 0.3};
    ckpt_run *run = open_remote(folder, policy, keep_local);
    for (int64_t step = 1; step <= 4; step++) {
        save_step(run, step, losses[step - 1]);
        assert_ok(ckpt_run_wait(run, &err));
    }
    return run;
}

ckpt_checkpoint *find_step(ckpt_run *run, int64_t step)
{
    ckpt_checkpoint *found;
    assert_ok(ckpt_run_find(run, step, &found, &err));
    return found;
}

int64_t best_step(ckpt_run *run)
{
    ckpt_checkpoint *best = find_step(run, CKPT_BEST);
    int64_t step = ckpt_checkpoint_describe(best)->step;
    ckpt_checkpoint_free(best);
    return step;
}

void score_step(ckpt_run *run, int64_t step, double loss)
{
    ckpt_checkpoint *found = find_step(run, step);
    assert_ok(ckpt_checkpoint_score(found, "loss", loss, &err));
    ckpt_checkpoint_free(found);
}

void pin_step(ckpt_run *run, int64_t step, bool pinned)
{
    ckpt_checkpoint *found = find_step(run, step);
    assert_ok(ckpt_checkpoint_pin(found, pinned, &err));
    ckpt_checkpoint_free(found);
}

enum store_fault refuse_all(enum store_verb verb, const ckpt_store_request *request)
{
    (void)verb;
    (void)request;
    return FAULT_REFUSED;
}

enum store_fault refuse_data(enum store_verb verb, const ckpt_store_request *request)
{
    return verb == VERB_PUT && strstr(request->url, "checkpoint-") ? FAULT_REFUSED : FAULT_NONE;
}
