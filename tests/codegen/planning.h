/* Plans for an H100, or for options.arch, whatever GPU the machine has. */
#pragma once

#include "harness/plans.h"
#include "harness/rows.h"
#include "harness/scoped.h"
#include "runtime/compile.h"

/* `tensors` is as for tensors_parse. */
const Plan *planned(Scope *scope, const char *text, const char *tensors, evt_options options);

/* "A=f16[m,k] B=f16[k,n]^" */
const char *gemm_text(Scope *scope, evt_type type, int m, int n, int k);

/* The kernels' purposes and the notes, a line each. */
const char *plan_remarks(Scope *scope, const Plan *plan);

/* Skips the test, with the reason, if there is none. */
void require_nvrtc(void);

/* Compiles the plan. Fails if a kernel spills, has a stack, or drew a warning from ptxas. */
void require_clean_kernels(Scope *scope, const Plan *plan);
