/* Making the Nth allocation or system call fail, and counting what is left open. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum fault_kind {
    FAULT_IO = 1,        /* EIO, from any call that reaches a filesystem or the kernel's entropy */
    FAULT_SPACE = 2,     /* ENOSPC, from any call that may need room */
    FAULT_INTERRUPT = 4, /* EINTR; when lasting, from every other call */
    FAULT_SHORT = 8,     /* a read or write moves half of its bytes */
    FAULT_MEMORY = 16    /* the library's allocations and jansson's, maps and threads */
};

/*
 * Takes over os_calls for good. Syncs do nothing, a reflink copies, and the time of day stands
 * still.
 */
void injector_install(void);

/* Random ids follow from `seed` from here on, so that equal deeds leave equal bytes. */
void injector_seed(unsigned seed);

/* `nth` counts, from 1, the calls that this kind of fault can strike. */
void injector_arm(enum fault_kind kind, long nth, bool lasting);

/* The name of the first call that was struck, or NULL if there were fewer than `nth`. */
const char *injector_disarm(void);

/* The descriptors, folder listings, maps and blocks of jansson that are open. */
long injector_open_count(void);
