#pragma once

#include "ir/dag.h"

/* A new DAG with constants folded, common subexpressions shared and dead nodes dropped. It shares the input's sizes
 * and has the same arguments. No NaN, infinity, signed zero or rounding changes. */
Dag *dag_optimise(const Dag *input);

/* A copy in `scope`, less its dead nodes, in which each node is what `replace` makes of it. That gets the original, and
 * a copy of it that has its operands replaced and is not interned. */
typedef const Node *Replacer(Dag *dag, Node *node, const Node *original, const void *context);
Dag *dag_rewrite(Scope *scope, const Dag *input, Replacer *replace, const void *context);

/* The same program on channels-last arguments; the input itself if none is interleaved. Adds nothing to its sizes. */
const Dag *dag_without_interleaving(Scope *scope, const Dag *input);
