/* What a caller knows before a DAG exists, and the tensors that the DAG then settles on. */
#pragma once

#include "ir/dag.h"

typedef struct Problem {
    const evt_tensor *tensors; // validated; A, B and any inputs and outputs, in any order
    int tensor_count;
    evt_options options; // of full size

    /* NULL, or the leading extents and then m, n and k, which a product that the program writes must come to have.
     * Shapes may be declared in terms of them, A's and B's too, in place of a tensor. */
    const int64_t *sizes;
    int size_count;
    bool sizes_are_hints; // nobody asked for them, so the product may come to have others
} Problem;

/* NULL if the name is not bound. */
const evt_tensor *problem_tensor(const Problem *problem, const char *name);

/* One tensor for each of the DAG's arguments, in order, with the argument's name, type and shape. A bound one keeps its
 * data, memory and strides. Any other is dense and has no data, in host memory if it goes by value, else on the device.
 */
evt_tensor *problem_arguments(Scope *scope, const Problem *problem, const Dag *dag);
