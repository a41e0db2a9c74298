/* Showing the library's work: warnings and a progress bar on stderr, and Ctrl-C. */
#pragma once

#include "libckpt.h"

/* Sets the callbacks of `io`. Without an `activity`, there is no bar and signals act as usual. */
void progress_attach(ckpt_options *io, const char *activity);

/* Clears the bar, so that a line can be printed. The next progress draws it again. */
void progress_erase(void);

/* Ends the process by the signal that interrupted it, if any, so that a shell loop stops too. */
void progress_pass_on_interrupt(void);
