/* A device that runs nothing, and so needs neither a compiler nor memory behind its tensors. It keeps hashes of
 * what it was asked to launch. */
#pragma once

#include "harness/plans.h"

typedef struct Recording {
    evt_error error; // its status is EVT_OK unless the launch was refused
    int launches;
    uint64_t grids, everything; // hashes
} Recording;

/* Plans as the simulator does, so that the two share a plan's kernels. */
const Device *device_recorder(Scope *scope, int arch);

Recording record_launch(evt_plan *plan, const Device *recorder, Tensors tensors, uintptr_t workspace, size_t bytes);

/* tensors_parse, with a real address for each scalar that goes by value. */
Tensors recordable(Scope *scope, Tensors tensors);
