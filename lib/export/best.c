/*
 * The export that a run keeps of its best checkpoint: ckpt_run_options.export_best.
 *
 * A round reads the marker, scans the run, and acts. It takes no lock for that: it publishes only
 * over the marker that it read, and rounds go on until one still holds. So of several processes the
 * last leaves the true winner. What a round has found is kept, and is checked by a few small reads.
 */
#include "export/best.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "export/destination.h"
#include "export/export.h"
#include "export/relay.h"
#include "export/source.h"
#include "export/winner.h"
#include "format/run/default_item.h"
#include "os/monitor.h"
#include "os/process.h"
#include "remote/tiers.h"
#include "retention/plan.h"
#include "run/damage.h"
#include "run/history.h"
#include "run/notes.h"

/* To spoil one, another process must change the winner within it, and that one may export too. */
#define MAX_ROUNDS 8

/* What a round has found. */
struct standing {
    bool holds;      /* nothing was left to do */
    struct os_id id; /* of the export's source, or "" */
    int64_t step;    /* likewise, or -1 if it is not this run's */
    enum source_fate fate;
    double to_beat;        /* NaN: any score does */
    uint64_t history_read; /* a score that the round missed lies past this byte of the history */
};

struct best {
    struct follower follower;
    ckpt_run run; /* for scans. It has no follower, so its checkpoints do not keep this alive */
    char *destination;
    char *metric;
    int32_t mode;
    struct warned warned;
    _Atomic bool spared;
    _Atomic bool saved_other_scores;
    _Atomic bool pruned_unranked; /* a checkpoint has gone while none ranked */
    _Atomic bool warned_unranked;

    /* The monitor guards these. A thread takes the scan out to use it. */
    struct standing standing;
    struct scan scan;
    struct os_id overwritten; /* the last checkpoint that a save through this handle replaced */
};

static struct standing last_standing(const struct best *best)
{
    os_monitor_enter();
    struct standing standing = best->standing;
    os_monitor_leave();
    return standing;
}

static void set_standing(struct best *best, struct standing standing)
{
    os_monitor_enter();
    best->standing = standing;
    os_monitor_leave();
}

static struct scan swap_scan(struct best *best, struct scan scan)
{
    os_monitor_enter();
    struct scan before = best->scan;
    best->scan = scan;
    os_monitor_leave();
    return before;
}

static void overwritten(struct follower *follower, const char *id)
{
    struct best *best = (struct best *)follower;
    os_monitor_enter();
    snprintf(best->overwritten.text, sizeof best->overwritten.text, "%s", id);
    os_monitor_leave();
}

static bool was_overwritten(const struct best *best, const char *id)
{
    os_monitor_enter();
    bool same = strcmp(best->overwritten.text, id) == 0;
    os_monitor_leave();
    return same;
}

/* A tie goes to the earlier step. */
static bool would_win(const struct best *best, const struct standing *standing, int64_t step,
                      double score)
{
    return retention_is_better(score, standing->to_beat, best->mode) ||
           (score == standing->to_beat && step < standing->step);
}

struct news {
    const struct best *best;
    const struct standing *standing;
    bool any;
};

static void watch_score(void *context, const ckpt_score *score)
{
    struct news *news = context;
    news->any |= strcmp(score->metric, news->best->metric) == 0 &&
                 would_win(news->best, news->standing, score->step, score->value);
}

static bool has_no_new_winner(const struct best *best, struct standing *standing)
{
    struct news news = {best, standing, false};
    struct history_replay replay = {.each = watch_score, .context = &news};
    bool read =
        history_replay_since(&replay, best->run.path, &standing->history_read, NULL) == CKPT_OK;
    history_replay_clear(&replay);
    return read && !replay.bad_lines && !news.any;
}

/* The caller clears `manifest`. */
static bool read_step(const struct best *best, int64_t step, struct manifest *manifest)
{
    struct path path;
    return path_format(&path, NULL, "%s/" CHECKPOINT_PREFIX "%" PRId64, best->run.path, step) ==
               CKPT_OK &&
           checkpoint_read_manifest(path.text, manifest, NULL) == CKPT_OK;
}

static bool is_as_exported(const struct manifest *source, const struct marker *marker)
{
    return marker_is_of(marker, source) && marker_has_scores(marker, source);
}

/* So that a source which only the store has costs a save no request. */
static bool is_as_recorded(const struct best *best, const struct marker *marker)
{
    struct head record = {0};
    bool read = best->run.tier && tiers_read_record(best->run.path, &record, NULL) == CKPT_OK;
    const struct head_entry *entry = read ? head_at_step(&record, marker_step(marker)) : NULL;
    bool same = entry && is_as_exported(&entry->facts, marker);
    head_clear(&record);
    return same;
}

/* Only a `scan` (optional) knows the scores of another tool's checkpoint. */
static bool source_is_unchanged(const struct best *best, const struct scan *scan,
                                const struct marker *marker)
{
    if (scan) {
        const ckpt_checkpoint *source = scan_find(scan, marker_step(marker));
        return source ? is_as_exported(&source->manifest, marker) : is_as_recorded(best, marker);
    }
    struct manifest source = {0};
    bool unchanged = read_step(best, marker_step(marker), &source) ? is_as_exported(&source, marker)
                                                                   : is_as_recorded(best, marker);
    manifest_clear(&source);
    return unchanged;
}

/* It costs the same in a run of any length. In doubt it is false. */
static bool still_holds(const struct best *best, const struct scan *scan, struct standing *standing)
{
    struct marker marker = {0};
    bool holds = standing->holds &&
                 destination_read_marker(best->destination, &marker, NULL) == CKPT_OK &&
                 strcmp(marker_id(&marker), standing->id.text) == 0 &&
                 destination_check_complete(best->destination, &marker, NULL) == CKPT_OK &&
                 (standing->fate != SOURCE_PRESENT || source_is_unchanged(best, scan, &marker)) &&
                 has_no_new_winner(best, standing);
    marker_clear(&marker);
    return holds;
}

/* The history may have failed to take the caller's own scores, and knows nothing of rewinds. */
static bool changes_nothing(struct best *best, const struct standing *standing,
                            enum run_event event, int64_t step)
{
    struct manifest manifest = {0};
    if (event == RUN_TO_BE_PRUNED || !read_step(best, step, &manifest))
        return false;
    bool changes =
        event == RUN_SAVED && step <= standing->step && strcmp(manifest.id, standing->id.text) != 0;
    for (size_t i = 0; i < manifest.metric_count; i++)
        if (strcmp(manifest.metric_names[i], best->metric) == 0)
            changes |= would_win(best, standing, step, manifest.metric_values[i]);
        else if (event == RUN_SAVED)
            best->saved_other_scores = true;
    manifest_clear(&manifest);
    return !changes;
}

/* The position of the best in `scan` that is not known to be damaged, or RETENTION_NONE. */
static size_t find_winner(const struct best *best, const struct scan *scan)
{
    size_t winner = RETENTION_NONE;
    double to_beat = NAN;
    for (size_t i = 0; i < scan->count; i++) {
        double score = winner_score(scan->at[i], best->metric);
        if (scan->at[i]->info.condition == CKPT_OK &&
            retention_is_better(score, to_beat, best->mode) &&
            !damage_is_known(&best->run, scan->at[i])) {
            winner = i;
            to_beat = score;
        }
    }
    return winner;
}

struct round {
    struct best *best;
    struct io *io;
    bool follows_own_change;
    struct standing before;
    struct marker marker;
    struct scan scan;
    const ckpt_checkpoint *winner; /* or NULL */
    bool wrote;
    bool passed_over; /* it proved to be damaged */
    struct standing after;
};

/* Only damage is passed over: one that is too new or unreadable may well be the best. */
static ckpt_status account_for_unusable(const struct round *round, ckpt_error *err)
{
    const struct best *best = round->best;
    double winning = round->winner ? winner_score(round->winner, best->metric) : NAN;
    for (size_t i = 0; i < round->scan.count; i++) {
        const ckpt_checkpoint *checkpoint = round->scan.at[i];
        const ckpt_checkpoint_info *info = &checkpoint->info;
        if (info->condition == CKPT_OK || damage_is_known(&best->run, checkpoint))
            continue;
        if (info->condition != CKPT_DAMAGED)
            return error_set(err, info->condition, "cannot tell which checkpoint is the best: %s",
                             info->problem);
        /* Another tool's may just be incomplete, while it is being written. */
        if (checkpoint->recognised
                ? retention_is_better(winner_score(checkpoint, best->metric), winning, best->mode)
                : !checkpoint_is_foreign(checkpoint))
            io_log(round->io, CKPT_LOG_WARNING, "%s; step %" PRId64 " cannot be exported to %s",
                   info->problem, info->step, best->destination);
    }
    return notes_check(&round->scan, err);
}

/* Whether the store, as the folder last saw it, has nothing to beat the best in `local`. */
static bool folder_has_winner(const struct best *best, const struct scan *local)
{
    struct head record = {0};
    size_t position = find_winner(best, local);
    if (position == RETENTION_NONE || tiers_read_record(best->run.path, &record, NULL) != CKPT_OK)
        return false;
    struct standing ours = {.step = local->at[position]->info.step,
                            .to_beat = winner_score(local->at[position], best->metric)};
    bool wins = true;
    for (size_t i = 0; wins && i < record.live.count; i++) {
        const struct manifest *facts = &record.live.at[i].facts;
        const double *score = manifest_score(facts, best->metric);
        wins = !score || !would_win(best, &ours, facts->step, *score);
    }
    head_clear(&record);
    return wins;
}

/* A save or a score does not wait for the store if it can help it. */
static ckpt_status scan_candidates(struct round *round, const struct scan *earlier, ckpt_error *err)
{
    struct best *best = round->best;
    const struct remote *remote = remote_of(best->run.tier);
    if (!remote || (round->follows_own_change && remote->in_step && remote->mode == REMOTE_GIVEN)) {
        TRY(remote ? run_scan(&best->run, &round->scan, err)
                   : run_rescan(&best->run, earlier, &round->scan, err));
        if (!remote || folder_has_winner(best, &round->scan))
            return CKPT_OK;
        scan_clear(&round->scan);
    }
    return run_scan_tiers(&best->run, SCAN_ALL, &round->scan, err);
}

static ckpt_status look(struct round *round, ckpt_error *err)
{
    struct best *best = round->best;
    struct standing *after = &round->after;
    TRY(destination_finish(best->destination, round->io, err));
    TRY(destination_read_marker(best->destination, &round->marker, err));
    snprintf(after->id.text, sizeof after->id.text, "%s", marker_id(&round->marker));
    TRY(history_size(best->run.path, &after->history_read, err));

    struct scan earlier = swap_scan(best, (struct scan){0});
    ckpt_status status = scan_candidates(round, &earlier, err);
    scan_clear(&earlier);
    TRY(status);
    size_t position = find_winner(best, &round->scan);
    round->winner = position == RETENTION_NONE ? NULL : round->scan.at[position];
    TRY(account_for_unusable(round, err));
    if (!round->marker.json)
        return CKPT_OK;

    TRY(source_trace(&best->run, &round->scan, &round->marker, &after->fate, err));
    bool was_withdrawn = round->before.fate == SOURCE_WITHDRAWN &&
                         strcmp(round->before.id.text, after->id.text) == 0;
    if (after->fate == SOURCE_LOST && (was_withdrawn || was_overwritten(best, after->id.text)))
        after->fate = SOURCE_WITHDRAWN;
    if (after->fate != SOURCE_UNKNOWN)
        after->step = marker_step(&round->marker);
    return CKPT_OK;
}

/* An export whose source is not among the candidates competes with them by its marker. */
static ckpt_status challenge_export(struct round *round, bool *due, ckpt_error *err)
{
    const struct best *best = round->best;
    if (round->winner)
        TRY(winner_beats_export(round->winner, &round->marker, best->destination, best->metric,
                                best->mode, due, err));
    if (*due)
        return CKPT_OK;
    ckpt_status status = destination_check_complete(best->destination, &round->marker, err);
    if (status != CKPT_OK)
        return status == CKPT_DAMAGED ? error_append(err, status, WINNER_RESTORE_OR_REMOVE)
                                      : status;
    double score;
    if (marker_score(&round->marker, best->metric, &score))
        round->after.to_beat = score;
    if (round->winner && round->after.fate == SOURCE_UNKNOWN)
        io_log(round->io, CKPT_LOG_WARNING,
               "%s holds the export of another run, with %s %s, which stays until %s beats that; "
               "remove it, or export to another folder",
               best->destination, best->metric, text_figure(round->after.to_beat).text,
               best->run.path);
    else if (round->winner &&
             source_is_superseded(&round->scan, round->after.step, round->after.id.text))
        io_log(round->io, CKPT_LOG_WARNING,
               "%s holds the only copy of step %" PRId64 ", with %s %s, from before the run went "
               "back. It stays until the run beats that; move it away to follow the run now",
               best->destination, round->after.step, best->metric,
               text_figure(round->after.to_beat).text);
    return CKPT_OK;
}

static ckpt_status is_due(struct round *round, bool *due, ckpt_error *err)
{
    const struct marker *marker = &round->marker;
    enum source_fate fate = round->after.fate;
    *due = false;
    if (marker->json && (fate == SOURCE_LOST || fate == SOURCE_UNKNOWN))
        return challenge_export(round, due, err);
    if (!round->winner)
        return CKPT_OK;
    round->after.to_beat = winner_score(round->winner, round->best->metric);
    if (!marker_is_of(marker, &round->winner->manifest)) {
        *due = true;
        return CKPT_OK;
    }
    ckpt_status status = destination_check_complete(round->best->destination, marker, err);
    *due = status == CKPT_DAMAGED;
    return *due ? CKPT_OK : status;
}

/* The option takes no item, so roles must choose: the only weights win over a "model" that is not.
 */
static ckpt_status export_winner(struct round *round, ckpt_error *err)
{
    struct best *best = round->best;
    const ckpt_checkpoint *winner = round->winner;
    struct export_request request = {.destination = best->destination,
                                     .options.item = default_item_by_role(&winner->manifest),
                                     .io = &round->io->options,
                                     .replaces = marker_id(&round->marker)};
    ckpt_status status = export_checkpoint(winner, &request, err);
    if (status == CKPT_DAMAGED) {
        io_log(round->io, CKPT_LOG_WARNING, "%s; step %" PRId64 " cannot be exported to %s",
               err->message, winner->info.step, best->destination);
        TRY(damage_record(&best->run, winner, err));
        round->passed_over = true;
    }
    if (status == CKPT_NOT_FOUND && strstr(err->message, "name the item to use"))
        return error_append(err, status, ", by making it the only one that is weights");
    TRY(status);
    round->wrote = true;
    snprintf(round->after.id.text, sizeof round->after.id.text, "%s", winner->info.id);
    round->after.step = winner->info.step;
    round->after.fate = SOURCE_PRESENT;
    round->after.to_beat = winner_score(winner, best->metric);
    return CKPT_OK;
}

static ckpt_status keep_export(struct round *round, ckpt_error *err)
{
    const char *destination = round->best->destination;
    const ckpt_checkpoint *source =
        round->after.fate == SOURCE_PRESENT ? scan_find(&round->scan, round->after.step) : NULL;
    /* Its writer may have died before the last sync, and a prune is about to rely on it. */
    if (!round->before.holds || strcmp(round->before.id.text, round->after.id.text) != 0)
        TRY(destination_sync(destination, round->io, err));
    round->wrote = source && !marker_has_scores(&round->marker, &source->manifest);
    return round->wrote ? destination_rescore(destination, &source->manifest, round->io, err)
                        : CKPT_OK;
}

static ckpt_status play(struct round *round, ckpt_error *err)
{
    bool due;
    TRY(look(round, err));
    TRY(is_due(round, &due, err));
    if (due)
        TRY(export_winner(round, err));
    else if (round->marker.json)
        TRY(keep_export(round, err));
    round->after.holds = true;
    return CKPT_OK;
}

/* Whether a round failed because the winner or the export changed under it. */
static bool was_overtaken(const struct round *round, ckpt_status status)
{
    if (status == CKPT_NOT_FOUND && round->winner && export_has_vanished(round->winner))
        return true;
    if (status == CKPT_NOT_DURABLE || status == CKPT_CANCELLED)
        return false;
    struct marker now = {0};
    bool replaced = destination_read_marker(round->best->destination, &now, NULL) == CKPT_OK &&
                    strcmp(marker_id(&now), marker_id(&round->marker)) != 0;
    marker_clear(&now);
    return replaced;
}

static ckpt_status bring_up_to_date(struct best *best, bool follows_own_change, struct io *io,
                                    ckpt_error *err)
{
    for (int rounds = 1;; rounds++) {
        struct round round = {.best = best,
                              .io = io,
                              .follows_own_change = follows_own_change,
                              .before = last_standing(best),
                              .after = {.step = -1, .to_beat = NAN}};
        ckpt_status status = play(&round, err);
        struct standing now = round.after;
        /* Whoever changed the winner during the copy may have found the old export right. */
        bool again = status == CKPT_OK ? round.wrote && !still_holds(best, NULL, &now)
                                       : round.passed_over || was_overtaken(&round, status);
        set_standing(best, round.after);
        marker_clear(&round.marker);
        struct scan unused = swap_scan(best, round.scan);
        scan_clear(&unused);
        rounds -= round.passed_over;
        if (!again || rounds == MAX_ROUNDS)
            return status;
    }
}

static bool update(struct best *best, enum run_event event, int64_t step, const struct io *io)
{
    bool spared = atomic_exchange(&best->spared, false);
    struct standing standing = last_standing(best);
    if (changes_nothing(best, &standing, event, step) && !spared &&
        still_holds(best, NULL, &standing)) {
        set_standing(best, standing);
        return false;
    }
    struct relay relay;
    ckpt_error failure = ERROR_INIT;
    relay_start(&relay, io, &best->warned);
    bool done = bring_up_to_date(best, event != RUN_TO_BE_PRUNED, &relay.io, &failure) == CKPT_OK;
    if (relay_failure_is_news(&relay, done ? NULL : &failure))
        io_log(io, CKPT_LOG_WARNING,
               "the best checkpoint is not exported to %s: %s; the next save, score or prune tries "
               "again",
               best->destination, failure.message);
    return done && spared;
}

void best_warn_if_unscored(struct follower *follower, const struct io *io)
{
    struct best *best = (struct best *)follower;
    struct standing standing = last_standing(best);
    if (best->saved_other_scores && standing.holds && !standing.id.text[0] &&
        !atomic_exchange(&best->warned_unranked, true))
        io_log(io, CKPT_LOG_WARNING,
               "nothing was exported to %s: the checkpoints of %s have scores, but none ranks by "
               "\"%s\"",
               best->destination, best->run.path, best->metric);
}

static bool catch_up(struct follower *follower, enum run_event event, int64_t step,
                     const struct io *io)
{
    struct best *best = (struct best *)follower;
    bool may_prune = update(best, event, step, io);
    if (best->pruned_unranked)
        best_warn_if_unscored(follower, io);
    return may_prune;
}

static void spare(struct follower *follower, ckpt_plan *plan)
{
    struct best *best = (struct best *)follower;
    size_t position = find_winner(best, &plan->scan);
    if (position == RETENTION_NONE && plan_deletes_anything(plan))
        best->pruned_unranked = true;
    if (position == RETENTION_NONE || plan->verdicts[position].action != CKPT_ACTION_DROP)
        return;
    const ckpt_checkpoint *winner = plan->scan.at[position];
    struct standing standing = last_standing(best);
    bool is_ours = standing.fate == SOURCE_PRESENT || standing.fate == SOURCE_LOST;
    bool may_change =
        !is_ours ||
        retention_is_better(winner_score(winner, best->metric), standing.to_beat, best->mode) ||
        !still_holds(best, &plan->scan, &standing);
    if (!may_change)
        return;
    plan_keep(&plan->verdicts[position], "the best, and not exported yet");
    /* Behind another run's export it stays for good, and no save need look again for its sake. */
    if (!(standing.holds && standing.id.text[0] && standing.fate == SOURCE_UNKNOWN))
        best->spared = true;
}

ckpt_status best_outranks(const struct follower *follower, const char *destination,
                          const ckpt_checkpoint *checkpoint, bool *outranks, ckpt_error *err)
{
    const struct best *best = (const struct best *)follower;
    struct path ours, theirs;
    *outranks = false;
    TRY(destination_resolve(best->destination, &ours, err));
    TRY(destination_resolve(destination, &theirs, err));
    if (strcmp(ours.text, theirs.text) != 0)
        return CKPT_OK;
    struct marker marker = {0};
    double score;
    ckpt_status status = destination_read_marker(best->destination, &marker, err);
    *outranks = status == CKPT_OK && marker.json && !marker_is_of(&marker, &checkpoint->manifest) &&
                marker_score(&marker, best->metric, &score) &&
                retention_is_better(score, winner_score(checkpoint, best->metric), best->mode);
    marker_clear(&marker);
    return status;
}

static void destroy(struct follower *follower)
{
    struct best *best = (struct best *)follower;
    scan_clear(&best->scan);
    damage_clear(&best->run);
    tier_release(best->run.tier);
    mem_free(best->run.prefix);
    mem_free(best->run.path);
    mem_free(best->metric);
    mem_free(best->destination);
    mem_free(best);
}

ckpt_status best_follow(const ckpt_run *run, const char *destination, const char *metric,
                        int32_t mode, struct follower **follower, ckpt_error *err)
{
    struct best *best = mem_zeroed(1, sizeof *best);
    if (!best)
        return error_no_memory(err);
    best->follower = (struct follower){1, catch_up, spare, overwritten, destroy};
    best->standing = (struct standing){.step = -1, .to_beat = NAN};
    best->mode = mode;
    best->run.tier = tier_retain(run->tier);
    best->run.options = run->options;
    best->run.options.log = NULL; /* each event brings the callbacks of its own call */
    best->run.options.progress = NULL;
    best->run.options.flags &= ~(uint32_t)CKPT_NO_VERIFY;
    if (!(best->destination = mem_string(destination)) || !(best->metric = mem_string(metric)) ||
        !(best->run.path = mem_string(run->path)) ||
        (run->prefix && !(best->run.prefix = mem_string(run->prefix)))) {
        destroy(&best->follower);
        return error_no_memory(err);
    }
    *follower = &best->follower;
    return CKPT_OK;
}
