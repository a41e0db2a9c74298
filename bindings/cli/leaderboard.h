/* The result of a sweep, for programs and for people. */
#pragma once

#include "command.h"

void leaderboard_report(const struct call *call, const ckpt_leaderboard *board);
void leaderboard_print(const struct call *call, const ckpt_leaderboard *board);
