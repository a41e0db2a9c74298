/* Noticing that saves no longer see the weights that are being trained. */
#pragma once

#include "run/run.h"
#include "save/stage.h"

/*
 * Warns, once for a handle, if a full stage holds the weights of the step that the handle last
 * saved or resumed, and nothing else in it looks trained. It reads headers, and in doubt stays
 * quiet.
 */
void unchanged_warn(ckpt_run *run, const struct stage *stage, const struct io *io);
