/* A plan, loaded on a device. */
#pragma once

#include "codegen/plan.h"
#include "runtime/device.h"

typedef struct Executable {
    const LaunchData *data;
    const Device *device;
    void **kernels;
    int processors; // to size grids for
} Executable;

Executable executable_load(Scope *scope, const Device *device, const Plan *plan);

/* Queues the kernels. `arguments` are in the DAG's order and suit the plan; all but by-value scalars are in the
 * device's memory. A NULL workspace is borrowed if one is needed. */
evt_status executable_launch(const Executable *executable, const evt_tensor *arguments, void *workspace,
                             size_t workspace_bytes, void *stream, evt_error *error);

/* Plans for, and runs on, copies of `arguments`, which are all in host memory, then copies the outputs back. The copies
 * keep their strides and alignment. Returns the plan. */
const Plan *run_from_host(Scope *scope, const Device *device, const Dag *dag, const evt_tensor *arguments,
                          const evt_options *options);
