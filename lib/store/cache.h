/* The local folder that stands in for what is named by a URL. */
#pragma once

#include "base/path.h"

/* The folder of everything: CKPT_CACHE, or else "libckpt" in the user's cache. It is not made. */
MUST_CHECK ckpt_status cache_root(struct path *folder, ckpt_error *err);

/* The folder in it for the run at `url`. */
MUST_CHECK ckpt_status cache_of_run(struct path *folder, const char *url, ckpt_error *err);
