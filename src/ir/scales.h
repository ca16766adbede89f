/* Products whose sum over each block of k has a scale. matmul.h has what their users ask. */
#pragma once

#include "ir/build.h"

/* Gives any scales to a NODE_ACCUM that is not yet in the DAG; or fails with the shapes that they need. */
void product_add_scales(Dag *dag, Node *product, const ProductKeywords *keywords);

/* An operand of the product, times its scales if it has any. */
const Node *dag_scaled_operand(Dag *dag, int operand);
