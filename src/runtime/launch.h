/* Executes LaunchData. Unless it adds to what a prepared plan keeps, a launch takes no lock, and for plans of usual
 * size it allocates nothing. */
#pragma once

#include "runtime/prepared.h"

enum { INLINE_STEPS = 1024 };

/* The value of each of a plan's size steps, for one call's arguments. Must not be copied. */
typedef struct StepValues {
    int64_t *values;
    int64_t storage[INLINE_STEPS];
} StepValues;

typedef enum Fit { FIT_SERVES, FIT_OTHER_PROBLEM, FIT_NO_MEMORY } Fit;

/* Whether the plan serves these arguments. If it does, `steps` must be released. */
PORTABLE Fit launch_evaluate(const LaunchData *data, const evt_tensor *arguments, int processors, StepValues *steps);
PORTABLE void step_values_release(StepValues *steps);

/* launch_evaluate, without the guards. */
PORTABLE Fit launch_compute(const LaunchData *data, const evt_tensor *arguments, int processors, StepValues *steps);

static inline bool guard_holds(Guard guard, const int64_t *steps) {
    int64_t left = steps[guard.left], right = steps[guard.right];
    if (guard.relation <= RELATION_UNEQUAL)
        return (left == right) == (guard.relation == RELATION_EQUAL);
    return (left <= right) == (guard.relation == RELATION_AT_MOST);
}

typedef struct Launch {
    const LaunchData *data;
    const Device *device;
    void *const *kernels;
    const evt_tensor *arguments;
    const int64_t *steps;
    void *workspace; // borrowed if it is NULL and one is needed
    size_t workspace_bytes;
    void *stream;
    Prepared *prepared; // or NULL, for which the workspace holds what it would keep
    void *kept;         // launch_kernels sets it
} Launch;

static inline size_t launch_workspace_bytes(const LaunchData *data, const int64_t *steps, const Prepared *prepared) {
    return (size_t)(steps[data->workspace_step] - (prepared ? steps[data->kept_step] : 0));
}

PORTABLE evt_status launch_kernels(Launch launch, evt_error *error);
