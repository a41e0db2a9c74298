/* One top-level entry of a file's nested state, as a reader of its own. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "format/foreign/entries.h"

/*
 * Opens the entry `name` of `whole`, which it borrows. Its tensors are named as if it had been
 * saved alone. An entry that is absent is CKPT_MISMATCH.
 */
MUST_CHECK ckpt_status entry_open(const ckpt_reader *whole, const char *name, ckpt_reader **entry,
                                  ckpt_error *err);

/* Puts the entry `name` in place of `*reader`, which then goes with it, or at once on failure. */
MUST_CHECK ckpt_status entry_narrow(ckpt_reader **reader, const char *name, ckpt_error *err);

/* The position among the contents of the whole of the entry's tensor at `index`. */
size_t entry_position(const ckpt_reader *entry, size_t index);

/* What the Lightning plug-in has stored in a file. */
struct lightning_state {
    bool recognised;
    const char *weights; /* the static name of the entry that is the model, or NULL */
    int64_t step;        /* -1 if it has none */
};

MUST_CHECK ckpt_status entry_recognise(const ckpt_dict *dict, struct lightning_state *state,
                                       ckpt_error *err);

/* The same for a reader's file. Once an entry has been chosen, there are no `weights`. */
MUST_CHECK ckpt_status entry_describe(const ckpt_reader *reader, struct lightning_state *state,
                                      ckpt_error *err);

/* Whether the file of `reader` has an entry `name` that is a dict. */
MUST_CHECK ckpt_status entry_exists(const ckpt_reader *reader, const char *name, bool *exists,
                                    ckpt_error *err);

/* If an imported file has stood for its weights alone, says that only those are, say, "compared".
 */
void entry_warn_of_passed_over(const ckpt_reader *reader, const char *verb);

/* Refuses a `destination` that is the imported file itself, unless all of it was read. */
MUST_CHECK ckpt_status entry_refuse_overwrite(const ckpt_reader *reader, const char *destination,
                                              ckpt_error *err);

/* Gives the names of the entries of `reader` but `except` (optional), for a message. */
MUST_CHECK ckpt_status entry_list(const ckpt_reader *reader, const char *except, char **names,
                                  ckpt_error *err);
