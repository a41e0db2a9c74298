/* Applying the names in a restore's rules: what each stored tensor is called, and who is left out.
 */
#pragma once

#include "base/error.h"

/* Start from {0}, and end with match_finish whether or not the matching succeeds. */
struct match {
    ckpt_restore_rules rules; /* the caller's, checked and brought to this version */
    ckpt_report *report;
    /* The stored tensors that are not left out, under their new names, in stored order and without
     * data; and for each, its position among the reader's contents. */
    ckpt_dict *kept;
    size_t *origin;
};

/*
 * Renames the tensors of `reader`, notes those that `rules` (optional) leave out as CKPT_SKIPPED
 * and the others as CKPT_LOADED, and warns of unmatched patterns through the reader's log. Two
 * names mapped to one, or rules that leave nothing, are CKPT_MISMATCH. Rules that need targets
 * (resize, remap, base_prefix) are CKPT_INVALID.
 */
MUST_CHECK ckpt_status match_stored(struct match *match, const ckpt_reader *reader,
                                    const ckpt_restore_rules *rules, ckpt_error *err);

/*
 * Ends a job whose result is `status`: hands the report to `report` (optional) as
 * ckpt_reader_restore promises, frees the rest, and returns the status.
 */
MUST_CHECK ckpt_status match_finish(struct match *match, ckpt_status status, ckpt_report **report);
