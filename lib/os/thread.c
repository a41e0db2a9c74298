/* Threads, mutexes and conditions, by those of POSIX. */
#include "os/thread.h"

#include <signal.h>

#include "os/calls.h"

bool os_thread_start(os_thread *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = os_calls.thread_create(thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure == 0;
}

void os_thread_join(os_thread thread)
{
    pthread_join(thread, NULL);
}

os_thread os_thread_self(void)
{
    return pthread_self();
}

bool os_thread_is_self(os_thread thread)
{
    return pthread_equal(thread, pthread_self());
}

void os_mutex_lock(os_mutex *mutex)
{
    pthread_mutex_lock(mutex);
}

void os_mutex_unlock(os_mutex *mutex)
{
    pthread_mutex_unlock(mutex);
}

void os_mutex_destroy(os_mutex *mutex)
{
    pthread_mutex_destroy(mutex);
}

void os_condition_wait(os_condition *condition, os_mutex *mutex)
{
    pthread_cond_wait(condition, mutex);
}

void os_condition_wake(os_condition *condition)
{
    pthread_cond_broadcast(condition);
}

void os_condition_destroy(os_condition *condition)
{
    pthread_cond_destroy(condition);
}

void os_call_once(os_once *once, void (*function)(void))
{
    pthread_once(once, function);
}
