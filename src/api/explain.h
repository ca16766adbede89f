/* A plan in words: the sections of evt_plan_explain, which the command line also prints. Each ends with a newline. */
#pragma once

#include "plan/options.h"
#include "runtime/compile.h"

/* "operand", "input" or "output" */
const char *argument_role(const Dag *dag, int argument);

/* On a machine without NVRTC the result has no code, and *why_not has a status. */
Compiled compile_if_possible(Scope *scope, const Plan *plan, evt_error *why_not);

const char *explain_signature(Scope *scope, const Dag *dag, const evt_tensor *arguments);
const char *explain_dag(Scope *scope, const Dag *dag);
const char *explain_configuration(Scope *scope, const Plan *plan);

/* The kernels, what a call costs, and the planner's decisions. */
const char *explain_work(Scope *scope, const Plan *plan, const Compiled *cubin);
