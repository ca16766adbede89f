/* Whether a problem can be cut along one of accum's axes into parts that run alone, as on several GPUs. */
#pragma once

#include "ir/dag.h"

enum { NOT_SPLIT = -1 };

/* Fills `axes`, for each argument, with the axis to cut likewise, or NOT_SPLIT if every part has all of it. Fails with
 * the reason, as EVT_ERROR_ARGUMENT, unless the parts are certain to give the whole's results. */
void dag_split(Scope *scope, const Dag *dag, int axis, int32_t *axes);
