/* Finding where a run's scores stopped being finite, and the checkpoint to go back to. */
#pragma once

#include "policy/candidate.h"

/* A metric whose newest score is NaN or infinite. The positions may be RETENTION_NONE. */
struct divergence {
    const char *metric;
    double score;
    size_t newest;    /* the candidate that has that score */
    size_t good;      /* the last with a finite one, or else the last before the first with any */
    size_t resumable; /* the same among those with a training item */
    size_t evidence;  /* while it and `good` stay, every later search finds the same `good` */
};

/* Start from {0}, and set the first two. */
struct divergence_search {
    const struct candidate *candidates;
    size_t count;
    size_t passed; /* how many of the newest candidates are done */
    size_t metric; /* the next score of the one before them */
};

/* Finds the next metric that has diverged, if there is one. */
bool divergence_next(struct divergence_search *search, struct divergence *found);

/* Whether it is no news: under loss scaling, a gradient overflows now and then by design. */
bool divergence_is_routine(const struct divergence *divergence);

/* Says which score it is, and where to go back to. */
void divergence_describe(struct text *text, const struct divergence *divergence,
                         const struct candidate *candidates, const char *run);
