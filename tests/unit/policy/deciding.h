/* A run in memory, and the verdicts of rules on it. */
#pragma once

#include <string.h>

#include "policy/retention.h"
#include "run_support.h"

enum { MOST = 24, HOUR = 3600 };

static const char *const metrics[] = {"loss", "accuracy"};

/* The run under test, and the last verdicts on it. */
static struct candidate run[MOST];
static double scores[MOST][2];
static size_t count;
static struct decisions verdicts;
static struct surroundings surroundings;

/* One letter for each candidate: Keep, Strip, or a dash for a drop. */
static const char *decide(const ckpt_policy *policy)
{
    static char letters[MOST + 1];
    decisions_clear(&verdicts);
    assert_ok(retention_decide(policy, run, count, &surroundings, &verdicts, &err));
    for (size_t i = 0; i < count; i++)
        letters[i] = " KS-"[verdicts.at[i].action];
    letters[count] = '\0';
    return letters;
}

static void strip(struct candidate *candidate)
{
    candidate->has_training = candidate->has_training_item = false;
    candidate->bytes -= candidate->training_bytes;
    candidate->training_bytes = 0;
}

static void prune(const ckpt_policy *policy)
{
    const char *letters = decide(policy);
    count = 0;
    for (size_t i = 0; letters[i]; i++) {
        if (letters[i] == 'S')
            strip(&run[i]);
        if (letters[i] != '-')
            run[count++] = run[i];
    }
}

/* The verdicts of `now`, in a run whose steps below `before` were saved under `earlier`. */
static const char *decide_after(const ckpt_policy *earlier, int64_t before, const ckpt_policy *now)
{
    struct former_rules former = {.before = before};
    assert_ok(former_rules_of(earlier, now, &former.rules, &err));
    surroundings.former = &former;
    surroundings.former_count = former.rules != NULL;
    const char *letters = decide(now);
    surroundings.former = NULL;
    surroundings.former_count = 0;
    ckpt_policy_free(former.rules);
    return letters;
}
