/* The verdicts on a run while its rules are applied, one after the other. */
#pragma once

#include "policy/retention.h"

/*
 * How firmly a candidate is held. A budget takes the weakest holds first, and never a firm one. A
 * ranking holds its Nth best at HOLD_FIRM - (N - 1).
 */
enum { HOLD_BY_AGE, HOLD_UNRANKED, HOLD_FIRM = INT32_MAX };

/* A verdict while the rules are applied. */
struct draft {
    struct text reason; /* empty while nothing keeps it */
    int32_t hold;
    bool whole; /* it must not be stripped */
};

struct retention {
    const ckpt_policy *policy;
    const struct candidate *candidates;
    size_t count;
    const struct surroundings *surroundings;
    struct draft *drafts;      /* one for each candidate */
    struct sort_entry *sorted; /* room to sort the candidates in */
    bool metric_missing;       /* perhaps misspelt, so nothing at all is deleted */
    struct decisions *decisions;
};

/* Where to write one more reason for keeping a candidate. */
static inline struct text *keep(struct retention *retention, size_t index, int32_t hold)
{
    struct draft *draft = &retention->drafts[index];
    if (hold > draft->hold)
        draft->hold = hold;
    if (draft->reason.length)
        text_add(&draft->reason, ", ");
    return &draft->reason;
}

/* The same, for a reason that only so many candidates can have. */
static inline struct text *give_slot(struct retention *retention, size_t index, int32_t hold)
{
    retention->decisions->at[index].displaces = true;
    return keep(retention, index, hold);
}

/* Makes `text` the notice of its kind, unless there is one. */
static inline ckpt_status notify(struct retention *retention, enum notice_kind kind, int64_t step,
                                 struct text *text, ckpt_error *err)
{
    struct notice *notice = &retention->decisions->notices[kind];
    if (notice->message) {
        text_clear(text);
        return CKPT_OK;
    }
    notice->step = step;
    return text_finish(text, &notice->message, err);
}
