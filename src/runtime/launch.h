/* Executes LaunchData. Nothing here takes a lock, and for plans of usual size nothing allocates. */
#pragma once

#include "runtime/arguments.h"
#include "runtime/device.h"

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
} Launch;

PORTABLE evt_status launch_kernels(Launch launch, evt_error *error);
