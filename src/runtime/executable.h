/* A plan, loaded on a device. */
#pragma once

#include "plan/plan.h"
#include "runtime/prepared.h"

typedef struct Executable {
    const LaunchData *data;
    const Device *device;
    void **kernels;
    int processors;     // to size grids for
    Prepared *prepared; // or NULL
} Executable;

Executable executable_load(Scope *scope, const Device *device, const Plan *plan);

/* Has it keep what depends on the prepared arguments alone, which must then stay as they are. */
void executable_keep(Scope *scope, Executable *executable);

/* Queues the kernels. `arguments` are in the DAG's order and suit the plan; all but by-value scalars are in the
 * device's memory. A NULL workspace is borrowed if one is needed. */
evt_status executable_launch(const Executable *executable, const evt_tensor *arguments, void *workspace,
                             size_t workspace_bytes, void *stream, evt_error *error);
