/* The product of A and B on the host, in f64: a GEMM or a convolution. */
#pragma once

#include "interp/convolve.h"

/* Dense tensors in C order. f32 holds every value of every operand type, and f64 every product of two. */
typedef struct Product {
    int64_t batches, m, n, k;           // for a convolution, only k: all that an element sums over, padding too
    int64_t a_batch_step, b_batch_step; // 0 for an operand that all batches share
    Conv conv;                          // its kind is EVT_CONV_NONE for a GEMM
    float *a, *b;
} Product;

/* The sizes of the DAG's accum, without data. */
Product product_of(const Dag *dag);

/* Writes every element of accum. Each adds its products in the order of k. */
void product_compute(Scope *scope, const Product *product, double *sums);

/* A sum as the accumulator of that type holds it: rounded once, or wrapped. */
double product_accum_value(evt_type type, double sum);
