#pragma once

#include "interp/walk.h"

/* The domain whose elements are plain numbers. A copy that is to read accum must say how. */
extern const Domain number_domain;

/* Computes the outputs on the host. `arguments` are in the DAG's order, with its shapes, and point to host memory.
 * An output may be the same view as an input. Nothing is written unless all succeeds. */
void dag_interpret(Scope *scope, const Dag *dag, const evt_tensor *arguments);

/* Where each group of a ragged product ends, clamped; NULL for any other. */
int64_t *dag_interpret_ends(Scope *scope, const Dag *dag, const evt_tensor *arguments);
