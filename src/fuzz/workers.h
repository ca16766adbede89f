/* Child processes that each do one task after another, and are replaced when they die. They are forked, so the process
 * that owns them must not have started CUDA or any thread. */
#pragma once

#include "support/scope.h"

#include <sys/types.h>

/* Runs in the child, on the worker's memory. Returns whether the process is fit for another task. */
typedef bool Work(void *memory);

typedef struct Worker {
    Work *work;
    void *memory; // shared with the child; the owner's while no task is running
    size_t memory_bytes;
    pid_t process; // 0 if there is none
    int socket;
    double deadline; // of the running task; 0 if there is none
} Worker;

typedef enum Ending { ENDING_FINISHED, ENDING_DIED, ENDING_TIMED_OUT } Ending;

typedef struct Ended {
    Worker *worker; // NULL if no task was running
    Ending ending;
    int wait_status; // if it died
} Ended;

double seconds_now(void);

/* One for each core, within reason. */
int workers_default_count(void);

/* They are killed with the scope. */
Worker *workers_create(Scope *scope, int count, size_t memory_bytes, Work *work);

void worker_start(Scope *scope, Worker *worker, double timeout_seconds);

/* Waits for any running task to end. */
Ended workers_wait(Scope *scope, Worker *workers, int count);
