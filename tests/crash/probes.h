/* Ways of reading what a scenario has left, each with the only answer that it may give. */
#pragma once

#include "specimen.h"

struct probe {
    const char *name;
    const char *scenario; /* that has been prepared and acted out */
    ckpt_status (*read)(const char *folder, struct words *answer, ckpt_error *err);
    const char *answer;
};

extern const struct probe probes[];
extern const size_t probe_count;
