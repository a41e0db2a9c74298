/* Showing the library's work: warnings and a progress bar on stderr, and Ctrl-C. */
#pragma once

#include "libckpt.h"

/* Sets the callbacks of `io`. Without an `activity`, there is no bar and signals act as usual. */
void progress_attach(ckpt_options *io, const char *activity);

/* Options for a look that shows nothing, and that Ctrl-C can end. */
extern const ckpt_options progress_quiet;

/* Nonzero after Ctrl-C. It is a ckpt_stop_fn. */
int32_t progress_is_interrupted(void *context);

/* Clears the bar, so that a line can be printed. The next progress draws it again. */
void progress_erase(void);

/* Ends the process by the signal that interrupted it, if any, so that a shell loop stops too. */
void progress_pass_on_interrupt(void);
