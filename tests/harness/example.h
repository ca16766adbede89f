/* Programs and problems, each written as one string. */
#pragma once

#include "frontend/frontend.h"

/* `bindings` is a list such as "C=f32[4,8] alpha=f32[] D:bf16 dtype:tf32". NAME=TYPE[EXTENTS] is a dense host tensor
 * of zeros, and NAME:TYPE an option. A is f16[4,3] and B is f16[3,8] unless they are given. NULL is the empty list. */
Problem example_problem(Scope *scope, const char *bindings);

Dag *example_build(Scope *scope, const char *text, const char *bindings);

/* Status EVT_OK if the program builds. */
evt_error example_error(const char *text, const char *bindings);

/* "alpha=f32 C=f16(4, 8) -> D=f16(4, 8)". Leaves out A and B, and the shape of what goes by value. */
const char *example_signature(Scope *scope, const Dag *dag);

/* Dense host tensors of zeros for the DAG's arguments. */
evt_tensor *example_arguments(Scope *scope, const Dag *dag);
