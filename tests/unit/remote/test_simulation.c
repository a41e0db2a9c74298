/*
 * A seeded simulation of one run in a store: a trainer, a displaced one that still runs, an
 * evaluator and a pruner. Between any two store calls of one, another may act. Each call in turn is
 * refused, or lands without a reply, or lands late; then many are at once. An observer reads the
 * head before every call. CKPT_SIMULATIONS=N multiplies the seeds.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "fault_support.h"
#include "format/run/head.h"
#include "os/calls.h"
#include "store/builtin.h"
#include "store_support.h"

enum { MOST_SAVES = 400, KEEP_LAST = 2, NO_SAVE = 0 };
enum mishap { REFUSED, UNACKNOWLEDGED, LATE, MISHAPS };

/* Its number is in its tensors, and is its metric "save". */
struct save {
    int64_t step;
    int parent;
    bool rewinds;
    bool was_live, was_retired, is_rewound;
    bool is_pinned; /* by a call that succeeded, and no call to unpin it has begun */
    bool is_scored;
};

struct actor {
    ckpt_run *run;
    bool busy;
    int disk;
    int last; /* what it has saved or resumed */
};

static struct simulation {
    uint64_t seed, fault_seed;
    struct save saves[MOST_SAVES];
    int save_count, disks;
    struct actor trainers[2], evaluator, pruner;
    int current; /* the other trainer is the displaced one */
    long calls, failing_call;
    enum mishap mishap;
    unsigned percent_failing;
    bool is_calm, is_dying;
    bool failed_a_write, failed_a_swap;
    struct head head;
    struct {
        char *text, url[1400], version[128];
        uint32_t flags;
    } late;
} sim;

static struct {
    long runs, calls, commits, prunes, rewinds, displacements, late_landings;
} totals;

#define require(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("line %d: %s (call %ld, failing call %ld, mishap %d)", __LINE__, #condition,  \
                     sim.calls, sim.failing_call, sim.mishap);                                     \
    } while (0)

static uint64_t roll(uint64_t sides)
{
    return next_random(&sim.seed) % sides;
}

static double loss_of(int save)
{
    return (double)((save * 37) % 101);
}

static int save_of(const struct manifest *facts)
{
    const double *number = manifest_score(facts, "save");
    return number ? (int)*number : NO_SAVE;
}

static bool descends_from(int save, int ancestor)
{
    while (save > ancestor)
        save = sim.saves[save].parent;
    return save == ancestor;
}

/* The observer */

static bool has_file(const struct head_entry *entry, const char *name)
{
    char path[256];
    snprintf(path, sizeof path, "store/checkpoint-%" PRId64 "/%s/%s", entry->facts.step,
             entry->facts.id, name);
    return exists(path);
}

/* What is pruned is neither pinned, nor among the last, nor better than all that stay. */
static void check_pruned(const struct head *head, const struct head_entry *gone)
{
    const double *loss = manifest_score(&gone->facts, "loss");
    size_t later = 0, better = 0;
    for (size_t i = 0; i < head->live.count; i++) {
        const double *other = manifest_score(&head->live.at[i].facts, "loss");
        later += head->live.at[i].facts.step > gone->facts.step;
        better += loss && other && *other <= *loss;
    }
    require(!gone->facts.pinned && !sim.saves[save_of(&gone->facts)].is_pinned);
    require(later >= KEEP_LAST);
    require(!loss || better > 0);
    totals.prunes++;
}

static void check_departures(const struct head *head, int newest)
{
    for (size_t i = 0; i < sim.head.live.count; i++) {
        const struct head_entry *now = head_find(head, sim.head.live.at[i].facts.id);
        require(now != NULL);
        if (now->fate == HEAD_PRUNED)
            check_pruned(head, now);
        else if (now->fate != HEAD_LIVE)
            require((now->fate == HEAD_REWOUND || now->fate == HEAD_REPLACED) &&
                    sim.saves[newest].rewinds && now->facts.step >= sim.saves[newest].step);
        sim.saves[save_of(&now->facts)].was_retired |= now->fate != HEAD_LIVE;
    }
}

static void note_rewind(int by)
{
    for (int save = 1; save < by; save++)
        sim.saves[save].is_rewound |= sim.saves[save].step >= sim.saves[by].step;
    totals.rewinds++;
}

static void check_new_head(const struct head *head)
{
    int newest = head->live.count ? save_of(&head->live.at[head->live.count - 1].facts) : NO_SAVE;
    require(head->sequence == sim.head.sequence + 1);
    check_departures(head, newest);
    if (head->rewinds != sim.head.rewinds)
        note_rewind(newest);
    for (size_t i = 0; i < head->live.count; i++) {
        const struct manifest *facts = &head->live.at[i].facts;
        struct save *save = &sim.saves[save_of(facts)];
        require(!save->was_retired && !save->is_rewound);
        require(descends_from(newest, save_of(facts)));
        require(!save->is_pinned || facts->pinned);
        require(!save->is_scored || manifest_score(facts, "loss"));
        totals.commits += !save->was_live;
        save->was_live = true;
    }
}

static void observe(void)
{
    struct head head;
    size_t length;
    if (!exists("store/.ckpt/head.json")) {
        require(sim.head.sequence == 0);
        return;
    }
    char *text = get_file("store/.ckpt/head.json", &length);
    assert_ok(head_parse(text, length, "head", &head, &err));
    free(text);
    if (head.sequence != sim.head.sequence)
        check_new_head(&head);
    head_clear(&sim.head);
    sim.head = head;
    for (size_t i = 0; i < head.live.count; i++) {
        const struct head_entry *entry = &head.live.at[i];
        require(has_file(entry, "ckpt.json") && has_file(entry, "model.safetensors"));
        require(entry->flags & HEAD_STRIPPED || has_file(entry, "optimizer.safetensors"));
    }
    require(!head.live.count || !(head.live.at[head.live.count - 1].flags & HEAD_STRIPPED));
}

/* The actors. A failure may come of a fault or a race, but must never be taken for damage. */

static bool succeeds(ckpt_status status, const ckpt_error *failure)
{
    if (status == CKPT_DAMAGED || status == CKPT_INVALID)
        fail_msg("%s (failing call %ld, mishap %d)", failure->message, sim.failing_call,
                 sim.mishap);
    return status == CKPT_OK;
}

static ckpt_run *open_for(int disk, bool has_rules)
{
    char folder[32];
    snprintf(folder, sizeof folder, "disk-%d", disk);
    ckpt_policy rules = {sizeof rules,   CKPT_MIN,  "loss",
                         .keep_best = 2, KEEP_LAST, .keep_training = 3};
    ckpt_options io = {sizeof io, .threads = 1};
    ckpt_run_options options = {sizeof options, .policy = has_rules ? &rules : NULL, .io = &io,
                                .remote = url_of("store"), .keep_local = disk % 2};
    ckpt_run *run;
    setenv("CKPT_CACHE", folder, 1);
    assert_ok(ckpt_run_open(disk % 3 ? folder : url_of("store"), &options, &run, &err));
    return run;
}

/* Its machine is gone, and nothing more of it reaches the store. */
static void kill_trainer(struct actor *trainer)
{
    sim.is_dying = true;
    ckpt_run_free(trainer->run);
    sim.is_dying = false;
    trainer->run = NULL;
}

static bool resume(struct actor *trainer, int64_t step)
{
    bool was_rewound[MOST_SAVES];
    for (int save = 0; save < MOST_SAVES; save++)
        was_rewound[save] = sim.saves[save].is_rewound;
    observe();
    int64_t rewinds = sim.head.rewinds;
    int64_t committed =
        sim.head.live.count ? sim.head.live.at[sim.head.live.count - 1].facts.step : 0;
    struct trainer values;
    ckpt_checkpoint *found;
    ckpt_error failure = ERROR_INIT;
    trainer_start(&values, NO_SAVE);
    bool resumed =
        succeeds(ckpt_run_resume(trainer->run, step, values.state, &found, &failure), &failure);
    if (resumed) {
        trainer->last = (int)values.step;
        require(trainer_is_at(&values, values.step) && !was_rewound[trainer->last]);
        require(sim.saves[trainer->last].step ==
                (found ? ckpt_checkpoint_describe(found)->step : 0));
        require(step != CKPT_LATEST || sim.head.rewinds != rewinds ||
                sim.saves[trainer->last].step >= committed);
    }
    ckpt_checkpoint_free(found);
    trainer_stop(&values);
    return resumed;
}

static bool save(struct actor *trainer, uint32_t flags)
{
    int number = ++sim.save_count;
    require(number < MOST_SAVES);
    struct save *made = &sim.saves[number];
    *made = (struct save){sim.saves[trainer->last].step + 1, trainer->last, .rewinds = flags != 0};
    struct trainer values;
    ckpt_error failure = ERROR_INIT;
    trainer_start(&values, number);
    assert_ok(ckpt_state_set_metric(values.state, "save", number, &err));
    if (roll(2))
        assert_ok(ckpt_state_set_metric(values.state, "loss", loss_of(number), &err));
    ckpt_status status = ckpt_run_save(trainer->run, made->step, values.state, flags, &failure);
    trainer_stop(&values);
    totals.displacements += status == CKPT_MISMATCH;
    if (!succeeds(status, &failure))
        return false;
    trainer->last = number;
    bool is_promised = trainer->disk % 3 == 0 ||
                       (roll(2) && succeeds(ckpt_run_wait(trainer->run, &failure), &failure));
    observe();
    require(!is_promised || made->was_live);
    return true;
}

/* Now and then it goes back a step or two. Whatever fails ends it. */
static void train(struct actor *trainer)
{
    int64_t back = sim.saves[trainer->last].step - 1 - (int64_t)roll(2);
    bool rewinds = back > 0 && roll(6) == 0;
    if ((rewinds && !resume(trainer, back)) ||
        !save(trainer, rewinds ? CKPT_SAVE_REWIND | CKPT_SAVE_OVERWRITE : 0))
        kill_trainer(trainer);
}

/* On an empty disk or on an old one, while the trainer before it may still run. */
static void launch(void)
{
    struct actor *next = &sim.trainers[!sim.current], *before = &sim.trainers[sim.current];
    if (next->busy)
        return;
    kill_trainer(next);
    int disk = sim.disks && roll(2) ? 1 + (int)roll((uint64_t)sim.disks) : ++sim.disks;
    if (before->run && before->disk == disk)
        disk = ++sim.disks;
    *next = (struct actor){open_for(disk, true), .busy = true, .disk = disk};
    sim.current = !sim.current;
    if (!resume(next, CKPT_LATEST))
        kill_trainer(next);
    next->busy = false;
}

static void mark(const ckpt_checkpoint *checkpoint)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    ckpt_error failure = ERROR_INIT;
    int number = (int)info->metric_values[strcmp(info->metric_names[0], "save") != 0];
    struct save *marked = &sim.saves[number];
    if (info->metric_count == 1) {
        marked->is_scored |= succeeds(
            ckpt_checkpoint_score(checkpoint, "loss", loss_of(number), &failure), &failure);
    } else if (roll(3) == 0) {
        marked->is_pinned = false;
        marked->is_pinned =
            succeeds(ckpt_checkpoint_pin(checkpoint, !info->pinned, &failure), &failure) &&
            !info->pinned;
    }
}

static void evaluate(struct actor *evaluator)
{
    ckpt_plan *plan;
    ckpt_error failure = ERROR_INIT;
    if (succeeds(ckpt_run_list(evaluator->run, &plan, &failure), &failure) &&
        ckpt_plan_count(plan)) {
        const ckpt_checkpoint *checkpoint =
            ckpt_plan_at(plan, roll(ckpt_plan_count(plan)))->checkpoint;
        require(ckpt_checkpoint_describe(checkpoint)->condition == CKPT_OK);
        mark(checkpoint);
    }
    ckpt_plan_free(plan);
}

static void prune(struct actor *pruner)
{
    ckpt_error failure = ERROR_INIT;
    succeeds(ckpt_run_prune(pruner->run, POLICY(.keep_best = 1, .metric = "loss", .mode = CKPT_MIN),
                            roll(2) ? CKPT_PRUNE_REWOUND : 0, NULL, &failure),
             &failure);
}

static void let_someone_act(void)
{
    struct actor *current = &sim.trainers[sim.current];
    const struct {
        struct actor *actor;
        void (*act)(struct actor *);
    } choices[] = {{current, train},           {current, train},
                   {current, train},           {&sim.trainers[!sim.current], train},
                   {&sim.evaluator, evaluate}, {&sim.evaluator, evaluate},
                   {&sim.pruner, prune}};
    uint64_t choice = roll(8);
    if (choice == 7 || (!current->run && !current->busy)) {
        launch();
    } else if (choices[choice].actor->run && !choices[choice].actor->busy) {
        choices[choice].actor->busy = true;
        choices[choice].act(choices[choice].actor);
        choices[choice].actor->busy = false;
    }
}

/* The store */

static ckpt_status give_late_text(void *context, uint64_t offset, void *buffer, uint64_t length,
                                  ckpt_error *failure)
{
    (void)context, (void)failure;
    memcpy(buffer, sim.late.text + offset, length);
    return CKPT_OK;
}

static void land_late_put(void)
{
    ckpt_store_request request = {sizeof request,
                                  sim.late.flags,
                                  sim.late.url,
                                  sim.late.version[0] ? sim.late.version : NULL,
                                  .length = strlen(sim.late.text),
                                  .source = give_late_text};
    totals.late_landings += folder_store.put(NULL, &request, &ERROR_INIT) == CKPT_OK;
    free(sim.late.text);
    sim.late.text = NULL;
    observe();
}

static void hold_back(const ckpt_store_request *request)
{
    sim.late.text = calloc(request->length + 1, 1);
    assert_non_null(sim.late.text);
    assert_ok(request->source(request->context, 0, sim.late.text, request->length, &err));
    snprintf(sim.late.url, sizeof sim.late.url, "%s", request->url);
    snprintf(sim.late.version, sizeof sim.late.version, "%s",
             request->version ? request->version : "");
    sim.late.flags = request->flags;
}

static enum store_fault before_call(enum store_verb verb, const ckpt_store_request *request)
{
    if (sim.is_dying)
        return FAULT_REFUSED;
    observe();
    if (sim.is_calm)
        return FAULT_NONE;
    bool fails = ++sim.calls == sim.failing_call;
    enum mishap mishap = fails ? sim.mishap : (enum mishap)(next_random(&sim.fault_seed) % MISHAPS);
    fails |= next_random(&sim.fault_seed) % 100 < sim.percent_failing;
    if (sim.late.text && next_random(&sim.fault_seed) % 3 == 0)
        land_late_put();
    if (roll(25) == 0)
        let_someone_act();
    observe();
    bool is_swap = verb == VERB_PUT && strstr(request->url, HEAD_NAME);
    sim.failed_a_write |= fails && (verb == VERB_PUT || verb == VERB_REMOVE);
    sim.failed_a_swap |= fails && is_swap;
    if (fails && mishap == LATE && is_swap && !sim.late.text)
        hold_back(request);
    return !fails ? FAULT_NONE : mishap == UNACKNOWLEDGED ? FAULT_REPLY_LOST : FAULT_REFUSED;
}

/* Once the faults have stopped, a new trainer goes on, and all that is left is sound. */
static void end_calmly(void)
{
    sim.is_calm = true;
    if (sim.late.text)
        land_late_put();
    kill_trainer(&sim.trainers[0]);
    kill_trainer(&sim.trainers[1]);
    launch();
    struct actor *last = &sim.trainers[sim.current];
    require(last->run && save(last, 0));
    assert_ok(ckpt_run_wait(last->run, &err));
    observe();
    require(sim.saves[last->last].was_live);
    assert_ok(ckpt_run_verify(sim.pruner.run, NULL, NULL, &err));
    kill_trainer(last);
}

/* Gives the number of calls. */
static long simulate(struct simulation start, int acts)
{
    sim = start;
    store_meddler = before_call;
    sim.evaluator.run = open_for(3000, false);
    sim.pruner.run = open_for(6000, false);
    for (int act = 0; act < acts; act++)
        let_someone_act();
    end_calmly();
    ckpt_run_free(sim.evaluator.run);
    ckpt_run_free(sim.pruner.run);
    head_clear(&sim.head);
    for (int disk = 0; disk <= sim.disks; disk++) {
        char folder[32];
        snprintf(folder, sizeof folder, "disk-%d", disk);
        remove_tree(disk ? folder : "store");
    }
    totals.runs++;
    totals.calls += sim.calls;
    return sim.calls;
}

static int skip_sync(int fd)
{
    (void)fd;
    return 0;
}

static uint64_t set_up_seeds(uint64_t count)
{
    const char *factor = getenv("CKPT_SIMULATIONS");
    upload_at_once();
    os_calls.fsync = skip_sync;
    memset(&totals, 0, sizeof totals);
    return count * (factor ? strtoull(factor, NULL, 10) : 1);
}

static void report(void)
{
    printf("# %ld runs, %ld store calls, %ld commits, %ld prunes, %ld rewinds, %ld displacements, "
           "%ld late landings\n",
           totals.runs, totals.calls, totals.commits, totals.prunes, totals.rewinds,
           totals.displacements, totals.late_landings);
    assert_true(totals.prunes && totals.rewinds && totals.displacements && totals.late_landings);
}

/* From the refusal of the same call in the run before: a read has no effect to land. */
static bool could_differ(enum mishap mishap)
{
    return mishap == REFUSED || (mishap == LATE ? sim.failed_a_swap : sim.failed_a_write);
}

static void each_call_in_turn_fails_or_lands_unacknowledged(void **state)
{
    (void)state;
    for (uint64_t seed = set_up_seeds(1); seed > 0; seed--) {
        long calls = simulate((struct simulation){.seed = seed}, 22);
        for (long call = 1; call <= calls; call++)
            for (enum mishap mishap = 0; mishap < MISHAPS && could_differ(mishap); mishap++)
                simulate((struct simulation){.seed = seed, .failing_call = call, .mishap = mishap},
                         22);
    }
    report();
}

static void many_calls_fail_at_once(void **state)
{
    (void)state;
    for (uint64_t seed = set_up_seeds(100); seed > 0; seed--)
        simulate((struct simulation){seed, seed + 1, .percent_failing = (unsigned)(seed % 8)}, 60);
    report();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(many_calls_fail_at_once),
        STORE_TEST(each_call_in_turn_fails_or_lands_unacknowledged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
