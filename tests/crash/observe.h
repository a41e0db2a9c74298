/* Reading a checkpoint, export or model in full, and putting it in the words of a struct fact. */
#pragma once

#include "specimen.h"

/* "absent", "damaged", a version with its marks, or else what is wrong with it. */
struct words observe_checkpoint(const char *run_path, int64_t step);
struct words observe_model(const char *path);

/* Like a model, and its other files are of the same version. */
struct words observe_export(const char *path);

/* "absent", the version that a resume of the latest loads, or else why it fails. */
struct words observe_resume(const char *run_path);

/* The store of the runs that are observed, or NULL. */
extern const char *observe_remote;

ckpt_status observe_open_run(const char *path, ckpt_run **run, ckpt_error *err);
bool observe_text(const char *folder, const char *name, const char *text);
