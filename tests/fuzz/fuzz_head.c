/* A head that parses can be rewritten and means the same, also once retention has changed it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "fuzz.h"
#include "remote/verdicts.h"

#define URL "s3://bucket/run"
#define ID "0123456789abcdef0123456789abcdef"

static void add_entry(struct head *head, int64_t step, enum head_fate fate, uint64_t bytes)
{
    struct manifest facts = {.step = step, .time = 1.75e9 + 1000.0 * (double)step};
    struct head_entry entry = {.fate = fate,
                               .flags = HEAD_WEIGHTS | HEAD_TRAINING | HEAD_RESUMABLE,
                               .bytes = bytes,
                               .training_bytes = bytes / 2};
    snprintf(facts.id, sizeof facts.id, "%032x", (unsigned)step);
    facts.pinned = step == 2;
    CHECK_OK(manifest_set_metric(&facts, "loss", step == 3 ? NAN : (double)(step % 4), &err));
    CHECK_OK(head_add(head, entry, &facts, &err));
    manifest_clear(&facts);
}

/* Without its checksum a policy stays readable when it is mutated. */
static void seed_head(struct head *head)
{
    char *text;
    json_object_del(head->policy, "checksum");
    json_object_del(json_object_get(json_array_get(head->former, 0), "rules"), "checksum");
    CHECK_OK(head_to_text(head, &text, &err));
    seed(text);
    mem_free(text);
}

static void seed_heads(uint64_t bytes)
{
    struct head head = {.run = {ID}, .sequence = 7, .rewinds = 1, .writer = {ID}};
    ckpt_policy policy = {sizeof policy,  CKPT_MIN,        "loss",          .keep_best = 1,
                          .keep_last = 1, .keep_every = 5, .keep_hours = 2, .keep_training = 1};
    for (int64_t step = 1; step <= 5; step++)
        add_entry(&head, step, HEAD_LIVE, bytes);
    add_entry(&head, 6, HEAD_REWOUND, bytes);
    CHECK_OK(head_rules_set(&head, URL, &policy, 1, &err));
    seed_head(&head);

    policy.keep_every = 0;
    policy.max_bytes = 300;
    CHECK_OK(head_rules_set(&head, URL, &policy, 4, &err));
    CHECK_OK(head_retire(&head, 0, HEAD_PRUNED, &err));
    head.url = mem_string(URL);
    head.token = head.committer = head.writer;
    seed_head(&head);
    head_clear(&head);
}

void fuzz_start(void)
{
    seed_heads(100);
    seed_heads(INT64_MAX);
}

static bool is_hex_id(const char *id)
{
    return strlen(id) == strlen(ID) && strspn(id, ID) == strlen(ID);
}

/* The step and id of an entry are the URL that a prune deletes. */
static void check_entries(const struct head *head, const struct head_entries *entries)
{
    bool live = entries == &head->live;
    for (size_t i = 0; i < entries->count; i++) {
        const struct head_entry *entry = &entries->at[i];
        CHECK(is_hex_id(entry->facts.id) && entry->facts.step >= 0);
        CHECK(head_find(head, entry->facts.id) == entry); /* so no other has its id */
        CHECK(head_find_save(head, &entry->facts) == entry);
        CHECK(live == (entry->fate == HEAD_LIVE) && entry->fate <= HEAD_DAMAGED);
        CHECK(!live || !i || entry[-1].facts.step < entry->facts.step);
        CHECK(entry->training_bytes <= entry->bytes);
    }
}

static void compare_entries(const struct head_entries *a, const struct head_entries *b)
{
    CHECK(a->count == b->count);
    for (size_t i = 0; i < a->count; i++) {
        const struct head_entry *x = &a->at[i], *y = &b->at[i];
        CHECK(x->fate == y->fate && x->flags == y->flags);
        CHECK(x->bytes == y->bytes && x->training_bytes == y->training_bytes);
        const struct manifest *p = &x->facts, *q = &y->facts;
        CHECK(same_text(p->id, q->id) && p->step == q->step && p->time == q->time);
        CHECK(p->pinned == q->pinned && p->metric_count == q->metric_count);
        for (size_t j = 0; j < p->metric_count; j++)
            CHECK(same_text(p->metric_names[j], q->metric_names[j]) &&
                  same_number(p->metric_values[j], q->metric_values[j]));
    }
}

static bool same_json(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b);
}

static void compare(const struct head *a, const struct head *b)
{
    CHECK(head_same_id(&a->run, &b->run) && head_same_id(&a->token, &b->token));
    CHECK(head_same_id(&a->writer, &b->writer) && head_same_id(&a->committer, &b->committer));
    CHECK(a->sequence == b->sequence && a->rewinds == b->rewinds);
    CHECK(same_text(a->url ? a->url : "", b->url ? b->url : ""));
    CHECK(same_json(a->policy, b->policy) && same_json(a->former, b->former));
    compare_entries(&a->live, &b->live);
    compare_entries(&a->retired, &b->retired);
}

static void check_and_rewrite(const struct head *head)
{
    struct head again;
    char *text;
    CHECK(is_hex_id(head->run.text));
    check_entries(head, &head->live);
    check_entries(head, &head->retired);
    CHECK_OK(head_to_text(head, &text, &err));
    CHECK_OK(head_parse(text, strlen(text), "again", &again, &err));
    compare(head, &again);
    head_clear(&again);
    mem_free(text);
}

static void apply(const struct verdicts *verdicts, struct head *head)
{
    size_t entries = head->live.count + head->retired.count;
    CHECK(verdicts->decisions.count == head->live.count);
    for (size_t i = 0; i < head->live.count; i++) {
        const struct manifest *facts = &head->live.at[i].facts;
        int32_t action = verdicts_action(verdicts, facts->id);
        CHECK(!facts->pinned || action == CKPT_ACTION_KEEP);
        CHECK(i + 1 < head->live.count || action != CKPT_ACTION_DROP);
    }
    CHECK_OK(verdicts_apply(verdicts, head, &err));
    CHECK(head->live.count + head->retired.count == entries);
    check_and_rewrite(head);
}

static void prune(struct tiers *tiers)
{
    struct head_rules rules = {0};
    struct verdicts verdicts = {0};
    if (accepted(head_rules_read(&tiers->head, URL, &rules, &err)) &&
        accepted(verdicts_make(&verdicts, tiers, &rules, false, NULL, &err)))
        apply(&verdicts, &tiers->head);
    verdicts_clear(&verdicts);
    head_rules_clear(&rules);
}

void fuzz_one(const char *bytes, size_t size)
{
    struct tiers tiers = {.remote = &(struct remote){.url = (char[]){URL}}};
    char *repaired = copy_of(bytes, size, 0);
    repair_checksum(repaired, size, "{\n  \"checksum\": \"");
    if (accepted(head_parse(repaired, size, "fuzz", &tiers.head, &err))) {
        check_and_rewrite(&tiers.head);
        prune(&tiers);
        head_clear(&tiers.head);
    }
    free(repaired);
}
