/* The matrix product on the host, in f64. */
#pragma once

#include "ir/dag.h"

/* Dense matrices in C order. f32 holds every value of every operand type, and f64 every product of two. */
typedef struct Product {
    int64_t batches, m, n, k;
    int64_t a_batch_step, b_batch_step; // 0 for an operand that all batches share
    float *a, *b;
} Product;

/* The sizes of a NODE_ACCUM, without data. */
Product product_of(const Node *accum);

/* Writes batches * m * n sums. Each adds its products in the order of k. */
void product_compute(Scope *scope, const Product *product, double *sums);

/* A sum as the accumulator of that type holds it: rounded once, or wrapped. */
double product_accum_value(evt_type type, double sum);
