/* Giving a run, or a lone checkpoint, its tier in a store. */
#pragma once

#include "run/run.h"

/* For a run that has its folder and options. Without a remote, it looks for the folder's record. */
MUST_CHECK ckpt_status remote_open(ckpt_run *run, ckpt_error *err);

/* Drains the uploads. The run's checkpoint handles keep the tier. */
void remote_close(ckpt_run *run, const struct io *io);

/* Whether its uploader may be waiting for the run's lock. */
bool remote_is_busy(const ckpt_run *run);

/* For rank 0 of a run with a remote: goes on with the uploads that its last scan found undone. */
void remote_take_up_backlog(ckpt_run *run);

/* Tells it that a resume has succeeded, with or without a checkpoint. That does the same. */
void remote_resumed(ckpt_run *run);

/* Leaves `checkpoint` NULL if `url` leads into no run with a head. */
MUST_CHECK ckpt_status remote_open_checkpoint(const char *url, const ckpt_options *resolved,
                                              ckpt_checkpoint **checkpoint, ckpt_error *err);
