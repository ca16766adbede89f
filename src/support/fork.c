#include "support/fork.h"

#include <omp.h>

/* Holders read it and a fork writes it, ahead of any holder that comes later. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local int holds;

void fork_hold(void) {
    if (holds++ == 0)
        pthread_rwlock_rdlock(&gate);
}

void fork_release(void) {
    if (--holds == 0)
        pthread_rwlock_unlock(&gate);
}

/* A holder that forks is inside another library, which then starts a program. */
static void before_fork(void) {
    if (holds)
        return;
    omp_pause_resource_all(omp_pause_soft);
    pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
    if (!holds)
        pthread_rwlock_unlock(&gate);
}

/* The child's thread has another id, so it cannot unlock the gate. */
static void in_child(void) {
    if (!holds)
        gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }
