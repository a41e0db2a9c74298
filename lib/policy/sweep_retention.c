/* Decides a sweep: each run puts its best forward, and the best of those are kept. */
#include "policy/sweep_retention.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "format/foreign/trainer_state.h"

struct final {
    struct sweep_retention *contest;
    struct sort_entry *nominees; /* best first, once all are in */
    size_t count;
    size_t *ranks; /* for each candidate: its rank among the nominees, from 1; or 0 */
};

/* Gives how many of the entrant's candidates go forward, which is none if it has no real score. */
static size_t nominate(const struct sweep_retention *contest, const struct sweep_run *entrant,
                       struct sort_entry *nominees)
{
    size_t ranked = retention_rank(contest->candidates + entrant->first, entrant->count,
                                   contest->metric, contest->mode, nominees);
    for (size_t i = 0; i < ranked; i++)
        nominees[i].index += entrant->first;
    return ranked < contest->per_run ? ranked : (size_t)contest->per_run;
}

static void rank_nominees(struct final *final)
{
    struct sweep_retention *contest = final->contest;
    for (size_t i = 0; i < contest->run_count; i++)
        if (!contest->entrants[i].exempt)
            final->count +=
                nominate(contest, &contest->entrants[i], final->nominees + final->count);
    retention_sort(final->nominees, final->count);
    for (size_t i = 0; i < final->count; i++)
        final->ranks[final->nominees[i].index] = i + 1;
    contest->winner = final->count ? final->nominees[0].index : RETENTION_NONE;
}

/* How well a run did. */
enum showing { UNSCORED, DIVERGED, NOMINATED, PLACED };

static enum showing showing_of(const struct final *final, const struct sweep_run *entrant)
{
    enum showing showing = UNSCORED;
    for (size_t i = entrant->first; i < entrant->first + entrant->count; i++) {
        if (final->ranks[i] && final->ranks[i] <= final->contest->keep_best)
            return PLACED;
        if (final->ranks[i])
            showing = NOMINATED;
        else if (showing == UNSCORED &&
                 retention_is_scored(&final->contest->candidates[i], final->contest->metric))
            showing = DIVERGED;
    }
    return showing;
}

/* Trainer's own metric scores one checkpoint of a run, and says of the others at most "worse". */
static bool might_deserve_a_place(const struct sweep_retention *contest,
                                  const struct candidate *candidate, enum showing showing)
{
    return candidate->trainers && strcmp(contest->metric, TRAINER_BEST_METRIC) == 0 &&
           !retention_is_scored(candidate, contest->metric) &&
           (!candidate->beaten || (showing == PLACED && contest->per_run > 1));
}

/* Writes the reason for what becomes of one candidate, and tells whether it stays. */
static bool stays(const struct final *final, const struct sweep_run *entrant, enum showing showing,
                  size_t index, struct text *reason)
{
    const struct sweep_retention *contest = final->contest;
    const struct candidate *candidate = &contest->candidates[index];
    size_t rank = final->ranks[index];
    bool placed = rank && rank <= contest->keep_best;
    bool outdone = final->count >= contest->keep_best;
    if (placed)
        text_format(reason, "best %zu of %" PRIu64 " by %s%s", rank, contest->keep_best,
                    contest->metric, candidate->pinned ? ", pinned" : "");
    else if (candidate->unusable)
        text_add(reason, candidate->unusable);
    else if (candidate->pinned)
        text_add(reason, "pinned");
    else if (entrant->exempt)
        text_add(reason, entrant->exempt);
    else if (showing == UNSCORED)
        text_format(reason, "its run has no %s", contest->metric);
    else if (might_deserve_a_place(contest, candidate, showing))
        text_format(reason, "cannot be ranked by %s", contest->metric);
    else if (showing == DIVERGED && !final->count)
        text_add(reason, "its run diverged, but none is better");
    else if (showing == DIVERGED && !outdone)
        text_format(reason, "its run diverged, but fewer than %" PRIu64 " are better",
                    contest->keep_best);
    else
        return false;
    return true;
}

static void explain_drop(const struct final *final, enum showing showing, size_t index,
                         struct text *reason)
{
    const struct sweep_retention *contest = final->contest;
    if (showing == DIVERGED)
        text_add(reason, "its run diverged");
    else if (final->ranks[index])
        text_format(reason, "ranks %zu by %s, and %" PRIu64 " %s kept", final->ranks[index],
                    contest->metric, contest->keep_best, contest->keep_best == 1 ? "is" : "are");
    else if (contest->per_run == 1)
        text_add(reason, "not the best of its run");
    else
        text_format(reason, "not among the best %" PRIu64 " of its run", contest->per_run);
}

static ckpt_status judge(const struct final *final, struct sweep_run *entrant, ckpt_error *err)
{
    enum showing showing = showing_of(final, entrant);
    entrant->judged = !entrant->exempt && showing != UNSCORED && final->count;
    decisions_clear(&entrant->decisions);
    entrant->decisions.at = mem_zeroed(entrant->count, sizeof(struct decision));
    if (!entrant->decisions.at)
        return error_no_memory(err);
    entrant->decisions.count = entrant->count;
    for (size_t i = 0; i < entrant->count; i++) {
        struct decision *decision = &entrant->decisions.at[i];
        struct text reason = {0};
        bool kept = stays(final, entrant, showing, entrant->first + i, &reason);
        if (!kept)
            explain_drop(final, showing, entrant->first + i, &reason);
        decision->action = kept ? CKPT_ACTION_KEEP : CKPT_ACTION_DROP;
        TRY(text_finish(&reason, &decision->reason, err));
    }
    return CKPT_OK;
}

ckpt_status sweep_retention_decide(struct sweep_retention *contest, ckpt_error *err)
{
    struct final final = {.contest = contest,
                          .nominees =
                              mem_zeroed(contest->candidate_count, sizeof(struct sort_entry)),
                          .ranks = mem_zeroed(contest->candidate_count, sizeof(size_t))};
    ckpt_status status = final.nominees && final.ranks ? CKPT_OK : error_no_memory(err);
    if (status == CKPT_OK)
        rank_nominees(&final);
    for (size_t i = 0; status == CKPT_OK && i < contest->run_count; i++)
        status = judge(&final, &contest->entrants[i], err);
    mem_free(final.ranks);
    mem_free(final.nominees);
    return status;
}
