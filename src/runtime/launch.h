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

/* The two halves of launch_evaluate. The first gives false when out of memory. The second runs the instructions from
 * `first` on, and returns the number of the one that failed, or else their count. */
PORTABLE bool step_values_start(const LaunchData *data, StepValues *steps);
PORTABLE int launch_execute(const LaunchData *data, int first, const evt_tensor *arguments, int processors,
                            int64_t *values);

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
