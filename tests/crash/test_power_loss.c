/* Real recovery from each state that a power cut may leave, and a test of this test. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "disk_model.h"
#include "io/share.h"
#include "os/calls.h"
#include "os/folder.h"
#include "specimen.h"
#include "stories.h"
#include "support.h"

/* Where the library is recorded, and where a state is written out. */
static struct path scratch, live, crashed;

/* With CKPT_POWER_SAMPLES, it takes that many samples, and every filesystem for everything. */
static int samples = 4;
static bool thorough;

/* A recording that is being judged. */
struct trial {
    struct story story;
    const char *filesystem;
    bool acknowledged;
};

static struct {
    size_t recordings, states, failures;
} counts;

typedef void judge_fn(struct disk *disk, const struct trial *trial);

static const char *cleared(const struct path *folder)
{
    must(os_remove_recursively(folder->text, &err), &err);
    return folder->text;
}

static struct disk *prepared(const struct scenario *scenario)
{
    must(os_make_dir(cleared(&live), &err), &err);
    scenario->prepare(live.text);
    return disk_from_folder(live.text);
}

static ckpt_status record(struct disk *disk, ckpt_status (*act)(const char *, ckpt_error *))
{
    counts.recordings++;
    disk_start_recording(disk, live.text);
    ckpt_status status = act(live.text, &err);
    disk_stop_recording();
    return status;
}

/* A save that finds its step there already is refused. */
static void go_on(struct disk *disk, struct trial trial, judge_fn *judge)
{
    const struct scenario *scenario = trial.story.scenario;
    ckpt_status status = record(disk, scenario->act);
    if (status != CKPT_EXISTS || scenario->repeatable)
        assert_ok(status);
    trial.acknowledged = status == CKPT_OK;
    judge(disk, &trial);
    disk_free(disk);
}

static void play_alone(struct trial trial, judge_fn *judge)
{
    go_on(prepared(trial.story.scenario), trial, judge);
}

/* Tells apart, debris aside, what the next process sees and what is durable beneath it. */
static uint64_t legacy_at(const struct disk *disk, int point, bool *any_unsynced)
{
    struct cut cut = {.point = point};
    int unsynced[DISK_EVENTS];
    uint64_t seen = disk_digest(disk, &cut, false);
    for (int count = disk_unsynced(disk, point, unsynced); count-- > 0;)
        cut.fates[unsynced[count]] = LOST;
    uint64_t durable = disk_digest(disk, &cut, false);
    *any_unsynced = seen != durable;
    return seen * 3 + durable;
}

/* The first process is killed wherever it leaves something else unsynced. */
static void play_after_kills(struct trial trial, judge_fn *judge)
{
    struct disk *disk = prepared(trial.story.scenario);
    assert_ok(record(disk, trial.story.first));
    uint64_t last = 0;
    int end = disk->event_count;
    for (int point = trial.story.first_ends ? end : disk->start; point <= end; point++) {
        bool any_unsynced;
        uint64_t legacy = legacy_at(disk, point, &any_unsynced);
        if (any_unsynced && legacy != last)
            go_on(disk_after_kill(disk, point, cleared(&live)), trial, judge);
        last = legacy;
    }
    disk_free(disk);
}

static const char *objection_to(const struct trial *trial, const struct disk *disk,
                                const struct cut *cut)
{
    counts.states++;
    disk_write(disk, cut, cleared(&crashed), NULL);
    bool acknowledged = trial->acknowledged && cut->point == disk->event_count;
    return trial->story.check(trial->story.scenario, crashed.text,
                              acknowledged ? ACKNOWLEDGED : INTERRUPTED);
}

static bool recovers(void *context, const struct disk *disk, const struct cut *cut)
{
    const struct trial *trial = context;
    const char *objection = objection_to(trial, disk, cut);
    if (!objection)
        return true;
    counts.failures++;
    printf("# %s on %s: %s\n", trial->story.scenario->name, trial->filesystem, objection);
    disk_print(disk, cut);
    return false;
}

static void judge_closely(struct disk *disk, const struct trial *trial)
{
    disk_search(disk, disk->start, &(struct search){samples, true, recovers, (void *)trial});
}

static void judge_without_debris(struct disk *disk, const struct trial *trial)
{
    disk_search(disk, disk->start, &(struct search){samples, false, recovers, (void *)trial});
}

/*
 * Those with a store are long, and differ between filesystems only where the others do. Incremental
 * ones differ also between reflinks and hard links, which the first two have.
 */
static bool is_worth_playing(const struct scenario *scenario, const struct filesystem *filesystem)
{
    return thorough || filesystem == &filesystems[0] ||
           (!scenario->has_store && (!scenario->incremental || filesystem == &filesystems[1]));
}

static bool is_worth_killing(const struct scenario *scenario)
{
    return thorough || !(scenario->has_store || scenario->incremental) ||
           scenario == scenario_named("upload") || scenario == scenario_named("incremental_prune");
}

static void play_scenarios(const struct filesystem *filesystem, judge_fn *judge)
{
    filesystem_mount(filesystem);
    for (size_t i = 0; i < scenario_count; i++)
        if (is_worth_playing(&scenarios[i], filesystem))
            play_alone((struct trial){story_of(&scenarios[i]), .filesystem = filesystem->name},
                       judge);
    filesystem_unmount();
}

static void play_stories(const struct filesystem *filesystem, judge_fn *judge)
{
    filesystem_mount(filesystem);
    for (size_t i = 0; i < story_count + scenario_count; i++) {
        struct story story = i < story_count ? stories[i] : story_of(&scenarios[i - story_count]);
        if (is_worth_playing(story.scenario, filesystem) && is_worth_killing(story.scenario))
            play_after_kills((struct trial){story, .filesystem = filesystem->name}, judge);
    }
    filesystem_unmount();
}

static void report(const char *what)
{
    printf("# %s: %zu recordings, %zu states\n", what, counts.recordings, counts.states);
    assert_int_equal(counts.failures, 0);
    assert_true(counts.states > counts.recordings);
}

static void every_state_after_a_power_cut_recovers(void **state)
{
    (void)state;
    for (size_t i = 0; i < filesystem_count; i++)
        if (LINUX_LAYER || i != 1) /* the POSIX layer itself refuses all that NFS does */
            play_scenarios(&filesystems[i],
                           thorough || i == 0 ? judge_closely : judge_without_debris);
    report("one power cut");
}

static void what_a_killed_process_left_unsynced_is_not_relied_on(void **state)
{
    (void)state;
    size_t usual = LINUX_LAYER ? 3 : 1;
    for (size_t i = 0; i < (thorough ? filesystem_count : usual); i++)
        play_stories(&filesystems[i], judge_without_debris);
    report("a kill, the next process, and a power cut");
}

static bool restart(void *context, const struct disk *disk, const struct cut *cut)
{
    disk_write(disk, cut, cleared(&live), NULL);
    go_on(disk_from_folder(live.text), *(const struct trial *)context, judge_without_debris);
    return counts.failures == 0;
}

static void judge_restarts(struct disk *disk, const struct trial *trial)
{
    if (trial->story.scenario->repeatable)
        disk_search(disk, disk->start, &(struct search){0, false, restart, (void *)trial});
}

/* Without an exchange, recovery has the most to do. */
static void a_second_power_cut_during_recovery_loses_nothing(void **state)
{
    (void)state;
    play_scenarios(&filesystems[1], judge_restarts);
    play_scenarios(&filesystems[2], judge_restarts);
    report("a power cut, a restart, and another");
}

/* Syncs of one kind have the same path and the same effect, numbers aside. */
static struct kind {
    char name[2 * DISK_PATH + 32];
    bool noticed; /* when one of them was left out */
} kinds[512];
static size_t kind_count;

static void blank_numbers(char *to, const char *from)
{
    for (char last = 0; *from; last = to[-1]) {
        size_t run = strspn(from, "0123456789abcdef");
        run = run >= 8 ? run : strspn(from, "0123456789");
        *to++ = *(run && last ? "*" : from);
        from += run && last ? run : 1;
    }
    *to = '\0';
}

/* The last event, debris aside, that only the omitted sync makes durable before more is done. */
static const struct event *sole_effect(struct disk *disk)
{
    int sync = disk->omitted, point = sync, with[DISK_EVENTS], without[DISK_EVENTS];
    while (point < disk->event_count && disk->events[point].kind == EVENT_SYNC)
        point++;
    int count = disk_unsynced(disk, point, without);
    disk->omitted = NO_EVENT;
    int others = disk_unsynced(disk, point, with);
    disk->omitted = sync;
    while (count-- > 0) {
        const struct event *event = &disk->events[without[count]];
        if (others > 0 && with[others - 1] == without[count])
            others--;
        else if (event->name_count == 2 || !disk_is_debris(path_name(event->path)))
            return event;
    }
    return NULL;
}

static struct kind *kind_of(const struct event *sync, const struct event *effect)
{
    struct words name = words_of("%s, for %s %s", sync->path, effect->call, effect->path);
    disk_require(kind_count < COUNT_OF(kinds), "room for a kind of sync");
    blank_numbers(kinds[kind_count].name, name.text);
    size_t i = 0;
    while (strcmp(kinds[i].name, kinds[kind_count].name) != 0)
        i++;
    kind_count += i == kind_count;
    return &kinds[i];
}

struct omission {
    const struct trial *trial;
    struct disk *disk;
};

/* Whether the cut harms something that the omitted sync would have saved. */
static bool comes_of_the_omission(struct disk *disk, const struct cut *cut)
{
    int omitted = disk->omitted, unsynced[DISK_EVENTS], harmed = 0;
    disk->omitted = NO_EVENT;
    for (int count = disk_unsynced(disk, cut->point, unsynced); count-- > 0;)
        harmed -= cut->fates[unsynced[count]] != KEPT;
    disk->omitted = omitted;
    for (int i = 0; i < cut->point; i++)
        harmed += cut->fates[i] != KEPT;
    return harmed > 0;
}

static bool goes_unnoticed(void *context, const struct disk *disk, const struct cut *cut)
{
    const struct omission *omission = context;
    return !comes_of_the_omission(omission->disk, cut) || !objection_to(omission->trial, disk, cut);
}

static void omit_each_sync(struct disk *disk, const struct trial *trial)
{
    struct omission omission = {trial, disk};
    for (int i = disk->start; i < disk->event_count; i++) {
        if (disk->events[i].kind != EVENT_SYNC)
            continue;
        disk->omitted = i;
        const struct event *effect = sole_effect(disk);
        struct kind *kind = effect ? kind_of(&disk->events[i], effect) : NULL;
        if (!kind || kind->noticed)
            continue;
        kind->noticed =
            !disk_search(disk, i + 1, &(struct search){0, false, goes_unnoticed, &omission});
    }
}

/* The kinds whose effect nothing here depends on, each with what its sync is there for. */
static const char *const incidental[] = {
    /* A note or a ledger in a new private folder. A save syncs the run again. */
    "run, for mkdir run/.ckpt",
    /* The name of a new history. */
    "run/.ckpt, for rename run/.ckpt/work-*",
    "trials/run-*/.ckpt, for rename trials/run-*/.ckpt/work-*",
    /* Scores that the history lacks, as in the story without one. */
    "trials/run-*/.ckpt/history.jsonl, for write trials/run-*/.ckpt/history.jsonl",
    /* The intent, which the making of rewound-ID happens to sync as well. */
    "run/.ckpt, for rename run/.ckpt/pending-rewind-*-checkpoint-*",
    /* Old shards, which only a next save of a single file would overlook. */
    "model, for remove model/ckpt-*-*-*-of-*.safetensors",
    /* New scores in a marker, which the next look at the export would write again. */
    "release, for rename release/.ckpt-export.json",
    /* A prune's of those that stay, in one that a killed strip has marked and left. */
    "run/checkpoint-*/global_step*, for remove run/checkpoint-*/global_step*/*_model_states.pt",
    "run/checkpoint-*/optimizer_*, for remove run/checkpoint-*/optimizer_*/.metadata",
    /* The reaper's, for an orphan that was once published. */
    "run, for rename run/.ckpt/damaged-*/checkpoint-*",
    "., for rename .release.ckpt-work-*",
    "model/.ckpt-*, for create model/.ckpt-*/publish",
};

/* Each put and remove of a store is durable by itself, though the next one syncs the same names. */
static bool is_name_in_store(const struct kind *kind)
{
    return strstr(kind->name, " store") && !strstr(kind->name, "for write") &&
           !strstr(kind->name, "head.json");
}

static bool is_incidental(const struct kind *kind)
{
    for (size_t i = 0; i < COUNT_OF(incidental); i++)
        if (strcmp(kind->name, incidental[i]) == 0)
            return true;
    return is_name_in_store(kind);
}

static void leaving_out_a_sync_is_noticed(void **state)
{
    (void)state;
    play_scenarios(&filesystems[0], omit_each_sync);
    play_scenarios(&filesystems[1], omit_each_sync);
    play_stories(&filesystems[1], omit_each_sync);
    size_t noticed = 0;
    for (size_t i = 0; i < kind_count; i++) {
        noticed += kinds[i].noticed;
        if (kinds[i].noticed || is_incidental(&kinds[i]))
            continue;
        printf("# no story needs the sync of %s\n", kinds[i].name);
        counts.failures++;
    }
    printf("# %zu of %zu kinds of sync are needed\n", noticed, kind_count);
    assert_true(noticed > COUNT_OF(incidental));
    report("one sync left out");
}

static int start_counting(void **state)
{
    (void)state;
    memset(&counts, 0, sizeof counts);
    return 0;
}

/* The disk is only modelled, so memory serves where there is a folder for it. */
static int make_scratch(void **state)
{
    (void)state;
    umask(022);
    must(os_absolute(&scratch, access("/dev/shm", W_OK) == 0 ? "/dev/shm" : ".", &err), &err);
    scratch = path_in(scratch.text, "power-loss-XXXXXX");
    if (!mkdtemp(scratch.text))
        return -1;
    must(os_resolve(&scratch, scratch.text, &err), &err);
    live = path_in(scratch.text, "live");
    crashed = path_in(scratch.text, "crashed");
    return 0;
}

static int remove_scratch(void **state)
{
    (void)state;
    return os_remove_recursively(scratch.text, NULL) == CKPT_OK ? 0 : -1;
}

int main(int argc, char **argv)
{
    share_smallest = 0;
    const char *given = getenv("CKPT_POWER_SAMPLES");
    thorough = given != NULL;
    samples = given ? (int)strtol(given, NULL, 10) : samples;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    if (LINUX_LAYER)
        os_calls.reflink = filesystem_clone;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(every_state_after_a_power_cut_recovers, start_counting),
        cmocka_unit_test_setup(what_a_killed_process_left_unsynced_is_not_relied_on,
                               start_counting),
        cmocka_unit_test_setup(a_second_power_cut_during_recovery_loses_nothing, start_counting),
        cmocka_unit_test_setup(leaving_out_a_sync_is_noticed, start_counting),
    };
    return cmocka_run_group_tests(tests, make_scratch, remove_scratch);
}
