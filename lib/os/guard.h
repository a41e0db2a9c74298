/*
 * A guard around a brief call into a library for networks. It holds back forks, whose child would
 * find that library's locks taken for good, and drops the SIGPIPE of a closed socket. Guards do not
 * nest, and no caller's callback may run under one.
 */
#pragma once

#include <stdbool.h>

struct os_guard {
    bool was_blocked; /* SIGPIPE */
};

struct os_guard os_guard_begin(void);
void os_guard_end(struct os_guard guard);
