/* A policy that parses can be stored and read back, and never drops the newest or the pinned. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "format/json/json.h"
#include "fuzz.h"
#include "policy/retention.h"
#include "policy/rules.h"

enum { CANDIDATES = 6, PINNED = 1 };

static void seed_policy(const ckpt_policy *policy)
{
    char *text;
    CHECK_OK(rules_to_text(policy, &text, &err));
    seed(text);
    mem_free(text);
}

void fuzz_start(void)
{
    ckpt_ranking also = {sizeof also, CKPT_MAX, "accuracy", 1, NULL};
    seed_policy(&(ckpt_policy){.size = sizeof(ckpt_policy), .keep_last = 2, .max_bytes = 300});
    seed_policy(&(ckpt_policy){sizeof(ckpt_policy), CKPT_MIN, "loss", .keep_best = 2, .also = &also,
                               .keep_last = 1, .keep_every = 20, .keep_hours = 0.5,
                               .keep_training = 1, .unscored = CKPT_UNSCORED_DROP});
}

/* As its message advises, rules that fail their checksum are tried without it. */
static ckpt_status parse(const char *bytes, size_t size, ckpt_policy **policy)
{
    ckpt_status status = rules_parse(bytes, size, "fuzz", policy, &err);
    if (status != CKPT_DAMAGED)
        return status;
    json_t *object;
    char *text;
    CHECK_OK(json_parse_object(bytes, size, "fuzz", CKPT_INVALID, &object, &err));
    CHECK(json_object_del(object, "checksum") == 0);
    CHECK_OK(json_to_text(object, 0, &text, &err));
    CHECK_OK(rules_parse(text, strlen(text), "repaired", policy, &err));
    json_decref(object);
    mem_free(text);
    return CKPT_OK;
}

static void compare(const ckpt_policy *a, const ckpt_policy *b)
{
    CHECK(a->keep_last == b->keep_last && a->keep_every == b->keep_every);
    CHECK(a->keep_hours == b->keep_hours && a->keep_training == b->keep_training);
    CHECK(a->max_bytes == b->max_bytes);
    CHECK(b->unscored == (a->unscored ? a->unscored : CKPT_UNSCORED_WAIT));
    ckpt_ranking first = rules_rankings(a), second = rules_rankings(b);
    for (const ckpt_ranking *x = &first, *y = &second; x || y; x = x->next, y = y->next)
        CHECK(x && y && same_text(x->metric, y->metric) && x->mode == y->mode &&
              x->keep_best == y->keep_best);
}

static void decide(const ckpt_policy *policy)
{
    static const char *const names[] = {"loss", "accuracy"};
    static const double scores[CANDIDATES + 1] = {3, 1, NAN, 1, INFINITY, 2, 0};
    struct candidate candidates[CANDIDATES];
    for (int i = 0; i < CANDIDATES; i++)
        candidates[i] = (struct candidate){.step = 10 * i,
                                           .time = 1.75e9 + 1000 * i,
                                           .pinned = i == PINNED,
                                           .has_weights = true,
                                           .has_training = true,
                                           .has_training_item = true,
                                           .metric_count = (size_t)(i + 2) % 3,
                                           .metric_names = names,
                                           .metric_values = &scores[i],
                                           .bytes = 100,
                                           .training_bytes = 60};
    struct decisions decisions = {0};
    if (accepted(retention_decide(policy, candidates, CANDIDATES,
                                  &(struct surroundings){.run = "run"}, &decisions, &err))) {
        for (int i = 0; i < CANDIDATES; i++) {
            bool stays = i == PINNED || i == CANDIDATES - 1 || !rules_can_delete(policy);
            CHECK(!stays || decisions.at[i].action == CKPT_ACTION_KEEP);
            CHECK(policy->max_bytes || CANDIDATES - i > policy->keep_last ||
                  decisions.at[i].action != CKPT_ACTION_DROP);
        }
    }
    decisions_clear(&decisions);
}

void fuzz_one(const char *bytes, size_t size)
{
    ckpt_policy *policy, *again;
    char *text;
    if (!accepted(parse(bytes, size, &policy)))
        return;
    CHECK_OK(rules_to_text(policy, &text, &err));
    CHECK_OK(rules_parse(text, strlen(text), "again", &again, &err));
    compare(policy, again);
    decide(policy);
    mem_free(text);
    ckpt_policy_free(policy);
    ckpt_policy_free(again);
}
