/* Moving what must not be deleted out of the way, into a folder of its own under .ckpt/. */
#pragma once

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "run/lock.h"

/* The kinds of folder. */
#define ASIDE_REWOUND "rewound"
#define ASIDE_DAMAGED "damaged"
#define ASIDE_EXTRA "extra"

/* Start from {0}, and add the names. */
struct aside {
    struct strings names; /* relative to the run, in the order to move them */
    char *path;           /* where they went; NULL if there were none */
};

/* Durably moves the names into a new folder .ckpt/KIND-RANDOM. A failure is undone. */
MUST_CHECK ckpt_status aside_move(struct aside *aside, const struct run_lock *lock,
                                  const char *kind, ckpt_error *err);

/* The same into .ckpt/KIND-`id`, which may exist. A failure is left as it is. */
MUST_CHECK ckpt_status aside_move_as(struct aside *aside, const struct run_lock *lock,
                                     const char *kind, const char *id, ckpt_error *err);

/* Puts back as much as it can, and tells whether all is durably back. */
bool aside_undo(const struct aside *aside, const struct run_lock *lock);
void aside_clear(struct aside *aside);

/* Adds the names of the files in a checkpoint that its manifest does not list. */
MUST_CHECK ckpt_status aside_list_extras(const ckpt_checkpoint *checkpoint, struct strings *names,
                                         ckpt_error *err);

/* Moves those aside, before it is deleted. */
MUST_CHECK ckpt_status aside_extras(const struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                                    const struct io *io, ckpt_error *err);
