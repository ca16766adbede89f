#pragma once

#include "ir/dag.h"

/* A new DAG with constants folded, common subexpressions shared and dead nodes dropped. It shares the input's sizes
 * and has the same arguments. No NaN, infinity, signed zero or rounding changes. */
Dag *dag_optimise(const Dag *input);

/* The same program on channels-last arguments; the input itself if none is interleaved. Adds nothing to its sizes. */
const Dag *dag_without_interleaving(Scope *scope, const Dag *input);
