#include "fuzz/workers.h"

#include <errno.h>
#include <math.h>
#include <omp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static _Noreturn void fail_to(Scope *scope, const char *action) {
    fail(scope, EVT_ERROR_UNAVAILABLE, "cannot %s: %s", action, strerror(errno));
}

/* Returns the wait status, which is that of the child's own death if it came first. */
static int stop(Worker *worker) {
    int status = 0;
    if (!worker->process)
        return status;
    kill(worker->process, SIGKILL);
    while (waitpid(worker->process, &status, 0) < 0 && errno == EINTR)
        continue;
    close(worker->socket);
    worker->process = 0;
    return status;
}

static void release(void *resource) {
    Worker *worker = resource;
    stop(worker);
    munmap(worker->memory, worker->memory_bytes);
}

int workers_default_count(void) {
    enum { MOST = 32 }; // each may have a context on the GPU
    return omp_get_num_procs() < MOST ? omp_get_num_procs() : MOST;
}

Worker *workers_create(Scope *scope, int count, size_t memory_bytes, Work *work) {
    Worker *workers = NEW(scope, Worker, count);
    for (int i = 0; i < count; i++) {
        void *memory = mmap(NULL, memory_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED)
            fail_to(scope, "share memory with a child process");
        workers[i] = (Worker){work, memory, memory_bytes};
        scope_defer(scope, release, &workers[i]);
    }
    return workers;
}

/* A byte in starts a task, and a byte out says whether the process can go on. */
static _Noreturn void serve(const Worker *worker, int socket, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char is_fit;
    while (getppid() == parent && read(socket, &is_fit, 1) == 1) {
        is_fit = (char)worker->work(worker->memory);
        send(socket, &is_fit, 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

static void spawn(Scope *scope, Worker *worker) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        fail_to(scope, "connect to a child process");
    pid_t parent = getpid(), child = fork();
    if (child == 0)
        serve(worker, sockets[1], parent);
    close(sockets[1]);
    if (child < 0) {
        close(sockets[0]);
        fail_to(scope, "start a child process");
    }
    worker->process = child;
    worker->socket = sockets[0];
}

void worker_start(Scope *scope, Worker *worker, double timeout_seconds) {
    if (!worker->process)
        spawn(scope, worker);
    worker->deadline = seconds_now() + timeout_seconds;
    send(worker->socket, "", 1, MSG_NOSIGNAL); // if the child has died, the wait finds out
}

static Ended collect(Worker *worker, bool has_spoken) {
    char is_fit = 0;
    Ending ending = !has_spoken                             ? ENDING_TIMED_OUT
                    : read(worker->socket, &is_fit, 1) == 1 ? ENDING_FINISHED
                                                            : ENDING_DIED;
    worker->deadline = 0;
    return (Ended){worker, ending, is_fit ? 0 : stop(worker)};
}

Ended workers_wait(Scope *scope, Worker *workers, int count) {
    Scope *waiting = scope_child(scope);
    struct pollfd *sockets = NEW(waiting, struct pollfd, count);
    Worker *first_due = NULL, *speaker = NULL;
    for (int i = 0; i < count; i++) {
        bool is_busy = workers[i].deadline > 0;
        sockets[i] = (struct pollfd){is_busy ? workers[i].socket : -1, POLLIN};
        if (is_busy && (!first_due || workers[i].deadline < first_due->deadline))
            first_due = &workers[i];
    }
    while (first_due && poll(sockets, (nfds_t)count, (int)ceil(1e3 * fmax(first_due->deadline - seconds_now(), 0))) < 0)
        if (errno != EINTR)
            fail_to(scope, "wait for a child process");
    for (int i = 0; i < count; i++)
        if (sockets[i].revents && (!speaker || workers[i].deadline < speaker->deadline))
            speaker = &workers[i];
    scope_destroy(waiting);
    return first_due ? collect(speaker ? speaker : first_due, speaker) : (Ended){0};
}
