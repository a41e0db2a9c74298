/* Tensors, checkpoints, plans and policies, as every command reports them. */
#pragma once

#include "json.h"
#include "libckpt.h"

const char *action_name(int32_t action);
const char *role_name(uint32_t role);
const char *layout_name(int64_t layout);

/* These add fields to the open object. "step", which is null if negative: */
void report_step(struct json *json, int64_t step);

/* That, "path" and "metrics": */
void report_identity(struct json *json, const ckpt_checkpoint_info *info);

/* Those and the rest of a checkpoint, up to "items", which the caller adds: */
void report_checkpoint(struct json *json, const ckpt_checkpoint_info *info);

/* "checkpoints": */
void report_verdicts(struct json *json, const ckpt_plan *plan);

/* That and "policy": */
void report_plan(struct json *json, const ckpt_plan *plan);

/* "dtype" and "shape": */
void report_dtype_and_shape(struct json *json, const ckpt_tensor *tensor, const char *dtype_key,
                            const char *shape_key);

/* "[50257, 768]", to be freed. */
char *format_shape(const ckpt_tensor *tensor);

/* Says on stderr what is wrong with each checkpoint that is unusable. */
void warn_of_problems(const ckpt_plan *plan);

/* Whether `policy` keeps only some checkpoints, as opposed to all. */
bool policy_selects(const ckpt_policy *policy);

/* Prints the rules of `policy` on one line. */
void print_policy(const ckpt_policy *policy);

/* Prints on one line how many checkpoints go, whole or in part, and what that frees. */
void print_deletions(uint64_t dropped, uint64_t stripped, uint64_t bytes_freed, bool dry_run);

/* Prints the metrics of a checkpoint after `label`, if it has any. */
void print_metrics(const char *label, const ckpt_checkpoint_info *info);
