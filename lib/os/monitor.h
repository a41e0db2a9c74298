/*
 * One mutex and one condition for the whole library, which a forked child finds unlocked. Stay
 * inside only briefly, and call no callback from there.
 */
#pragma once

void os_monitor_enter(void);
void os_monitor_leave(void);

/* From inside: leaves until the next os_monitor_wake, or for no reason, and enters again. */
void os_monitor_sleep(void);

/* From inside: wakes every sleeper. */
void os_monitor_wake(void);
