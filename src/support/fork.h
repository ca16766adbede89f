/* Keeps the library usable in a forked child. A fork waits until no other thread holds one of its locks or is inside a
 * library that has its own, and first stops OpenMP's threads, which the child would wait for in vain. */
#pragma once

#include <pthread.h>

/* No other thread forks between these two. They nest. Never fail between them. */
void fork_hold(void);
void fork_release(void);

static inline void lock_acquire(pthread_mutex_t *lock) {
    fork_hold();
    pthread_mutex_lock(lock);
}

static inline void lock_release(pthread_mutex_t *lock) {
    pthread_mutex_unlock(lock);
    fork_release();
}
