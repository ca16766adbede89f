/* Checks random programs on random problems, and shrinks those that fail. All of it happens in child processes, since a
 * fault poisons a CUDA context, so call nothing here once CUDA or OpenMP has started. */
#pragma once

#include "fuzz/generate.h"
#include "fuzz/trial.h"
#include "fuzz/workers.h"

/* A run stops after this many, which by then probably share a cause. */
enum { MOST_FAILURES = 20 };

typedef struct FuzzFailure {
    int64_t number;
    FuzzCase shrunk;
    Outcome outcome; // of the shrunk case
    bool is_minimal; // or else time ran out
} FuzzFailure;

typedef struct FuzzRequest {
    FuzzDomain domain;
    int64_t first, count;
    int jobs;        // 0 for one on each core
    bool also_nvrtc; // as for trial_run
    /* In seconds; 0 for the default. After `time_limit`, which by default is none, nothing new is started. */
    double time_limit, case_timeout, shrink_time;

    /* Each may be NULL. The first stands in for trial_run on the domain's device, in a child; the second is told of
     * each failure as soon as it has been shrunk. */
    void (*trial)(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome);
    void (*on_failure)(void *context, const FuzzFailure *failure);
    void *context;
} FuzzRequest;

typedef struct FuzzResult {
    int64_t checked, passed;
    int64_t features[FEATURE_COUNT]; // among those that passed
    LIST(const FuzzFailure *) failures;
    double seconds;
} FuzzResult;

/* Fails if the machine lacks something. */
FuzzResult fuzz_run(Scope *scope, const FuzzRequest *request);

/* Of a task whose process died or ran out of time. */
Outcome outcome_of_ending(Ended ended, double timeout_seconds);

typedef struct FoundGpu {
    evt_error error; // EVT_OK if there is one
    int arch;
    char name[256];
} FoundGpu;

/* Looks for the GPU without starting CUDA in this process. */
FoundGpu fuzz_find_gpu(Scope *scope);
