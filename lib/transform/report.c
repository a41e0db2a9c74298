/* Keeping a report, and showing it to the caller. */
#include "transform/report.h"

#include "base/alloc.h"
#include "tensor/block.h"
#include "tensor/dict.h"

ckpt_report *report_new(void)
{
    ckpt_report *report = mem_zeroed(1, sizeof *report);
    for (size_t i = 0; report && i < OUTCOMES; i++) {
        report->tensors[i] = ckpt_dict_new();
        if (!report->tensors[i]) {
            ckpt_report_free(report);
            return NULL;
        }
    }
    return report;
}

ckpt_status report_add(ckpt_report *report, int32_t outcome, const ckpt_tensor *tensor,
                       ckpt_error *err)
{
    ckpt_dict *listed = report->tensors[outcome - 1];
    ckpt_tensor bare = tensor_whole(tensor);
    return ckpt_dict_find(listed, tensor->name) ? CKPT_OK : dict_append(listed, &bare, err);
}

ckpt_status report_forget(ckpt_report *report, int32_t outcome, ckpt_error *err)
{
    ckpt_dict *empty = ckpt_dict_new();
    if (!empty)
        return error_no_memory(err);
    ckpt_dict_free(report->tensors[outcome - 1]);
    report->tensors[outcome - 1] = empty;
    return CKPT_OK;
}

const ckpt_dict *ckpt_report_tensors(const ckpt_report *report, int32_t outcome)
{
    return report && outcome >= 1 && outcome <= OUTCOMES ? report->tensors[outcome - 1] : NULL;
}

const char *ckpt_report_unmatched(const ckpt_report *report, uint64_t index)
{
    return report && index < report->unmatched.count ? report->unmatched.at[index] : NULL;
}

const char *ckpt_report_table(const ckpt_report *report)
{
    if (!report)
        return NULL;
    /* The table is made when the work is done, which is too late to fail it. */
    return report->table ? report->table : "(out of memory for the table)";
}

void ckpt_report_free(ckpt_report *report)
{
    if (!report)
        return;
    for (size_t i = 0; i < OUTCOMES; i++)
        ckpt_dict_free(report->tensors[i]);
    strings_clear(&report->unmatched);
    mem_free(report->table);
    mem_free(report);
}
