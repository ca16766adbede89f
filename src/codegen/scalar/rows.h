/* Kernels of rows: a team takes a row, reduces it, and uses the results while the row is on the chip. */
#pragma once

#include "codegen/scalar/pull.h"

/* Whether such a kernel would finish the NODE_REDUCE or NODE_TOP. */
bool reduction_suits_rows(const Lowering *lowering, const Node *node);

/* By node id: a reduction that the node needs, and whose rows are runs of the node's own elements; or NULL. */
const Node **find_row_reductions(const Lowering *lowering);

/* The number of rows of such a reduction. */
Size reduction_rows(const Node *node);

/* Adds a write to a kernel of rows. They are along `axis` of its value or, for -1, runs of its elements in C order. */
void rows_add_write(Puller *puller, GeneralKernel *kernel, const Write *write, int axis);

/* By node id: whether computing it takes gathered rows and no loop. A team then finds each row once, and reads it in
 * vectors. */
const bool *find_gathered_rows(const Lowering *lowering);
