/* The rules that keep checkpoints by their score, their time or their step. */
#pragma once

#include "policy/draft.h"

/* Applies keep_best, also, unscored, keep_hours and keep_every. */
void keep_by_rules(struct retention *retention);
