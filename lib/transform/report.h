/* The outcome for each name of a restore or a conversion. */
#pragma once

#include "base/text.h"

#define OUTCOMES CKPT_OUTCOME_CAST

struct ckpt_report {
    ckpt_dict *tensors[OUTCOMES];
    struct strings unmatched;
    char *table;
};

/* An empty report, or NULL without memory. */
ckpt_report *report_new(void);

/*
 * Adds the name, dtype and shape of `tensor` under a ckpt_outcome, unless that name is there. A
 * block is listed as its whole, so that every rank has the same report.
 */
MUST_CHECK ckpt_status report_add(ckpt_report *report, int32_t outcome, const ckpt_tensor *tensor,
                                  ckpt_error *err);

/* Empties the list of one ckpt_outcome. */
MUST_CHECK ckpt_status report_forget(ckpt_report *report, int32_t outcome, ckpt_error *err);

static inline uint64_t report_count(const ckpt_report *report, int32_t outcome)
{
    return ckpt_dict_count(ckpt_report_tensors(report, outcome));
}

/* The report as a table, or NULL without memory. */
char *report_tabulate(const ckpt_report *report);
