/* Threads, and the mutexes and conditions that they share. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef pthread_t os_thread;
typedef pthread_mutex_t os_mutex;
typedef pthread_cond_t os_condition;
typedef pthread_once_t os_once;

#define OS_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define OS_CONDITION_INIT PTHREAD_COND_INITIALIZER
#define OS_ONCE_INIT PTHREAD_ONCE_INIT

/* Starts a thread with every signal blocked. False if it cannot: then do the work without it. */
bool os_thread_start(os_thread *thread, void *(*run)(void *), void *argument);
void os_thread_join(os_thread thread);

os_thread os_thread_self(void);
bool os_thread_is_self(os_thread thread);

void os_mutex_lock(os_mutex *mutex);
void os_mutex_unlock(os_mutex *mutex);
void os_mutex_destroy(os_mutex *mutex);

/* Unlocks `mutex` until the next os_condition_wake, or for no reason, and locks it again. */
void os_condition_wait(os_condition *condition, os_mutex *mutex);

/* Wakes every waiter. */
void os_condition_wake(os_condition *condition);
void os_condition_destroy(os_condition *condition);

/* The first caller runs the function, and the others wait for it. */
void os_call_once(os_once *once, void (*function)(void));
