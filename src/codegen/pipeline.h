/* From a DAG to its plan. */
#pragma once

#include "plan/plan.h"

/* `dag` is as written, and must be in `scope`. `arguments` come from problem_arguments. Fails with the reason if the
 * options ask for something impossible. */
const Plan *plan_build(Scope *scope, const Dag *dag, const evt_tensor *arguments, const evt_options *options,
                       Target target);

/* Whether the plan would choose the same configuration for a problem that passes its guards, and for which its size
 * steps have these values. */
bool plan_suits(const Plan *plan, const int64_t *steps);
