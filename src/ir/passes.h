#pragma once

#include "ir/dag.h"

/* A new DAG with constants folded, common subexpressions shared and dead nodes dropped. It shares the input's sizes
 * and has the same arguments. No NaN, infinity, signed zero or rounding changes. */
Dag *dag_optimise(const Dag *input);
