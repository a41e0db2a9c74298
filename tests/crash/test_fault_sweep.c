/*
 * Fails the Nth allocation or system call of every scenario and probe, until no N is left.
 *
 * CKPT_FAULT_STRIDE=S takes every Sth N, from a seeded start; 1 takes them all. Arguments name the
 * scenarios and probes to sweep, by default all.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "image.h"
#include "injector.h"
#include "io/share.h"
#include "oracle.h"
#include "os/folder.h"
#include "probes.h"

/* Either takes some seconds. */
#ifdef __SANITIZE_ADDRESS__
#define DEFAULT_STRIDE 101
#else
#define DEFAULT_STRIDE 31
#endif

enum { MOST_REPORTS = 6, MOST_STATES = 4096 };

static const struct fault {
    const char *name;
    enum fault_kind kind;
    ckpt_status status; /* that may report it; CKPT_OK if it must not show */
} faults[] = {
    {"EIO", FAULT_IO, CKPT_IO},
    {"ENOSPC", FAULT_SPACE, CKPT_NO_SPACE},
    {"EINTR", FAULT_INTERRUPT, CKPT_OK},
    {"a short transfer", FAULT_SHORT, CKPT_OK},
    {"ENOMEM", FAULT_MEMORY, CKPT_NO_MEMORY},
};

/* One scenario or probe on one filesystem. */
struct sweep {
    const struct scenario *scenario;
    const struct probe *probe; /* or NULL */
    const struct filesystem *filesystem;
    struct image pristine;
    uint64_t judged[MOST_STATES]; /* hashes that the oracle has passed, plus their outcomes */
    size_t judged_count;
    int problems;
};

static struct path scratch, folder;
static long stride = DEFAULT_STRIDE;
static unsigned short seed[3] = {8, 8, 8};
static struct {
    long cases, failed, judged;
} totals;

static void prepare(const struct scenario *scenario, bool acted)
{
    ckpt_error err = ERROR_INIT;
    must(os_remove_recursively(folder.text, &err), &err);
    must(os_make_dir(folder.text, &err), &err);
    injector_seed(1);
    scenario->prepare(folder.text);
    if (acted)
        must(scenario->act(folder.text, &err), &err);
}

static const char *judge_report(const struct fault *fault, ckpt_status status,
                                const ckpt_error *err)
{
    if (status == CKPT_OK)
        return NULL;
    if (fault->status == CKPT_OK)
        return "it should have gone unnoticed";
    if (err->status != status || !err->message[0])
        return "the error is not filled in";
    /* Above all, a failing machine must not pass for a damaged or missing checkpoint. */
    bool fits = status == fault->status || status == CKPT_IO || status == CKPT_NOT_DURABLE;
    return fits ? NULL : "the status misleads";
}

/* Most faults leave the very bytes that another has left, and those are judged only once. */
static const char *judge_folder(struct sweep *sweep, ckpt_status status)
{
    enum outcome outcome = status == CKPT_OK            ? ACKNOWLEDGED
                           : status == CKPT_NOT_DURABLE ? INTERRUPTED
                                                        : REFUSED;
    struct image left;
    image_take(&left, folder.text);
    uint64_t state = left.hash;
    bool known = false;
    for (size_t i = 0; i < sweep->judged_count; i++)
        known |= sweep->judged[i] == state + outcome;
    const char *objection = known ? NULL : oracle_check(sweep->scenario, folder.text, outcome);
    totals.judged += !known;
    if (!known && !objection && sweep->judged_count < MOST_STATES)
        sweep->judged[sweep->judged_count++] = state + outcome;
    if (!known) {
        image_clear(&left);
        image_take(&left, folder.text);
    }
    image_restore(&sweep->pristine, &left);
    image_clear(&left);
    return objection;
}

/* False once there is no `nth` call. */
static bool try_fault(struct sweep *sweep, const struct fault *fault, long nth, bool lasting)
{
    ckpt_error err = ERROR_INIT;
    struct words answer = {""};
    long open_before = injector_open_count();
    injector_seed(2);
    injector_arm(fault->kind, nth, lasting);
    ckpt_status status = sweep->probe ? sweep->probe->read(folder.text, &answer, &err)
                                      : sweep->scenario->act(folder.text, &err);
    const char *call = injector_disarm();
    totals.cases += call != NULL;
    totals.failed += status != CKPT_OK;

    const char *problem = judge_report(fault, status, &err);
    if (!call && status != CKPT_OK)
        problem = "it fails without a fault";
    if (injector_open_count() != open_before)
        problem = "a descriptor, map or JSON value has leaked";
    if (sweep->probe && status == CKPT_OK && strcmp(answer.text, sweep->probe->answer) != 0)
        problem = "the answer is wrong";
    const char *objection = sweep->probe ? NULL : judge_folder(sweep, status);
    if ((problem || objection) && sweep->problems++ < MOST_REPORTS)
        fprintf(stderr, "%s filesystem, %s %s call %ld (%s): %s\n  it gave %s: %s\n",
                sweep->filesystem->name, fault->name, lasting ? "from" : "at", nth,
                call ? call : "none", objection ? objection : problem, ckpt_status_name(status),
                status == CKPT_OK ? answer.text : err.message);
    return call != NULL;
}

static int sweep_on(const struct filesystem *filesystem, const struct scenario *scenario,
                    const struct probe *probe)
{
    struct sweep sweep = {.scenario = scenario, .probe = probe, .filesystem = filesystem};
    filesystem_mount(filesystem);
    prepare(scenario, probe != NULL);
    image_take(&sweep.pristine, folder.text);
    /* Reads are quick enough to need no sampling, and a run with a store makes many more calls. */
    const long thinning = scenario->has_store ? 4 : scenario->incremental ? 2 : 1;
    const long step = probe ? 1 : 1 + (stride - 1) * thinning;
    for (size_t i = 0; i < 2 * COUNT_OF(faults); i++)
        for (long nth = 1 + nrand48(seed) % step; try_fault(&sweep, &faults[i / 2], nth, i % 2);)
            nth += step;
    filesystem_unmount();

    struct image left; /* a probe writes nothing */
    image_take(&left, folder.text);
    sweep.problems += left.hash != sweep.pristine.hash;
    image_clear(&left);
    image_clear(&sweep.pristine);
    return sweep.problems;
}

static void no_fault_loses_anything(void **scenario)
{
    int problems = 0;
    for (size_t i = 0; i < filesystem_count; i++)
        problems += sweep_on(&filesystems[i], *scenario, NULL);
    assert_int_equal(problems, 0);
}

/* Of what the other filesystems refuse, a reader uses only O_DIRECT. */
static void no_fault_gives_a_wrong_answer(void **state)
{
    const struct probe *probe = *state;
    const struct scenario *scenario = scenario_named(probe->scenario);
    int problems = sweep_on(&filesystems[0], scenario, probe);
    assert_int_equal(problems + sweep_on(&filesystems[1], scenario, probe), 0);
}

static void the_oracle_objects_to_each_kind_of_harm(void **state)
{
    (void)state;
    static const struct {
        const char *scenario, *removed, *made, *objection;
        bool acted;
        enum outcome outcome;
    } harms[] = {
        {"first_save", NULL, NULL, "was acknowledged", false, ACKNOWLEDGED},
        {"first_save", NULL, NULL, "said it failed", true, REFUSED},
        {"first_save", "run/checkpoint-1/config.json", NULL, "is damaged", true, INTERRUPTED},
        {"first_save", FOREIGN_NAME, NULL, "foreign file", true, ACKNOWLEDGED},
        {"first_save", NULL, "run/.ckpt/work-stuck", "left over", true, ACKNOWLEDGED},
        {"save_and_prune", "run/checkpoint-2", NULL, "ahead of", false, INTERRUPTED},
        {"overwrite", "run/checkpoint-1", NULL, "is absent", false, INTERRUPTED},
        {"save_over_damage", "run/checkpoint-2", NULL, "nor set aside", false, INTERRUPTED},
        {"prune", "run/.ckpt/history.jsonl", NULL, "the score", true, ACKNOWLEDGED},
        {"export_over_old", "release/config.json", NULL, "another's files", true, INTERRUPTED},
    };
    for (size_t i = 0; i < COUNT_OF(harms); i++) {
        ckpt_error err = ERROR_INIT;
        const struct scenario *scenario = scenario_named(harms[i].scenario);
        prepare(scenario, harms[i].acted);
        if (harms[i].removed)
            must(os_remove_recursively(path_in(folder.text, harms[i].removed).text, &err), &err);
        if (harms[i].made)
            must(os_make_dir(path_in(folder.text, harms[i].made).text, &err), &err);
        const char *objection = oracle_check(scenario, folder.text, harms[i].outcome);
        if (!objection || !strstr(objection, harms[i].objection))
            fail_msg("wanted \"%s\", got: %s", harms[i].objection, objection ? objection : "none");
    }
}

static size_t linked_files(const char *checkpoint)
{
    struct image image;
    size_t count = 0;
    image_take(&image, path_in(folder.text, checkpoint).text);
    for (size_t i = 0; i < image.count; i++) {
        struct stat info;
        count +=
            image.entries[i].bytes && stat(image.entries[i].path, &info) == 0 && info.st_nlink > 1;
    }
    image_clear(&image);
    return count;
}

/* Or they would sweep only what the others do. */
static void the_incremental_scenarios_share_what_has_not_changed(void **state)
{
    (void)state;
    filesystem_mount(&filesystems[1]);
    prepare(scenario_named("incremental_staged"), true);
    size_t staged = linked_files("run/checkpoint-12");
    prepare(scenario_named("incremental_prune"), false);
    size_t unchanged = linked_files("run/checkpoint-12");
    prepare(scenario_named("incremental_change"), true);
    size_t changed = linked_files("run/checkpoint-12");
    filesystem_unmount();
    assert_int_equal(staged, unchanged + 1);  /* the copied file */
    assert_int_equal(unchanged, changed + 2); /* the frozen shard and the vocabulary */
}

static bool is_wanted(const char *name, char **arguments)
{
    bool wanted = !*arguments;
    for (; *arguments; arguments++)
        wanted |= strcmp(name, *arguments) == 0;
    return wanted;
}

int main(int argc, char **argv)
{
    share_smallest = 0;
    (void)argc;
    const char *given = getenv("CKPT_FAULT_STRIDE");
    stride = given ? strtol(given, NULL, 10) : stride;
    scratch = path_in(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp", "ckpt-faults-XXXXXX");
    struct CMUnitTest tests[64] = {
        cmocka_unit_test(the_oracle_objects_to_each_kind_of_harm),
        cmocka_unit_test(the_incremental_scenarios_share_what_has_not_changed)};
    if (stride < 1 || 2 + scenario_count + probe_count > COUNT_OF(tests) || !mkdtemp(scratch.text))
        return 2;
    folder = path_in(scratch.text, "case");
    injector_install();

    size_t count = 2;
    for (size_t i = 0; i < scenario_count; i++)
        if (is_wanted(scenarios[i].name, argv + 1))
            tests[count++] = (struct CMUnitTest){.name = scenarios[i].name,
                                                 .test_func = no_fault_loses_anything,
                                                 .initial_state = (void *)&scenarios[i]};
    for (size_t i = 0; i < probe_count; i++)
        if (is_wanted(probes[i].name, argv + 1))
            tests[count++] = (struct CMUnitTest){.name = probes[i].name,
                                                 .test_func = no_fault_gives_a_wrong_answer,
                                                 .initial_state = (void *)&probes[i]};
    int failures = _cmocka_run_group_tests("fault sweep", tests, count, NULL, NULL);
    printf("# stride %ld: %ld faults injected, %ld calls failed, %ld distinct folders recovered\n",
           stride, totals.cases, totals.failed, totals.judged);
    os_remove_recursively(scratch.text, NULL);
    return failures != 0 || totals.cases == 0;
}
