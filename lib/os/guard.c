/* A guard against forks and SIGPIPE, around a brief call into a library for networks. */
#include "os/guard.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "os/monitor.h"

/* The monitor guards these. */
static unsigned guards, forks;

static void before_fork(void)
{
    os_monitor_enter();
    forks++;
    while (guards)
        os_monitor_sleep();
    os_monitor_leave();
}

static void after_fork(void)
{
    os_monitor_enter();
    forks--;
    os_monitor_wake();
    os_monitor_leave();
}

static void in_child(void)
{
    forks = 0;
}

/* The monitor's handlers are put first, so that before_fork runs while it is still free. */
static void watch_forks(void)
{
    os_monitor_enter();
    os_monitor_leave();
    pthread_atfork(before_fork, after_fork, in_child);
}

static sigset_t only_sigpipe(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

struct os_guard os_guard_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    os_monitor_enter();
    while (forks)
        os_monitor_sleep();
    guards++;
    os_monitor_leave();

    sigset_t sigpipe = only_sigpipe(), before;
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    return (struct os_guard){sigismember(&before, SIGPIPE) == 1};
}

void os_guard_end(struct os_guard guard)
{
    if (!guard.was_blocked) {
        sigset_t sigpipe = only_sigpipe();
#ifndef __APPLE__ /* which lacks the call, and where os_open_socket prevents the signal */
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
#endif
        pthread_sigmask(SIG_UNBLOCK, &sigpipe, NULL);
    }
    os_monitor_enter();
    if (--guards == 0 && forks)
        os_monitor_wake();
    os_monitor_leave();
}
