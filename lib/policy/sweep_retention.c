/* Decides a sweep: each run enters its best checkpoints, and the best of those are kept. */
#include "policy/sweep_retention.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "format/foreign/trainer_state.h"

struct sweep_ranking {
    struct sweep_retention *retention;
    struct sort_entry *entries; /* best first, once all are in */
    size_t count;
    size_t *ranks; /* for each candidate: its rank among the entries, from 1; or 0 */
};

/* Gives how many of the run's candidates are entered, which is none if it has no real score. */
static size_t enter_best(const struct sweep_retention *retention, const struct sweep_run *run,
                         struct sort_entry *entries)
{
    size_t ranked = retention_rank(retention->candidates + run->first, run->count,
                                   retention->metric, retention->mode, entries);
    for (size_t i = 0; i < ranked; i++)
        entries[i].index += run->first;
    return ranked < retention->per_run ? ranked : (size_t)retention->per_run;
}

static void rank_entries(struct sweep_ranking *ranking)
{
    struct sweep_retention *retention = ranking->retention;
    for (size_t i = 0; i < retention->run_count; i++)
        if (!retention->runs[i].exempt)
            ranking->count +=
                enter_best(retention, &retention->runs[i], ranking->entries + ranking->count);
    retention_sort(ranking->entries, ranking->count);
    for (size_t i = 0; i < ranking->count; i++)
        ranking->ranks[ranking->entries[i].index] = i + 1;
    retention->winner = ranking->count ? ranking->entries[0].index : RETENTION_NONE;
}

/* How well a run did. */
enum run_result { UNSCORED, DIVERGED, RANKED, AMONG_BEST };

static enum run_result result_of(const struct sweep_ranking *ranking, const struct sweep_run *run)
{
    enum run_result result = UNSCORED;
    for (size_t i = run->first; i < run->first + run->count; i++) {
        if (ranking->ranks[i] && ranking->ranks[i] <= ranking->retention->keep_best)
            return AMONG_BEST;
        if (ranking->ranks[i])
            result = RANKED;
        else if (result == UNSCORED && retention_is_scored(&ranking->retention->candidates[i],
                                                           ranking->retention->metric))
            result = DIVERGED;
    }
    return result;
}

/* Trainer's own metric scores one checkpoint of a run, and says of the others at most "worse". */
static bool might_be_among_best(const struct sweep_retention *retention,
                                const struct candidate *candidate, enum run_result result)
{
    return candidate->by_trainer && strcmp(retention->metric, TRAINER_BEST_METRIC) == 0 &&
           !retention_is_scored(candidate, retention->metric) &&
           (!candidate->beaten || (result == AMONG_BEST && retention->per_run > 1));
}

/* Writes the reason for what becomes of one candidate, and tells whether it stays. */
static bool stays(const struct sweep_ranking *ranking, const struct sweep_run *run,
                  enum run_result result, size_t index, struct text *reason)
{
    const struct sweep_retention *retention = ranking->retention;
    const struct candidate *candidate = &retention->candidates[index];
    size_t rank = ranking->ranks[index];
    bool among_best = rank && rank <= retention->keep_best;
    bool enough_better = ranking->count >= retention->keep_best;
    if (among_best)
        text_format(reason, "best %zu of %" PRIu64 " by %s%s", rank, retention->keep_best,
                    retention->metric, candidate->pinned ? ", pinned" : "");
    else if (candidate->unusable)
        text_add(reason, candidate->unusable);
    else if (candidate->pinned)
        text_add(reason, "pinned");
    else if (run->exempt)
        text_add(reason, run->exempt);
    else if (result == UNSCORED)
        text_format(reason, "its run has no %s", retention->metric);
    else if (might_be_among_best(retention, candidate, result))
        text_format(reason, "cannot be ranked by %s", retention->metric);
    else if (result == DIVERGED && !ranking->count)
        text_add(reason, "its run diverged, but none is better");
    else if (result == DIVERGED && !enough_better)
        text_format(reason, "its run diverged, but fewer than %" PRIu64 " are better",
                    retention->keep_best);
    else
        return false;
    return true;
}

static void explain_drop(const struct sweep_ranking *ranking, enum run_result result, size_t index,
                         struct text *reason)
{
    const struct sweep_retention *retention = ranking->retention;
    if (result == DIVERGED)
        text_add(reason, "its run diverged");
    else if (ranking->ranks[index])
        text_format(reason, "ranks %zu by %s, and %" PRIu64 " %s kept", ranking->ranks[index],
                    retention->metric, retention->keep_best,
                    retention->keep_best == 1 ? "is" : "are");
    else if (retention->per_run == 1)
        text_add(reason, "not the best of its run");
    else
        text_format(reason, "not among the best %" PRIu64 " of its run", retention->per_run);
}

static ckpt_status decide_run(const struct sweep_ranking *ranking, struct sweep_run *run,
                              ckpt_error *err)
{
    enum run_result result = result_of(ranking, run);
    run->decided = !run->exempt && result != UNSCORED && ranking->count;
    decisions_clear(&run->decisions);
    run->decisions.at = mem_zeroed(run->count, sizeof(struct decision));
    if (!run->decisions.at)
        return error_no_memory(err);
    run->decisions.count = run->count;
    for (size_t i = 0; i < run->count; i++) {
        struct decision *decision = &run->decisions.at[i];
        struct text reason = {0};
        bool kept = stays(ranking, run, result, run->first + i, &reason);
        if (!kept)
            explain_drop(ranking, result, run->first + i, &reason);
        decision->action = kept ? CKPT_ACTION_KEEP : CKPT_ACTION_DROP;
        TRY(text_finish(&reason, &decision->reason, err));
    }
    return CKPT_OK;
}

ckpt_status sweep_retention_decide(struct sweep_retention *retention, ckpt_error *err)
{
    struct sweep_ranking ranking = {
        .retention = retention,
        .entries = mem_zeroed(retention->candidate_count, sizeof(struct sort_entry)),
        .ranks = mem_zeroed(retention->candidate_count, sizeof(size_t))};
    ckpt_status status = ranking.entries && ranking.ranks ? CKPT_OK : error_no_memory(err);
    if (status == CKPT_OK)
        rank_entries(&ranking);
    for (size_t i = 0; status == CKPT_OK && i < retention->run_count; i++)
        status = decide_run(&ranking, &retention->runs[i], err);
    mem_free(ranking.ranks);
    mem_free(ranking.entries);
    return status;
}
