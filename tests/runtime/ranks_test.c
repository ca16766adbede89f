/* Many processes, each with many threads, start at once on an empty cache. */
#include "harness/folder.h"
#include "harness/mirror.h"
#include "harness/scoped.h"
#include "runtime/cache.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 16, THREADS = 4, NO_GPU = 77 };

static const char tensors[] = "A=f16[24,32] B=f16[32,16]^ alpha=f32[]";

typedef struct Worker {
    pthread_t thread;
    evt_plan *plan;
    bool on_gpu;
    uint64_t seed;
    evt_error error;
} Worker;

static void compute(Scope *scope, void *context) {
    Worker *worker = context;
    const Device *device = worker->on_gpu ? NULL : device_simulator(scope, 80, worker->seed);
    evt_error error;
    if (!device && device_cuda(&device, &error))
        fail_with(scope, &error);
    Mirror mirror = mirror_create(scope, device, worker->plan, tensors_parse(scope, tensors));
    mirror_fill(&mirror, VALUES_INTEGERS, worker->seed);
    mirror_run(&mirror, worker->plan);
    mirror_require_interpreted(&mirror, worker->plan);
}

static void *work(void *worker) {
    Scope *scope = scope_create();
    scope_run(scope, &((Worker *)worker)->error, compute, worker);
    scope_destroy(scope);
    return NULL;
}

static void be_a_rank(Scope *scope, void *on_gpu) {
    const Device *device;
    if (*(bool *)on_gpu && device_cuda(&device, NULL))
        _exit(NO_GPU);
    evt_options options = {.arch = *(bool *)on_gpu ? 0 : 80};
    evt_plan *plan = plan_for(scope, "D = relu(accum + alpha) + C", tensors_parse(scope, tensors), options);
    Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (Worker){.plan = plan, *(bool *)on_gpu, (uint64_t)i};
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]))
            _exit(1);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++)
        if (workers[i].error.status)
            fail_with(scope, &workers[i].error);
}

static void start_ranks(Scope *scope, bool on_gpu) {
    setenv("EVTC_CACHE_DIR", scope_printf(scope, "%s/not/made/yet", temporary_folder(scope)), 1);
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() != 0)
            continue;
        evt_error error;
        evt_status status = scope_run(scope, &error, be_a_rank, &on_gpu);
        if (status)
            fprintf(stderr, "rank %d: %s\n", rank, error.message);
        _exit((int)status);
    }
    int right = 0, without_gpu = 0;
    for (int status = 0; wait(&status) > 0;) {
        right += status == 0;
        without_gpu += WIFEXITED(status) && WEXITSTATUS(status) == NO_GPU;
    }
    if (without_gpu == RANKS)
        cr_skip_test("no GPU");
    cr_expect_eq(right, RANKS);
    cr_expect_eq(cache_list(scope).count, 1);
}

ScopedTest(ranks, share_an_empty_cache_on_the_simulator) { start_ranks(scope, false); }
ScopedTest(ranks, share_an_empty_cache_on_the_gpu) { start_ranks(scope, true); }
