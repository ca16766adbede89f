/* Products whose rows, or whose k, fall into groups that end at offsets known only on the device. */
#pragma once

#include "ir/matmul.h"

/* The NODE_ACCUM, not yet in the DAG; or a failure with the reason. */
Node ragged_product(Dag *dag, const Node *a, const Node *b, const Node *offsets);

/* An i32 vector of m. */
const Node *dag_group_index(Dag *dag);

/* Whether the node is the column of each row's group that the product holds. */
static inline bool dag_is_groups(const Dag *dag, const Node *node) {
    return dag_raggedness(dag) == RAGGED_ROWS && node == dag->accum->operands[ACCUM_GROUPS];
}

/* A group's end, from its offset and the end of the one before it. */
static inline int64_t ragged_end(int64_t offset, int64_t begin, int64_t extent) {
    return offset < begin ? begin : offset > extent ? extent : offset;
}
