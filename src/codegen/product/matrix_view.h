/* A GEMM of any rank as a batch of products. */
#pragma once

#include "codegen/scalar/lowering.h"

/* Every leading axis is a digit of the batch. */
ProductView view_of_matrices(const Dag *dag);

/* The same, but that leading axes which share one B become rows, and those which share one A columns, where it pays.
 * The lowering has the view above. */
ProductView view_folded(const Lowering *lowering);

/* The operand's axis for one of accum's; -1 if the operand is known to be the same all along that. */
int varying_axis(const Lowering *lowering, int which, int accum_axis);

static inline Coordinate operand_coordinate(int which) {
    return which == ARGUMENT_A ? COORDINATE_ROW : COORDINATE_COLUMN;
}
