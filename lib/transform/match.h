/* The names in a restore's rules: what each stored tensor is called, and which are left out. */
#pragma once

#include "io/call.h"
#include "transform/pattern.h"
#include "transform/report.h"

enum rule { RULE_SKIP, RULE_ONLY, RULE_RENAME, RULE_RESIZE, RULE_REMAP, RULE_KINDS };

/* Start from {0}, and end with match_finish whether or not the matching succeeds. */
struct match {
    ckpt_restore_rules rules; /* the caller's, checked and brought to this version */
    ckpt_report *report;
    /* The stored tensors that are not left out, under their new names, in stored order and without
     * data; and for each, its position among the reader's contents. */
    ckpt_dict *kept;
    size_t *origin;

    const ckpt_reader *reader; /* NULL when only names are matched */
    const char *path;          /* what messages call it */
    const ckpt_dict *stored;
    const ckpt_dict *targets; /* or NULL */
    struct io io;
    struct patterns patterns[RULE_KINDS]; /* a remap's value is the caller's ckpt_remap */
    struct strings names;                 /* the new name of each stored tensor */
};

/*
 * Renames the tensors of `reader`, reports those that `rules` (optional) leave out as
 * CKPT_OUTCOME_SKIPPED and the others as CKPT_OUTCOME_LOADED, and warns of unmatched patterns
 * through the reader's log. Two names mapped to one, or rules that leave nothing, are
 * CKPT_MISMATCH. Rules that need targets (resize, remap, base_prefix) are CKPT_INVALID.
 */
MUST_CHECK ckpt_status match_stored(struct match *match, const ckpt_reader *reader,
                                    const ckpt_restore_rules *rules, ckpt_error *err);

/*
 * Ends a restore or conversion whose result is `status`: hands the report to `report` (optional) as
 * ckpt_reader_restore promises, frees the rest, and returns the status.
 */
MUST_CHECK ckpt_status match_finish(struct match *match, ckpt_status status, ckpt_report **report);

/*
 * The rest are the steps of match_stored, for a restore, which gives its targets their outcomes in
 * between.
 */

/* Fills in `match`. Of the stored tensors it reports only those left out that are not targets. */
MUST_CHECK ckpt_status match_begin(struct match *match, const ckpt_reader *reader,
                                   const ckpt_dict *targets, const ckpt_restore_rules *rules,
                                   ckpt_error *err);

/* The same without a reader, and so without a log. */
MUST_CHECK ckpt_status match_begin_names(struct match *match, const char *path,
                                         const ckpt_dict *stored, const ckpt_dict *targets,
                                         const ckpt_restore_rules *rules, ckpt_error *err);

enum choice { CHOICE_KEPT, CHOICE_SKIPPED, CHOICE_UNLISTED /* it matches no `only` */ };

MUST_CHECK ckpt_status match_choose(struct match *match, const char *name, enum choice *choice,
                                    ckpt_error *err);

/* Adds the patterns that have matched nothing to the report, and warns of them. */
MUST_CHECK ckpt_status match_report_unmatched(struct match *match, ckpt_error *err);

/* Refuses rules that would load none of the reader's tensors. */
MUST_CHECK ckpt_status match_check_loaded(const struct match *match, ckpt_error *err);
