/* Uploading a model folder: its files, and then its marker. */
#pragma once

#include "store/outbox.h"

/* Refuses a URL that is neither empty nor an export, before any work is done. */
MUST_CHECK ckpt_status to_store_check(const struct outbox *outbox, ckpt_error *err);

/* Puts the export at outbox->local in place of an earlier one. Its owner's files stay. */
MUST_CHECK ckpt_status to_store_send(struct outbox *outbox, ckpt_error *err);
