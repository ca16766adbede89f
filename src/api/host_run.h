#pragma once

#include "runtime/executable.h"

/* Plans for, and runs on, copies of `arguments`, which are all in host memory, then copies the outputs back. The copies
 * keep their strides and alignment. Returns the plan. */
const Plan *run_from_host(Scope *scope, const Device *device, const Dag *dag, const evt_tensor *arguments,
                          const evt_options *options);
