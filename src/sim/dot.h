/* The arithmetic of tensor cores. One step adds a few exact products to an accumulator: it cuts each term to a fixed
 * number of bits below the largest exponent, adds them exactly, and cuts the sum toward zero. A product's exponent is
 * the sum of its factors', without normalising. (Fasi, Higham, Mikaitis and Pranesh 2021; Microsoft's MMA-Sim.) */
#pragma once

#include "machine_calls.h"
#include "support/scope.h"

enum { DOT_BYTES = 32, DOT_MAX_LINES = 256, DOT_WARP_ROWS = 16 };

/* A's rows, or B's columns, over 32 bytes of k. Arrays are [k][line], so that loops over B's columns vectorise. */
typedef struct DotOperand {
    float value[DOT_BYTES][DOT_MAX_LINES];
    float significand[DOT_BYTES][DOT_MAX_LINES]; // signed and below 2; 0 for infinities and NaN
    int32_t exponent[DOT_BYTES][DOT_MAX_LINES];
    bool is_finite; // throughout; the caller sets it before loading
} DotOperand;

/* Decodes `bytes` of elements, the first of which is at (line, k). The rest follow along k, or else along the lines. */
void dot_load(DotOperand *operand, evt_type type, const void *data, int bytes, int line, int k, bool along_k);

/* Adds the products of A's 16 rows from `first_row` to one warp's f32 or i32 accumulators, in the layout that mma and
 * wgmma share. `sums` points to each lane's, which start from zero unless `accumulate`. */
void dot_warp(const SimProduct *product, int arch, const DotOperand *a, int first_row, const DotOperand *b,
              void *const *sums, bool accumulate);
