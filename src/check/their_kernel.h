/* One launch of someone else's kernel. */
#pragma once

#include "check/compare.h"
#include "check/guarded.h"

/* Calls the request's kernel on the device's tensors. `comparisons` are one for each output. Those of the outputs that
 * the kernel keeps in memory of its own are pointed at copies in `scope`. If one of those cannot be compared, this
 * says why in `faults`, and gives false. */
bool their_kernel_launch(Scope *scope, const CheckRequest *request, const GuardedMemory *memory,
                         Comparison *comparisons, Text *faults);

/* What the lengths of filled groups are to be multiples of. Kernels for a ragged k often need 16 bytes, so it is as
 * many as 16 elements if the given offsets keep to that. */
int their_kernel_group_unit(Scope *scope, const CheckRequest *request, bool is_all_given);
