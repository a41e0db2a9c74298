/* One mutex and one condition for the whole library, which a forked child finds unlocked. */
#include "os/monitor.h"

#include <pthread.h>

static pthread_once_t fork_handlers = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* The condition still counts the parent's sleepers, which the child does not have. */
static void reset_in_child(void)
{
    pthread_cond_init(&changed, NULL);
    os_monitor_leave();
}

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void watch_forks(void)
{
    pthread_atfork(lock, os_monitor_leave, reset_in_child);
}

void os_monitor_enter(void)
{
    pthread_once(&fork_handlers, watch_forks);
    lock();
}

void os_monitor_leave(void)
{
    pthread_mutex_unlock(&mutex);
}

void os_monitor_sleep(void)
{
    pthread_cond_wait(&changed, &mutex);
}

void os_monitor_wake(void)
{
    pthread_cond_broadcast(&changed);
}
