/* The thread that works off a run's backlog behind its trainer. It lasts while there is one. */
#pragma once

#include "remote/remote.h"

/* NULL without memory. */
struct uploader *uploader_new(struct remote *remote);

/* Has it look at the folder again. If no thread can be started, this call does the work. */
void uploader_wake(struct uploader *uploader);

/* Logs what it has had to say, and warns if it is falling behind. */
void uploader_report(struct uploader *uploader, const struct io *io);

/* Waits until it has caught up, or has failed once more. Cancelling leaves it at work. */
MUST_CHECK ckpt_status uploader_wait(struct uploader *uploader, const struct io *io,
                                     ckpt_error *err);

bool uploader_is_sending(struct uploader *uploader, const char *id);
bool uploader_is_busy(struct uploader *uploader);

/* Waits too, unless the last wait has failed. Then it stops the thread, and frees it.
 * True if it had caught up. */
bool uploader_close(struct uploader *uploader, const struct io *io);
