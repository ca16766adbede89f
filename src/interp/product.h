/* The product of A and B on the host, in f64: a GEMM or a convolution. */
#pragma once

#include "interp/convolve.h"

enum { MOST_LEADING = EVT_MAX_RANK - 2 };

/* Dense tensors in C order. f32 holds every value of every operand type, and f64 every product of two. */
typedef struct Product {
    int64_t batches, m, n, k;              // for a convolution, only k: all that an element sums over, padding too
    int64_t leading[MOST_LEADING];         // the extents that make the batches, innermost first, and then ones
    int64_t matrix_steps[2][MOST_LEADING]; // of A and B along them, in whole matrices
    Conv conv;                             // its kind is EVT_CONV_NONE for a GEMM
    float *a, *b;

    Raggedness ragged;
    int64_t groups;
    int64_t *ends; // of each group, clamped; see dag_interpret_ends

    int64_t block, blocks; // of k, that share a scale; 0 without scales
    float *scales[2];      // NULL, or as the operand is laid out, with `blocks` for its k; see product_spread_scales
} Product;

/* Which of the operand's matrices a batch reads. */
static inline int64_t product_matrix(const Product *product, int operand, int64_t batch) {
    int64_t matrix = 0;
    for (int i = 0; batch; batch /= product->leading[i++])
        matrix += batch % product->leading[i] * product->matrix_steps[operand][i];
    return matrix;
}

/* The sizes of the DAG's accum, without data. */
Product product_of(const Dag *dag);

/* The rows, or the part of k, of one group. */
typedef struct GroupSpan {
    int64_t begin, end;
} GroupSpan;

static inline GroupSpan product_group(const Product *product, int64_t group) {
    return (GroupSpan){group ? product->ends[group - 1] : 0, product->ends[group]};
}

/* The part of k that a batch sums. */
static inline GroupSpan product_depth(const Product *product, int64_t batch) {
    return product->ragged == RAGGED_DEPTH ? product_group(product, batch) : (GroupSpan){0, product->k};
}

/* What the sum over one block is multiplied by. `matrices` are the two operands'. */
static inline float product_scale(const Product *product, const int64_t *matrices, int64_t row, int64_t column,
                                  int64_t block) {
    const float *a = product->scales[ARGUMENT_A], *b = product->scales[ARGUMENT_B];
    return (a ? a[(matrices[ARGUMENT_A] * product->m + row) * product->blocks + block] : 1) *
           (b ? b[(matrices[ARGUMENT_B] * product->blocks + block) * product->n + column] : 1);
}

/* Where the block that holds `k` ends, within that part of k. */
static inline int64_t product_block_end(int64_t block, GroupSpan depth, int64_t k) {
    int64_t end = (k / block + 1) * block;
    return end < depth.end ? end : depth.end;
}

/* From the elements of an operand's dag_scale, a scale for each of its rows or columns. */
float *product_spread_scales(Scope *scope, const Dag *dag, int operand, const float *given);
int64_t product_scale_count(const Dag *dag, int operand); // of those; 0 if it has no scale

/* Writes every element of accum. Each adds its products in the order of k. */
void product_compute(Scope *scope, const Product *product, double *sums);

/* A sum as the accumulator of that type holds it: rounded once, or wrapped. */
double product_accum_value(evt_type type, double sum);
