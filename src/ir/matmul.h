/* The shapes of a GEMM, by the rules of NumPy's matmul. A vector is a matrix of one row (A) or one column (B), whose
 * axis of one accum then lacks. The axes before the matrices are the leading ones, and broadcast. */
#pragma once

#include "ir/dag.h"

static inline int matmul_k_axis(const Shape *shape, int operand) {
    return shape->rank - 1 - (operand == ARGUMENT_B && shape->rank > 1);
}

/* accum's shape, or a failure with the reason. Gives the operands' extents accum's recipes, or a literal 1 where they
 * are broadcast. A fault in a product that `is_written` is the program's. */
Shape matmul_settle(Sizes *sizes, Shape *a, Shape *b, bool is_written);

typedef struct Matmul {
    Shape leading; // of accum
    Size m, n, k;
    int own_axes[2]; // of accum: A's rows and B's columns; -1 for a vector

    /* By operand, its axis for each of these; -1 if it has none, or is the same all along it. */
    int leading_axes[2][EVT_MAX_RANK], outer_axes[2], k_axes[2];

    Size groups; // NULL unless it is ragged
} Matmul;

/* Of shapes that are settled. */
Matmul matmul_of(Sizes *sizes, const Shape *a, const Shape *b);

/* Groups along k are batches that share both operands. Groups of rows are none: B's first axis is theirs. */
Matmul dag_matmul(const Dag *dag);

/* By argument, the operand of the product whose elements it supplies, as they are or packed; else -1. A and B always
 * have one. */
int *dag_operand_sources(Scope *scope, const Dag *dag);

/* Whether one matrix of the operand serves all batches, for every problem. */
bool matmul_shares(const Matmul *matmul, int operand);

/* Of l, m, n or k. l counts all the batches. */
Size matmul_letter(const Matmul *matmul, char letter);

/* The operand's axis for one of accum's; -1 if it is the same all along that. */
int matmul_operand_axis(const Matmul *matmul, int operand, int accum_axis);

/* How much of k shares a scale, counted from k = 0 whatever the groups; 0 without scales. */
static inline int dag_scale_block(const Dag *dag) { return dag->accum->scaling.block; }

/* How many of A's rows or B's columns share a scale, counted from 0 whatever the groups; 0 if the operand has none. */
static inline int dag_scale_span(const Dag *dag, int operand) { return dag->accum->scaling.spans[operand]; }

/* NULL, or floats of any type with the operand's axes: its leading extents, then spans and blocks for its own. */
static inline const Node *dag_scale(const Dag *dag, int operand) {
    return dag_scale_span(dag, operand) ? dag->accum->operands[accum_scale_place(dag->accum, operand)] : NULL;
}
