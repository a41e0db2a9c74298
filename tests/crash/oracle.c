/* What must hold after any fault, judged by recovering as a user would. */
#include "oracle.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "observe.h"
#include "os/folder.h"
#include "tiers.h"

#define NEXT_VERSION "100a"
#define OBJECT(inquiry, ...) error_set(&(inquiry)->objection, CKPT_DAMAGED, __VA_ARGS__)

enum { MOST_FACTS = COUNT_OF(scenarios[0].facts) };

struct inquiry {
    const struct scenario *scenario;
    const struct fact *facts;
    size_t count;
    const char *folder;
    struct words seen[MOST_FACTS];
    const char *stage; /* for the objection */
    ckpt_error objection;
};

static bool same(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* 0 unless it is about a checkpoint. */
static int64_t step_of(const struct fact *fact)
{
    const char *name = path_name(fact->path);
    return text_starts_with(name, "checkpoint-") ? specimen_step(strchr(name, '-') + 1) : 0;
}

static struct path parent_of(const struct inquiry *inquiry, const struct fact *fact)
{
    struct path parent;
    ckpt_error err = ERROR_INIT;
    must(path_parent(&parent, path_in(inquiry->folder, fact->path).text, &err), &err);
    return parent;
}

static bool share_a_run(const struct fact *a, const struct fact *b)
{
    size_t length = (size_t)(path_name(a->path) - a->path);
    return step_of(a) && step_of(b) && path_name(b->path) == b->path + length &&
           strncmp(a->path, b->path, length) == 0;
}

/* A folder that is not there is empty. */
static struct strings names_in(const char *folder)
{
    struct strings names = {0};
    ckpt_error err = ERROR_INIT;
    ckpt_status status = os_list(folder, &names, &err);
    must(status == CKPT_NOT_FOUND ? CKPT_OK : status, &err);
    return names;
}

/* Whether it is absent, or is being deleted in place. */
static bool is_vacant(const char *folder)
{
    struct strings names = names_in(folder);
    bool vacant = !names.count || strings_contain(&names, ".ckpt-deleted");
    strings_clear(&names);
    return vacant;
}

/* Without an exchange, a folder has one of these names between two renames. */
static struct path pending_in(const char *folder, const char *prefix, const char *name)
{
    struct path path = path_in(folder, words_of("%spending-%s", prefix, name).text);
    return is_vacant(path.text) ? path_in(folder, words_of("%swaiting-%s", prefix, name).text)
                                : path;
}

static struct path pending_export(const struct inquiry *inquiry, const struct fact *fact)
{
    return pending_in(inquiry->folder, words_of(".%s.ckpt-", fact->path).text, fact->path);
}

static struct words observe(const struct inquiry *inquiry, const struct fact *fact)
{
    if (step_of(fact))
        return observe_checkpoint(parent_of(inquiry, fact).text, step_of(fact));
    struct path path = path_in(inquiry->folder, fact->path);
    if (same(fact->path, "model"))
        return observe_model(path.text);
    if (!is_vacant(path.text))
        return observe_export(path.text);
    return observe_export(pending_export(inquiry, fact).text);
}

static bool is_usable(const struct inquiry *inquiry, size_t index)
{
    return specimen_step(inquiry->seen[index].text) > 0;
}

static bool need_is_met(const struct inquiry *inquiry, const struct fact *fact)
{
    for (size_t i = 0; i < inquiry->count; i++) {
        const struct fact *other = &inquiry->facts[i];
        if (same(fact->needs, other->path))
            return same(inquiry->seen[i].text, other->after);
        if (same(fact->needs, A_LATER_STEP) && share_a_run(fact, other) &&
            step_of(other) > step_of(fact) && is_usable(inquiry, i))
            return true;
    }
    return !fact->needs;
}

/* Whether one of the folders that the run has set aside holds its old self, or its visitor. */
static bool is_aside(const struct inquiry *inquiry, const struct fact *fact, bool visitor)
{
    struct path hidden = path_in(parent_of(inquiry, fact).text, ".ckpt");
    struct strings names = names_in(hidden.text);
    bool found = false;
    for (size_t i = 0; !found && i < names.count; i++) {
        const char *name = names.at[i];
        struct path aside = path_in(hidden.text, name);
        if (visitor && text_starts_with(name, "extra-"))
            found = observe_text(path_in(aside.text, path_name(fact->path)).text, FOREIGN_NAME,
                                 FOREIGN_TEXT);
        if (!visitor && (text_starts_with(name, "rewound-") || text_starts_with(name, "damaged-")))
            found = same(observe_checkpoint(aside.text, step_of(fact)).text, fact->before);
        /* An unfinished rewind hides the steps that it has yet to move. */
        if (!visitor && text_starts_with(name, "pending-rewind-")) {
            struct path path = path_in(inquiry->folder, fact->path);
            if (is_vacant(path.text))
                path = pending_in(hidden.text, "", path_name(fact->path));
            found = same(observe_model(path.text).text, fact->before);
        }
    }
    strings_clear(&names);
    return found;
}

static ckpt_status check_fact(struct inquiry *inquiry, size_t index, enum outcome outcome)
{
    const struct fact *fact = &inquiry->facts[index];
    const char *seen = inquiry->seen[index].text;
    bool is_old = same(seen, fact->before), is_new = same(seen, fact->after);
    bool promised = fact->flags & PROMISED, aside = fact->flags & ASIDE;
    if (!is_old && !is_new && !(aside && same(seen, "absent")))
        return OBJECT(inquiry, "%s was %s, and is %s", fact->path, fact->before, seen);
    if (promised && outcome == ACKNOWLEDGED && !is_new)
        return OBJECT(inquiry, "%s was acknowledged as %s, but is %s", fact->path, fact->after,
                      seen);
    if (promised && outcome == REFUSED && inquiry->scenario->atomic && is_new)
        return OBJECT(inquiry, "%s became %s, though the call said it failed", fact->path, seen);
    if (!is_old && !need_is_met(inquiry, fact))
        return OBJECT(inquiry, "%s is %s ahead of %s", fact->path, seen, fact->needs);
    if (!is_old && aside && !is_aside(inquiry, fact, false))
        return OBJECT(inquiry, "%s is neither in place nor set aside", fact->path);
    return CKPT_OK;
}

/* They go on into the new export, wherever that is for now. */
static bool export_has_visitors(const struct inquiry *inquiry, const struct fact *fact)
{
    struct path path = path_in(inquiry->folder, fact->path);
    if (is_vacant(path.text))
        path = pending_export(inquiry, fact);
    return observe_text(path.text, FOREIGN_NAME, FOREIGN_TEXT) &&
           observe_text(path.text, "more/" FOREIGN_NAME, FOREIGN_TEXT);
}

static ckpt_status check_foreign_files(struct inquiry *inquiry, const struct fact *fact)
{
    struct path parent = parent_of(inquiry, fact), path = path_in(inquiry->folder, fact->path);
    if (!observe_text(inquiry->folder, FOREIGN_NAME, FOREIGN_TEXT) ||
        (!same(fact->before, "absent") && !observe_text(parent.text, FOREIGN_NAME, FOREIGN_TEXT)))
        return OBJECT(inquiry, "a foreign file beside %s is lost", fact->path);
    if (fact->flags & VISITED && same(fact->path, "release"))
        return export_has_visitors(inquiry, fact)
                   ? CKPT_OK
                   : OBJECT(inquiry, "a file of the owner of %s is lost", fact->path);
    if ((fact->flags & VISITED || same(fact->path, "model")) &&
        !observe_text(path.text, FOREIGN_NAME, FOREIGN_TEXT) && !is_aside(inquiry, fact, true))
        return OBJECT(inquiry, "a foreign file in %s is lost", fact->path);
    return CKPT_OK;
}

struct search {
    const char *version;
    bool found;
};

static void look_for_score(void *context, const ckpt_score *score)
{
    struct search *search = context;
    search->found |= score->step == specimen_step(search->version) && same(score->metric, "loss") &&
                     score->value == specimen_loss(search->version);
}

static ckpt_status check_history(struct inquiry *inquiry, size_t index)
{
    const struct fact *fact = &inquiry->facts[index];
    if (!step_of(fact) || !specimen_step(fact->before) || fact->flags & (ASIDE | REWOUND) ||
        text_starts_with(inquiry->seen[index].text, fact->before))
        return CKPT_OK;
    ckpt_run *run;
    struct search search = {.version = fact->before};
    TRY(observe_open_run(parent_of(inquiry, fact).text, &run, &inquiry->objection));
    ckpt_status status = ckpt_run_history(run, look_for_score, &search, &inquiry->objection);
    ckpt_run_free(run);
    if (status == CKPT_OK && !search.found)
        return OBJECT(inquiry, "the score of %s went with it", fact->path);
    return status;
}

/* The facts of a run are adjacent, and in the order of their steps. */
static bool starts_a_run(const struct inquiry *inquiry, size_t index)
{
    const struct fact *fact = &inquiry->facts[index];
    return step_of(fact) && (index == 0 || !share_a_run(fact, fact - 1));
}

static ckpt_status check_listing(struct inquiry *inquiry, const char *path, uint64_t expected)
{
    ckpt_run *run;
    ckpt_plan *plan;
    TRY(observe_open_run(path, &run, &inquiry->objection));
    ckpt_status status = ckpt_run_list(run, &plan, &inquiry->objection);
    if (status == CKPT_OK && ckpt_plan_count(plan) != expected)
        status = OBJECT(inquiry, "%s lists %" PRIu64 " checkpoints, not %" PRIu64, path,
                        ckpt_plan_count(plan), expected);
    ckpt_plan_free(plan);
    ckpt_run_free(run);
    return status;
}

static ckpt_status check_run(struct inquiry *inquiry, size_t first)
{
    const struct fact *facts = inquiry->facts;
    struct path path = parent_of(inquiry, &facts[first]);
    const char *newest = "absent";
    uint64_t present = 0, usable = 0;
    for (size_t i = first; i < inquiry->count && share_a_run(&facts[first], &facts[i]); i++) {
        present += !same(inquiry->seen[i].text, "absent");
        usable += is_usable(inquiry, i);
        newest = is_usable(inquiry, i) ? inquiry->seen[i].text : newest;
    }
    ckpt_options io = filesystem_options();
    if (usable && usable == present)
        TRY(ckpt_verify(path.text, &io, NULL, NULL, &inquiry->objection));
    if (present)
        TRY(check_listing(inquiry, path.text, present));
    struct words resumed = observe_resume(path.text);
    if (!text_starts_with(newest, resumed.text))
        return OBJECT(inquiry, "a resume gives %s, not %s", resumed.text, newest);
    return CKPT_OK;
}

static ckpt_status check_all(struct inquiry *inquiry, enum outcome outcome)
{
    for (size_t i = 0; i < inquiry->count; i++)
        inquiry->seen[i] = observe(inquiry, &inquiry->facts[i]);
    for (size_t i = 0; i < inquiry->count; i++) {
        TRY(check_fact(inquiry, i, outcome));
        TRY(check_foreign_files(inquiry, &inquiry->facts[i]));
        TRY(check_history(inquiry, i));
    }
    for (size_t i = 0; i < inquiry->count; i++)
        if (starts_a_run(inquiry, i))
            TRY(check_run(inquiry, i));
    return CKPT_OK;
}

static ckpt_status save_next(struct inquiry *inquiry, const char *path)
{
    struct specimen specimen;
    ckpt_run *run;
    ckpt_error *err = &inquiry->objection;
    must(specimen_open(&specimen, NEXT_VERSION, err), err);
    must(observe_open_run(path, &run, err), err);
    ckpt_status status = ckpt_run_save(run, specimen_step(NEXT_VERSION), specimen.state, 0, err);
    ckpt_run_free(run);
    specimen_close(&specimen);
    TRY(status);
    struct words resumed = observe_resume(path);
    return same(resumed.text, NEXT_VERSION) ? CKPT_OK
                                            : OBJECT(inquiry, "a resume gives %s", resumed.text);
}

static ckpt_status check_next_saves(struct inquiry *inquiry)
{
    for (size_t i = 0; i < inquiry->count; i++)
        if (starts_a_run(inquiry, i))
            TRY(save_next(inquiry, parent_of(inquiry, &inquiry->facts[i]).text));
    for (size_t i = 0; i < inquiry->count; i++) {
        const struct fact *fact = &inquiry->facts[i];
        struct words now = observe(inquiry, fact);
        if (!same(now.text, inquiry->seen[i].text))
            return OBJECT(inquiry, "%s was %s, and is %s", fact->path, inquiry->seen[i].text,
                          now.text);
    }
    return CKPT_OK;
}

static bool is_debris(const char *name)
{
    return strstr(name, "work-") || strstr(name, "pending-") || strstr(name, "waiting-") ||
           strstr(name, "ckpt-lock") ||
           (text_starts_with(name, ".ckpt-") && !same(name, ".ckpt-export.json")) ||
           (text_starts_with(name, "ckpt-") && !text_ends_with(name, ".json"));
}

static ckpt_status check_no_debris(struct inquiry *inquiry, const char *folder)
{
    struct strings names = names_in(folder);
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        struct path path = path_in(folder, names.at[i]);
        if (is_debris(names.at[i]))
            status = OBJECT(inquiry, "%s is left over", path.text);
        else if (names.at[i][0] == '.' || !strchr(names.at[i], '.'))
            status = check_no_debris(inquiry, path.text);
    }
    strings_clear(&names);
    return status;
}

/* What a finished strip or replacement no longer needs must not take up space. */
static ckpt_status check_no_old_files(struct inquiry *inquiry, const struct fact *fact)
{
    struct strings names = names_in(path_in(inquiry->folder, fact->path).text);
    bool sharded = strings_contain(&names, "model.safetensors.index.json");
    bool stale = same(fact->path, "model") ? names.count != (sharded ? 4 : 2)
                                           : fact->after && strstr(fact->after, "stripped") &&
                                                 strings_contain(&names, "optimizer.safetensors");
    strings_clear(&names);
    return stale ? OBJECT(inquiry, "old files are left over in %s", fact->path) : CKPT_OK;
}

static ckpt_status inquire(struct inquiry *inquiry, enum outcome outcome)
{
    TRY(check_all(inquiry, outcome));
    if (inquiry->scenario->repeatable) {
        inquiry->stage = "on doing it again: ";
        TRY(inquiry->scenario->act(inquiry->folder, &inquiry->objection));
        TRY(check_all(inquiry, ACKNOWLEDGED));
    }
    inquiry->stage = "at the next save: ";
    TRY(check_next_saves(inquiry));
    for (size_t i = 0; i < inquiry->count; i++)
        TRY(check_no_old_files(inquiry, &inquiry->facts[i]));
    return check_no_debris(inquiry, inquiry->folder);
}

const char *oracle_check(const struct scenario *scenario, const char *folder, enum outcome outcome)
{
    static struct words objection;
    if (scenario->has_store)
        return tiers_check(scenario, folder, outcome);
    struct inquiry inquiry = {.scenario = scenario,
                              .facts = scenario->facts,
                              .folder = folder,
                              .stage = "",
                              .objection = ERROR_INIT};
    while (scenario->facts[inquiry.count].path)
        inquiry.count++;
    if (inquire(&inquiry, outcome) == CKPT_OK)
        return NULL;
    objection = words_of("%s%s", inquiry.stage, inquiry.objection.message);
    return objection.text;
}
